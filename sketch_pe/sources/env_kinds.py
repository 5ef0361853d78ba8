"""Telling single envs, vector envs and SB3's VecEnvs apart, and looking inside them."""

import sys
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from sketch_pe.core.spaces import Space
from sketch_pe.envs import ENVS


def is_vec_env(env: Any) -> bool:
    """Whether `env` is an SB3 VecEnv, told without importing SB3."""
    module = sys.modules.get("stable_baselines3.common.vec_env")
    return module is not None and isinstance(env, module.VecEnv)


def is_vector(env: Any) -> bool:
    return isinstance(env, VectorEnv) or is_vec_env(env)


def single_space(env: Any) -> Space:
    if not (isinstance(env, gym.Env) or is_vector(env)):
        raise ValueError(
            f"env must be a Gymnasium env, vector env or SB3 VecEnv, but is {env!r}. "
            "Make one with gymnasium.make(id)."
        )
    return env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space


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
    if not is_vec_env(env):
        return None
    return sys.modules["stable_baselines3.common.vec_env"].unwrap_vec_normalize(env)


def autoreset_mode(env: Any) -> AutoresetMode:
    # The attribute first: vector envs of one class can share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
