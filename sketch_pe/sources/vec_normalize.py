"""Stepping beneath a VecNormalize at any depth, while the policy sees what it was trained on."""

import copy
import warnings
from typing import Any

from sketch_pe.core.spaces import Space
from sketch_pe.core.types import EnvLike
from sketch_pe.sources.env_kinds import layers, normaliser_of
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.policies.holdings import is_model
from sketch_pe.sources.policies.normalised import Normalised, Statistics

# SB3's wrappers that pass observations on, or only stack or transpose them.
KNOWN_WRAPPERS = {
    "VecMonitor",
    "VecCheckNan",
    "VecVideoRecorder",
    "VecFrameStack",
    "VecTransposeImage",
}


def raw_env(env: object) -> Any:
    """An env that gives raw observations, with a warning where there is none.

    A normaliser that cannot or need not be taken out stays, and is held still as it is stepped.
    """
    if unknown := _unknown_wrappers(env):
        warnings.warn(
            f"{unknown[0]} is above VecNormalize, and may need normalised observations. So `value` "
            "takes observations as this env returns them, and not raw ones.",
            UserWarning,
            stacklevel=1,
        )
    return _raw(env)


def below_normaliser(env: Any, policy: Any) -> tuple[Any, Any]:
    """What `raw_env` gives, and the policy on its observations."""
    raw, normaliser = _raw(env), normaliser_of(env)
    if normaliser is None:
        return env, policy
    if not normaliser.norm_obs:
        knows_its_own = is_model(policy) and policy.get_vec_normalize_env() is not None
        return raw, policy if knows_its_own else _model_as_given(policy)
    if raw is env:
        return env, _on_normalised(env, _model_as_given(policy))
    if is_model(policy):
        from sketch_pe.sources.policies.sb3 import acting

        return raw, acting.policy(policy, vec_normalize=normaliser)
    actor = as_actor(policy, raw, None, check=False)
    if actor.as_trained() is actor:
        actor = Normalised(actor, Statistics(normaliser, raw.observation_space))
    return raw, actor


def unnormalised(normaliser: Any, space: Space, observations: Batch) -> Batch:
    """A raw copy of what an env with this `space` returned, anywhere above `normaliser`."""
    if normaliser is None or not normaliser.norm_obs:
        return copy.deepcopy(observations)
    return Statistics(normaliser, space).restore(copy.deepcopy(observations))


def _raw(env: Any) -> Any:
    normaliser, above = normaliser_of(env), _above_normaliser(env)
    if normaliser is None or _unknown_wrappers(env) or (above and not normaliser.norm_obs):
        return env
    raw = normaliser.venv
    for wrapper in reversed(above):
        # Not copy.copy, which a wrapper's __getattr__ sends round in circles.
        rewired = object.__new__(type(wrapper))
        vars(rewired).update(vars(wrapper), venv=raw)
        raw = rewired
    return raw


def _above_normaliser(env: object) -> list[Any]:
    normaliser = normaliser_of(env)
    return [] if normaliser is None else layers(env)[: layers(env).index(normaliser)]


def _unknown_wrappers(env: object) -> list[str]:
    """The names of those that are given normalised observations, and may depend on that."""
    unknown = [type(each).__name__ for each in _above_normaliser(env) if not _is_known(each)]
    return unknown if unknown and normaliser_of(env).norm_obs else []


def _is_known(wrapper: object) -> bool:
    kind = type(wrapper)
    return kind.__module__.startswith("stable_baselines3.") and kind.__name__ in KNOWN_WRAPPERS


def _model_as_given(policy: Any) -> Any:
    """A model is shown just what the env returns, as `evaluate_policy` shows it."""
    if not is_model(policy):
        return policy
    from sketch_pe.sources.policies.sb3 import acting

    return acting.policy(policy, vec_normalize=False)


def _on_normalised(env: EnvLike, policy: object) -> Actor:
    actor = as_actor(policy, env, None).as_trained()
    if actor is None:
        raise ValueError("This policy needs raw observations. Pass the env beneath VecNormalize.")
    return actor
