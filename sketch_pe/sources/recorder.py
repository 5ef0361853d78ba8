"""Checking each step of an env on its way into an `Experience`."""

import copy
import sys
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from numpy import ndarray

from sketch_pe.core.experience import UNKNOWN_AGE
from sketch_pe.core.spaces import ARRAY_SPACES, as_batch, limits
from sketch_pe.sources.signals import Signals, Step
from sketch_pe.sources.steps import Steps, is_short

# A recorder is worth draining at this many steps, or at the second if its observations are short.
FULL, FULL_OF_SHORT = 512, 2048
# Buffers hold fewer steps, if those would have more signals than this in all.
MOST_SIGNALS = 2**22
ONE_SIGNAL = (
    " This takes one signal, so combine the rewards in a wrapper. SketchedEvaluator, true_values "
    "and evaluate take several, though not with episodic=True or where action values are fitted."
)


class Recorder(Steps):
    """A buffer of checked steps: `begin` after each reset, `add` after each step, then `drain`.

    A bad step raises ValueError and is left out. The steps before it are kept, and no trace will
    cross the gap. A step with no known origin, as after an episode's end, serves as a `begin`.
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
        super().__init__(space, keeps_actions)
        self._signals, self._function = signals, signals.function if signals else None
        # Whether a step's one signal is known to be its reward.
        self._is_plain = signals is None
        # For the function: the latest observation, in the form that the env gave it.
        self._seen: Any = None
        self._checked_copy = _copier(space)
        self._full = FULL_OF_SHORT if self._is_short else FULL
        self._point_shape = space.shape if self._is_short and isinstance(space, Box) else None
        self._current: Any = None
        self._episodes = episodes or iter(range(sys.maxsize))
        self._first, self._episode, self._age = True, -1, UNKNOWN_AGE

    def __getstate__(self) -> dict[str, Any]:
        """A closure cannot be pickled, and envs are sent between processes."""
        return vars(self) | {"_checked_copy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _checked_copy=_copier(state["space"]))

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
        # The commonest step by far goes in with the fewest calls. Any other is looked at below.
        if (
            terminated is False and truncated is False and not self._first
            and type(reward) is float and self._is_plain
            and type(observation) is ndarray and observation.shape == self._point_shape
        ):  # fmt: skip
            reached, total = observation.tolist(), reward
            try:
                for entry in reached:
                    total += entry
                if isfinite(total):
                    self.waiting.append((
                        self._current, reached, reward, False, False, False,
                        self._episode, self._age, action,
                    ))  # fmt: skip
                    self._current = reached
                    self._age += 1
                    return len(self.waiting) >= self._full
            except TypeError:
                pass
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
        self.waiting.append(
            (origin, reached, reward, terminated, truncated, first, episode, age, action)
        )
        self._first = terminated or truncated
        return len(self.waiting) >= (self._full if self._is_plain else self.capacity)

    @property
    def capacity(self) -> int:
        """How many steps are worth holding."""
        n_signals = (self._signals and self._signals.count) or 1
        return min(self._full, max(MOST_SIGNALS // n_signals, 1))

    def _signals_of(self, step: Step) -> Any:
        assert self._signals is not None
        if self._function:
            return self._signals.checked(self._function(step))
        reward = self._signals.checked(step.reward)
        self._is_plain = self._signals.count == 1
        return reward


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


def _copier(space: gym.Space[Any]) -> Callable[[Any], Any]:
    """A function that checks and copies one observation.

    The quick tests only ever accept. Anything else goes to `as_batch`, which has the last word.
    """
    shape = space.shape or ()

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
        return indices
    if not isinstance(space, ARRAY_SPACES):
        return any_observation
    if isinstance(space, Box):
        return short_box if is_short(space) else large_box
    low, high = limits(space)
    least, most = low.max().item(), high.min().item()
    if isinstance(space, Discrete):
        return index
    return short_indices if is_short(space) else any_observation
