"""Telling single envs, vector envs and SB3's VecEnvs apart, and looking inside them."""

import sys
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from sketch_pe.core.spaces import Space
from sketch_pe.envs import ENVS

VEC_ENVS = "stable_baselines3.common.vec_env"


def is_instance(thing: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a heavy library, which is loaded only by those who use it."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def is_vec_env(env: Any) -> bool:
    return is_instance(env, VEC_ENVS, "VecEnv")


def is_vector(env: Any) -> bool:
    return isinstance(env, VectorEnv) or is_vec_env(env)


def single_space(env: Any) -> Space:
    if not (isinstance(env, gym.Env) or is_vector(env)):
        raise ValueError(
            f"env must be a Gymnasium env, vector env or SB3 VecEnv, but is {env!r}. "
            "Make one with gymnasium.make(id)."
        )
    return env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space


def single_action_space(env: Any) -> Space:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space


def representative_env(env: Any) -> Any:
    """A single env that shows what `env` is made of, where one can be had; otherwise `env`."""
    if not is_vector(env):
        return env
    if inner := getattr(env.unwrapped, "envs", None):
        return inner[0]
    spec = getattr(env.unwrapped, "spec", None) if isinstance(env, VectorEnv) else None
    if spec is not None and {spec.id, f"sketch_pe/{spec.id}"} & set(ENVS):
        own = str(spec.entry_point).startswith("sketch_pe.")
        return gym.make(spec.id) if own else env
    return env


def normaliser_of(env: Any) -> Any:
    """The VecNormalize among the wrappers of a VecEnv, if there is one."""
    return sys.modules[VEC_ENVS].unwrap_vec_normalize(env) if is_vec_env(env) else None


def autoreset_mode(env: Any) -> AutoresetMode:
    # The attribute first: vector envs of one class can share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
