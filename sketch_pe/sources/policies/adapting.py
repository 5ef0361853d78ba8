"""From whatever a user gives as a policy to a `Policy`."""

from typing import Any

from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs.base import Env
from sketch_pe.sources.policies.base import FunctionPolicy, Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, behaviour_policy


def as_policy(policy: Any, env: Env, seed: int | None) -> Policy:
    """Whatever a user may give as a policy. Given a seed, it draws nothing from the original."""
    if policy is None:
        policy = behaviour_policy(env)
    elif isinstance(policy, BehaviourPolicy):
        policy = policy.acting_in(env)
    elif not isinstance(policy, Policy) and _is_sb3_model(policy):
        from sketch_pe.sources.policies.sb3 import acting

        policy = acting.policy(policy)
    if isinstance(policy, Policy):
        policy._check_fits(env)
        return policy if seed is None else policy._seeded(derive_seed(seed, "policy"))
    if not callable(policy):
        raise ValueError(
            f"A policy is a function from observation to action, or an SB3 model, not {policy!r}."
        )
    return FunctionPolicy(policy, getattr(env, "single_action_space", env.action_space))


def _is_sb3_model(policy: object) -> bool:
    """Told by name, so that torch is loaded only by those who use it."""
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(policy).__mro__)
