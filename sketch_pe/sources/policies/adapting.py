"""From whatever a user gives as a policy to a `Policy`."""

from typing import Any

from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import is_instance, single_action_space
from sketch_pe.sources.policies.base import FunctionPolicy, Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, behaviour_policy


def as_policy(policy: Any, env: Env, seed: int | None) -> Policy:
    """Whatever a user may give as a policy. Given a seed, it draws nothing from the original."""
    if policy is None:
        policy = behaviour_policy(env)
    elif isinstance(policy, BehaviourPolicy):
        policy = policy._acting_in(env)
    elif is_instance(policy, "stable_baselines3.common.base_class", "BaseAlgorithm"):
        from sketch_pe.sources.policies.sb3 import acting

        policy = acting.policy(policy)
    if isinstance(policy, Policy):
        policy._check_fits(env)
        return policy if seed is None else policy._seeded(derive_seed(seed, "policy"))
    if not callable(policy):
        raise ValueError(
            f"A policy is a function from observation to action, or an SB3 model, not {policy!r}."
        )
    return FunctionPolicy(policy, single_action_space(env))
