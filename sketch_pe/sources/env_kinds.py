"""Telling single envs, vector envs and SB3's VecEnvs apart, and looking inside them."""

import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

from sketch_pe.core.spaces import Space

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

AnyVectorEnv: TypeAlias = Union[VectorEnv, "VecEnv"]
VEC_ENVS = "stable_baselines3.common.vec_env"


def is_instance(thing: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a heavy library, which is loaded only by those who use it."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def is_vec_env(env: object) -> "TypeGuard[VecEnv]":
    return is_instance(env, VEC_ENVS, "VecEnv")


def is_vector(env: object) -> TypeGuard[AnyVectorEnv]:
    return isinstance(env, VectorEnv) or is_vec_env(env)


def single_space(env: object) -> Space:
    if isinstance(env, VectorEnv):
        return env.single_observation_space
    if isinstance(env, gym.Env) or is_vec_env(env):
        return env.observation_space
    raise ValueError(
        f"env must be a Gymnasium env, vector env or SB3 VecEnv, but is {env!r}. "
        "Make one with gymnasium.make(id)."
    )


def single_action_space(env: Any) -> Space:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space


def representative_env(env: Any) -> Any:
    """A single env that shows what `env` is made of, where one can be had; otherwise `env`."""
    if not is_vector(env):
        return env
    if inner := getattr(env.unwrapped, "envs", None):
        return inner[0]
    core = env.unwrapped
    # Only a built-in env has more to show, and is sure to be cheap to make again.
    if isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", "policy_parameters")):
        return core.env_fns[0]()
    return env


def layers(env: Any) -> list[Any]:
    """The wrappers of any kind of env, outermost first, and then the env within."""
    if is_instance(env, VEC_ENVS, "VecEnvWrapper"):
        return [env, *layers(env.venv)]
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | VectorWrapper) else [env]


def in_workers(env: object) -> bool:
    """Whether this unwrapped env keeps its sub-environments in other processes."""
    return isinstance(env, AsyncVectorEnv) or is_instance(env, VEC_ENVS, "SubprocVecEnv")


def ask_each(env: Any, method: str, *arguments: object) -> list[Any]:
    """Call a method of each sub-environment of a vector env or a VecEnv."""
    return list((env.env_method if is_vec_env(env) else env.unwrapped.call)(method, *arguments))


def normaliser_of(env: object) -> Any:
    """The VecNormalize among the wrappers of a VecEnv, if there is one."""
    return sys.modules[VEC_ENVS].unwrap_vec_normalize(env) if is_vec_env(env) else None


def autoreset_mode(env: Any) -> AutoresetMode:
    # The attribute first: vector envs of one class can share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
