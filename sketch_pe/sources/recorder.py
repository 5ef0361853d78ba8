"""Checking each step of an env on its way into an `Experience`."""

import copy
from math import isfinite
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy import ndarray

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import UNKNOWN_AGE
from sketch_pe.core.spaces import Space
from sketch_pe.sources.observations import ObservationCheck, steps_that_fit
from sketch_pe.sources.signals import Signals, Step
from sketch_pe.sources.steps import Steps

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
        space: Space,
        signals: Signals | None = None,
        keeps_actions: bool = True,
    ) -> None:
        """Without `signals`, a reward must be one number."""
        super().__init__(space, keeps_actions)
        self._signals, self._function = signals, signals.function if signals else None
        # Whether a step's one signal is known to be its reward.
        self._is_plain = signals is None
        # For the function: the latest observation, in the form that the env gave it.
        self._seen: Any = None
        self._checked_copy = ObservationCheck(space).copy
        self._full = min(FULL_OF_SHORT if self._is_short else FULL, steps_that_fit(space))
        self._point_shape = space.shape if self._is_short and isinstance(space, Box) else None
        self._current: Any = None
        self._first, self._episode, self._age = True, -1, UNKNOWN_AGE

    def begin(self, observation: object, after_reset: bool = True) -> None:
        self._current, self._first = None, True
        self._episode, self._age = self._episode + 1, 0 if after_reset else UNKNOWN_AGE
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
        info: dict[str, Any] | None = None,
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
            self._episode, self._age = self._episode + 1, -1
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

    def _signals_of(self, step: Step) -> float | Vector:
        assert self._signals is not None
        if self._function:
            return self._signals.checked(self._function(step))
        reward = self._signals.checked(step.reward)
        self._is_plain = self._signals.count == 1
        return reward


def as_reward(reward: object, signals: Signals | None = None) -> float:
    """A reward given as any real number or a one-element array. `signals` may say what is wrong."""
    value = reward if type(reward) is int else _only_entry(reward)
    if isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    if signals:
        signals.checked(reward)
    remedy = ONE_SIGNAL if value is None and reward is not None else ""
    raise ValueError(f"The reward must be one finite number, but the env gave {reward!r}.{remedy}")


def as_flag(name: str, flag: object) -> bool:
    value = flag if isinstance(flag, bool | np.bool_) else _only_entry(flag)
    if value not in (False, True):
        raise ValueError(f"{name} must be True or False, but the env gave {flag!r}.")
    return bool(value)


def _only_entry(value: object) -> Any:
    try:
        return np.asarray(value).item()
    except ValueError:
        return None
