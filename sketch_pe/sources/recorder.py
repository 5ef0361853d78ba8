"""Checking each step of an env on its way into an `Experience`."""

import copy
import sys
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.core.spaces import ARRAY_SPACES, as_batch, limits

# Up to this many entries, an observation is checked and copied fastest as a Python list.
SHORT = 64


class Recorder:
    """A buffer of checked steps: `begin` after each reset, `add` after each step, then `drain`.

    A bad step raises ValueError and is left out. The steps before it are kept, and no trace will
    cross the gap. A step with no known origin, as after an episode's end, serves as a `begin`.
    """

    def __init__(self, space: gym.Space[Any], episodes: Iterator[int] | None = None) -> None:
        """The recorders of one vector env take their episodes' numbers from one counter."""
        self.space, self.steps = space, 0
        self._checked_copy, self._dtype = _copier(space)
        self._current: Any = None
        self._episodes = episodes or iter(range(sys.maxsize))
        self._first, self._episode, self._age = True, -1, UNKNOWN_AGE
        self._observations: list[Any] = []
        # Each step's entries, end to end: its source, episode and age; and its three flags.
        self._indices: list[int] = []
        self._flags: list[bool] = []
        self._reward: list[float] = []
        self._actions: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        """A closure cannot be pickled, and envs are sent between processes."""
        return vars(self) | {"_checked_copy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _checked_copy=_copier(state["space"])[0])

    def begin(self, observation: Any, after_reset: bool = True) -> None:
        self._current, self._first = None, True
        self._episode, self._age = next(self._episodes), 0 if after_reset else UNKNOWN_AGE
        self._current = self._checked_copy(observation)

    def add(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, action: Any = None
    ) -> None:
        """Record a step. Give `action`, which is not copied, on every step or on none."""
        origin, first, episode, age = self._current, self._first, self._episode, self._age
        # Whichever check fails, the next step starts afresh from what is still known.
        self._current, self._first, self._age = None, True, age + 1
        reached = self._checked_copy(observation)
        if type(terminated) is not bool:
            terminated = as_flag("terminated", terminated)
        if type(truncated) is not bool:
            truncated = as_flag("truncated", truncated)
        if terminated or truncated:
            # An env that resets itself takes one step more to reach its next start state.
            self._episode, self._age = next(self._episodes), -1
        else:
            self._current = reached
        if not (isinstance(reward, float) and isfinite(reward)):
            reward = as_reward(reward)
        if origin is None:
            return
        observations = self._observations
        if first or not observations:
            observations.append(origin)
        self._indices += len(observations) - 1, episode, age
        observations.append(reached)
        self._reward.append(reward)
        self._flags += terminated, truncated, first
        if action is not None:
            self._actions.append(action)
        self._first = terminated or truncated
        self.steps += 1

    def drain(self) -> Experience:
        """Hand over the steps so far. The next step follows on from the last of them."""
        dtype, array = self._dtype, np.array
        indices, flags = array(self._indices, np.int64), array(self._flags, np.bool_)
        experience = Experience(
            self._observations if dtype is None else array(self._observations, dtype),
            indices[::3].copy(),
            array(self._reward, np.float64),
            flags[::3],
            flags[1::3],
            flags[2::3].copy(),
            indices[1::3],
            indices[2::3],
            array(self._actions) if self._actions else None,
        )
        self._observations, self._indices, self._flags = [], [], []
        self._reward, self._actions, self.steps = [], [], 0
        return experience

    def segments(self) -> list[Experience]:
        return [self.drain()] if self.steps else []


def as_reward(reward: Any) -> float:
    """A reward given as any real number or a one-element array."""
    value = reward if type(reward) is int else _only_entry(reward)
    if not (isinstance(value, int | float) and abs(value) < 1e308):
        raise ValueError(f"The reward must be one finite number, but the env gave {reward!r}.")
    return float(value)


def as_flag(name: str, flag: Any) -> bool:
    value = flag if isinstance(flag, bool | np.bool_) else _only_entry(flag)
    if value not in (False, True):
        raise ValueError(f"{name} must be True or False, but the env gave {flag!r}.")
    return bool(value)


def _only_entry(value: Any) -> Any:
    try:
        return np.asarray(value).item()
    except ValueError:
        return None


def _copier(space: gym.Space[Any]) -> tuple[Callable[[Any], Any], Any]:
    """A function that checks and copies one observation, and the type of a batch of them.

    The quick tests only ever accept. Anything else goes to `as_batch`, which has the last word.
    """
    shape, ndarray = space.shape or (), np.ndarray

    def any_observation(observation: Any) -> Any:
        checked = as_batch(space, [observation])[0]
        # Stacking has already copied the members of an array space.
        return checked if isinstance(space, ARRAY_SPACES) else copy.deepcopy(checked)

    def short_box(observation: Any) -> Any:
        if type(observation) is ndarray and observation.shape == shape:
            entries = observation.tolist()
            if observation.dtype.kind in "fiu" and isfinite(sum(entries)):
                return entries
        return any_observation(observation)

    def short_indices(observation: Any) -> Any:
        if type(observation) is ndarray and observation.shape == shape:
            entries = observation.tolist()
            if observation.dtype.kind in "iu" and least <= min(entries) and max(entries) <= most:
                return entries
        return any_observation(observation)

    def index(observation: Any) -> Any:
        if isinstance(observation, (int, np.integer)) and least <= observation <= most:
            return observation
        return any_observation(observation)

    if not isinstance(space, ARRAY_SPACES):
        return any_observation, None
    short = len(shape) == 1 and 0 < shape[0] <= SHORT
    if isinstance(space, Box):
        return short_box if short else any_observation, np.float64
    low, high = limits(space)
    least, most = low.max().item(), high.min().item()
    if isinstance(space, Discrete):
        return index, space.dtype
    return short_indices if short else any_observation, space.dtype
