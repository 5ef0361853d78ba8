"""From whatever a user gives as a policy to an `Actor`."""

from types import MethodType
from typing import Any

from sketch_pe.core.seeds import derive_seed
from sketch_pe.sources.env_kinds import (
    is_instance,
    single_action_space,
    single_space,
)
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, behaviour_policy
from sketch_pe.sources.policies.calling import is_module
from sketch_pe.sources.policies.function import FunctionActor
from sketch_pe.sources.policies.holdings import is_model
from sketch_pe.sources.policies.predicting import predictor_actor, predicts_with_state


def as_actor(policy: object, env: Any, seed: int | None, *, check: bool = True) -> Actor:
    """Whatever a user may give as a policy, for any kind of env.

    Given a seed, it draws nothing from the original's generators, unless they are the user's own.
    Without `check`, the env's spaces are only a guess, and need not be the policy's.
    """
    if policy is None:
        policy = behaviour_policy(env)
    elif isinstance(policy, BehaviourPolicy):
        policy = policy.acting_in(env)
    elif not isinstance(policy, Actor):
        policy = _adapted(policy, env)
    if check:
        policy.check_fits(env)
    return policy if seed is None else policy.seeded(derive_seed(seed, "policy"))


def _adapted(given: Any, env: Any) -> Actor:
    if is_model(given):
        from sketch_pe.sources.policies.sb3 import acting

        return acting.policy(given)
    owner = given.__self__ if isinstance(given, MethodType) else given
    if is_instance(owner, "stable_baselines3.common.policies", "BasePolicy") or (
        is_model(owner) and given.__name__ == "predict"
    ):
        raise ValueError(
            "Pass the Stable-Baselines3 model itself, and not its `policy` or `predict`: the model "
            "knows its exploration, its masks and the statistics that it was trained under."
        )
    if predicts_with_state(given) and (is_module(given) or not callable(given)):
        return predictor_actor(given, single_space(env), single_action_space(env))
    if not callable(given):
        raise ValueError(
            "A policy is a function from observation to action, a torch module, an SB3 model, or "
            f"an object with SB3's predict(observation, state, episode_start), not {given!r}. "
            "On a table it may also be a column's name, by_rows(function) or a scikit-learn model."
        )
    return FunctionActor(given, single_space(env), single_action_space(env))
