"""Stepping an env without moving its normalisers' statistics, and with its rewards raw."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers import vector
from numpy.typing import ArrayLike

from sketch_pe.sources.env_kinds import (
    VEC_ENVS,
    ask_each,
    in_workers,
    is_instance,
    is_vector,
    layers,
)

OF_OBSERVATIONS = (wrappers.NormalizeObservation, vector.NormalizeObservation)
OF_REWARDS = (wrappers.NormalizeReward, vector.NormalizeReward)
REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)
# What Gymnasium adds to a variance, unless told otherwise.
EPSILON = 1e-8
# Fewer observations than this come from a reset or two, and not from training.
LEAST_COUNT = 5

# Makes a change, and returns what undoes it.
Change = Callable[[], Callable[[], object]]


class Still(NamedTuple):
    """Stands in for running statistics."""

    mean: ArrayLike
    var: ArrayLike

    def update(self, batch: object) -> None:
        pass


class normalisers_held:
    """A context, which may be entered many times, in which every normaliser of `env` is held.

    Observations are normalised by the statistics as they were. Rewards are as they entered the
    normaliser, so a reward wrapper above it, which was meant for normalised ones, is left out.
    """

    def __init__(self, env: object) -> None:
        self._changes, self._undo = list(_changes(env, [])), ExitStack()

    def __enter__(self) -> None:
        with ExitStack() as undo:
            for change in self._changes:
                undo.callback(change())
            self._undo = undo.pop_all()

    def __exit__(self, *error: object) -> None:
        self._undo.close()


def moving_normalisers(env: object) -> list[str]:
    """The names of Gymnasium's normalisers that keep `env`'s values from being fixed and raw."""
    names = {
        type(layer).__name__
        for layer in _all_layers(env)
        if isinstance(layer, OF_REWARDS)
        or (isinstance(layer, OF_OBSERVATIONS) and layer.update_running_mean)
    }
    remote = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}
    return sorted(names | {name for name in remote if _workers_have(layers(env)[-1], remote[name])})


def normalises_observations(env: object) -> bool | None:
    """Whether Gymnasium's NormalizeObservation is in `env`. None if it could be, out of sight."""
    found = any(isinstance(layer, OF_OBSERVATIONS) for layer in _all_layers(env))
    return found or (None if in_workers(layers(env)[-1]) else False)


def has_blank_normaliser(env: object) -> bool:
    """Whether a NormalizeObservation in `env` has seen too little to have statistics."""
    found = (layer.obs_rms for layer in _all_layers(env) if isinstance(layer, OF_OBSERVATIONS))
    return any(not isinstance(each, Still) and each.count < LEAST_COUNT for each in found)


def reward_scale(env: object) -> float:
    """What one unit of a single env's normalised reward is now worth in raw reward."""
    found = (layer for layer in layers(env) if isinstance(layer, OF_REWARDS))
    return math.prod(math.sqrt(each.return_rms.var + each.epsilon) for each in found)


def _all_layers(env: object) -> list[Any]:
    own = layers(env)
    return own + [layer for part in _sub_environments(own[-1]) for layer in layers(part)]


def _sub_environments(core: object) -> list[Any]:
    """Those that are in this process."""
    parts = getattr(core, "envs", ()) if is_vector(core) else ()
    return [part for part in parts if isinstance(part, gym.Env)]


def _changes(env: object, above: list[Any]) -> Iterator[Change]:
    """`above` holds the reward wrappers that were passed on the way down."""
    *outer, core = layers(env)
    for layer in outer:
        if isinstance(layer, OF_OBSERVATIONS):
            yield partial(_set, layer, obs_rms=Still(layer.obs_rms.mean, layer.obs_rms.var))
        elif isinstance(layer, OF_REWARDS):
            names = vars(layer).keys() & {"discounted_reward", "accumulated_reward"}
            sums = {name: copy.copy(getattr(layer, name)) for name in names}
            yield partial(_set, layer, return_rms=Still(0.0, 1 - layer.epsilon), **sums)
            yield from _left_out(above)
        elif is_instance(layer, VEC_ENVS, "VecNormalize"):
            yield partial(_set, layer, training=False, norm_reward=False)
        elif isinstance(layer, REWARD_WRAPPERS):
            above.append(layer)
    for part in _sub_environments(core):
        yield from _changes(part, above.copy())
    if _workers_have(core, "obs_rms"):
        held = [Still(each.mean, each.var) for each in core.get_attr("obs_rms")]
        yield partial(_set_in_workers, core, "obs_rms", held)
    if _workers_have(core, "return_rms"):
        yield partial(
            _set_in_workers, core, "return_rms", [Still(0.0, 1 - EPSILON)] * core.num_envs
        )
        yield from _left_out(above)
        if "Reward" in ask_each(core, "__str__")[0].partition("NormalizeReward")[0]:
            _warn(
                "A reward wrapper above NormalizeReward is in another process, out of reach, and "
                "now acts on raw rewards. To leave it out, use a single or a synchronous env."
            )


def _left_out(reward_wrappers: list[Any]) -> Iterator[Change]:
    while reward_wrappers:
        wrapper = reward_wrappers.pop()
        if not _only_clips(wrapper):
            _warn(
                f"Values are in the units that enter NormalizeReward, so {type(wrapper).__name__}, "
                "which is above it, is left out. To have it count, put it beneath."
            )
        yield partial(_set, wrapper, step=partial(_step_beneath, wrapper))


def _only_clips(wrapper: Any) -> bool:
    with suppress(Exception):
        return all(wrapper.func(small) == small for small in np.array([-0.25, 0.25]))
    return False


def _step_beneath(wrapper: gym.Wrapper[Any, Any, Any, Any], action: object) -> object:
    return wrapper.env.step(action)


def _set(layer: object, **attributes: object) -> Callable[[], None]:
    own = vars(layer)
    before = {name: own[name] for name in attributes.keys() & own.keys()}
    own.update(attributes)

    def undo() -> None:
        for name in attributes.keys() - before.keys():
            del own[name]
        own.update(before)

    return undo


def _workers_have(env: Any, name: str) -> bool:
    return in_workers(env) and all(ask_each(env, "has_wrapper_attr", name))


def _set_in_workers(env: Any, name: str, values: Any) -> Callable[[], object]:
    before = env.get_attr(name)
    if isinstance(env, gym.vector.VectorEnv):
        env.set_attr(name, values)  # type: ignore[attr-defined]
    else:
        for index, value in enumerate(values):
            env.env_method("set_wrapper_attr", name, value, indices=index)
    return partial(_set_in_workers, env, name, before)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
