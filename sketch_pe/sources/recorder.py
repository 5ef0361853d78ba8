"""Checking each step of an env on its way into an `Experience`."""

import copy
import sys
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.core.spaces import ARRAY_SPACES, as_batch, limits
from sketch_pe.sources.signals import Signals, Step

# Up to this many entries, an observation is checked and copied fastest as a Python list.
SHORT = 64
# A step's entries: where from and to, reward, three flags, episode, age and action.
FIELDS = 9
# A recorder that holds this many entries is worth draining.
FULL = 512 * FIELDS
ONE_SIGNAL = (
    " This takes one signal, so combine the rewards in a wrapper. SketchedEvaluator, true_values "
    "and evaluate take several, though not with episodic=True or where action values are fitted."
)


class Recorder:
    """A buffer of checked steps: `begin` after each reset, `add` after each step, then `drain`.

    A bad step raises ValueError and is left out. The steps before it are kept, and no trace will
    cross the gap. A step with no known origin, as after an episode's end, serves as a `begin`.

    One thread may drain while another adds: a step goes in by a single operation on a list.
    """

    def __init__(
        self,
        space: gym.Space[Any],
        episodes: Iterator[int] | None = None,
        signals: Signals | None = None,
        keeps_actions: bool = True,
    ) -> None:
        """The recorders of one vector env share the counter of `episodes`, and `signals`.

        Without `signals`, a reward must be one number.
        """
        self.space, self._signals, self._keeps_actions = space, signals, keeps_actions
        self._function = signals.function if signals else None
        # Whether a step's one signal is known to be its reward.
        self._is_plain = signals is None
        # For the function: the latest observation, in the form that the env gave it.
        self._seen: Any = None
        self._checked_copy, self._dtype = _copier(space)
        self._current: Any = None
        self._episodes = episodes or iter(range(sys.maxsize))
        self._first, self._episode, self._age = True, -1, UNKNOWN_AGE
        self._entries: list[Any] = []

    @property
    def steps(self) -> int:
        return len(self._entries) // FIELDS

    def __getstate__(self) -> dict[str, Any]:
        """A closure cannot be pickled, and envs are sent between processes."""
        return vars(self) | {"_checked_copy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _checked_copy=_copier(state["space"])[0])

    def begin(self, observation: Any, after_reset: bool = True) -> None:
        self._current, self._first = None, True
        self._episode, self._age = next(self._episodes), 0 if after_reset else UNKNOWN_AGE
        self._current = self._checked_copy(observation)
        if self._function:
            self._seen = copy.deepcopy(observation)

    def add(
        self,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        action: Any = None,
        info: Any = None,
    ) -> bool:
        """Record a step, and say if it is time to drain. Give `action` always or never."""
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
        if not self._is_plain:
            step = Step(self._seen, action, reward, observation, terminated, truncated, info or {})
            if self._function:
                self._seen = copy.deepcopy(observation)
            if origin is not None:
                reward = self._signals_of(step)
        elif not (isinstance(reward, float) and isfinite(reward)):
            reward = as_reward(reward, self._signals)
        if origin is None:
            return False
        entries = self._entries
        entries += origin, reached, reward, terminated, truncated, first, episode, age, action
        self._first = terminated or truncated
        return len(entries) >= FULL

    def _signals_of(self, step: Step) -> Any:
        assert self._signals is not None
        if self._function:
            return self._signals.checked(self._function(step))
        reward = self._signals.checked(step.reward)
        self._is_plain = self._signals.count == 1
        return reward

    def drain(self) -> Experience:
        """Hand over the steps so far. The next step follows on from the last of them."""
        entries, array = self._entries[:], np.array
        del self._entries[: len(entries)]
        has_actions = self._keeps_actions and entries and entries[8] is not None
        observations: list[Any] = []
        source = []
        for at in range(0, len(entries), FIELDS):
            if entries[at + 5] or not at:
                observations.append(entries[at])
            source.append(len(observations) - 1)
            observations.append(entries[at + 1])
        return Experience(
            observations if self._dtype is None else array(observations, self._dtype),
            array(source, np.int64),
            array(entries[2::FIELDS], np.float64),
            array(entries[3::FIELDS], np.bool_),
            array(entries[4::FIELDS], np.bool_),
            array(entries[5::FIELDS], np.bool_),
            array(entries[6::FIELDS], np.int64),
            array(entries[7::FIELDS], np.int64),
            array(entries[8::FIELDS]) if has_actions else None,
        )

    def segments(self) -> list[Experience]:
        return [self.drain()] if self._entries else []


def as_reward(reward: Any, signals: Signals | None = None) -> float:
    """A reward given as any real number or a one-element array. `signals` may say what is wrong."""
    value = reward if type(reward) is int else _only_entry(reward)
    if isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    if signals:
        signals.checked(reward)
    remedy = ONE_SIGNAL if value is None and reward is not None else ""
    raise ValueError(f"The reward must be one finite number, but the env gave {reward!r}.{remedy}")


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

    def large_box(observation: Any) -> Any:
        if type(observation) is ndarray and observation.shape == shape:
            kind = observation.dtype.kind
            if kind in "biu" or (kind == "f" and np.isfinite(observation).all()):
                return observation.copy()
        return any_observation(observation)

    def indices(observation: Any) -> Any:
        if type(observation) is tuple and len(observation) == len(ranges):
            pairs = zip(observation, ranges, strict=True)
            if all(type(each) is int and each in allowed for each, allowed in pairs):
                return observation
        return any_observation(observation)

    if isinstance(space, Tuple) and all(isinstance(part, Discrete) for part in space):
        ranges = [range(int(low), int(high) + 1) for low, high in zip(*limits(space), strict=True)]
        return indices, None
    if not isinstance(space, ARRAY_SPACES):
        return any_observation, None
    short = len(shape) == 1 and 0 < shape[0] <= SHORT
    if isinstance(space, Box):
        return short_box if short else large_box, np.float64
    low, high = limits(space)
    least, most = low.max().item(), high.min().item()
    if isinstance(space, Discrete):
        return index, space.dtype
    return short_indices if short else any_observation, space.dtype
