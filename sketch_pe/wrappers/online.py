"""The short way from a step to a value, for a loop that reads after every step."""

from collections.abc import Callable
from struct import Struct
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Discrete, Tuple
from numpy import ndarray

from sketch_pe.agents.base import Learner
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.rows import Rows
from sketch_pe.core.spaces import Space, limits
from sketch_pe.core.types import Observation, Values
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.gammas import GammaEstimates
from sketch_pe.sources.steps import Steps, is_short

# More steps than this are learned faster as a block.
FEW_STEPS = 4

# Learns a recorded step whose features are in place, and returns the value of where it led.
Learn = Callable[[tuple[Any, ...]], Values]


class OnlineReader:
    """Learns the few steps since the last read, through arrays that are made only once.

    The estimate's checks get those steps later, in a batch, and always before they are asked.
    """

    def __init__(self, estimate: Estimate, recorder: Steps) -> None:
        """The estimate must have learned a step already."""
        self.estimate, self._waiting, self._room = estimate, recorder.waiting, 0
        space, encoding = recorder.space, None
        if _is_few_numbers(space) and all(
            isinstance(part._learner, Learner) and part._features is estimate._features
            for part in estimate._parts
        ):
            points = np.tile(np.clip(0.0, *limits(space)), (2, 1))
            encoding = estimate._features._encoding(points)
        self._is_able = encoding is not None
        if encoding is None:
            return
        rows, self._encode = encoding
        self._points, self._pack = points.data, Struct(f"{points.size}d").pack_into
        self._is_scalar, self._learn = isinstance(space, Discrete), _learning(estimate, rows, space)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the wrapper makes its own."""
        return type(None), ()

    def allow(self, steps: int, drafted: Steps | None = None) -> None:
        """It may take so many more steps. It leaves them in `drafted` too, if that is given."""
        is_able = self._is_able and not any(part._after_gap for part in self.estimate._parts)
        self._room, self._drafted = steps if is_able else 0, drafted

    def has_caught_up(self) -> bool:
        """Learn what it may, and say whether that leaves nothing to be done."""
        self.value(None)
        return self._room > 0 and not self._waiting

    def value(self, observation: Observation | None) -> Values | None:
        """None unless it could learn all the steps, and the last of them reached `observation`."""
        waiting = self._waiting
        if len(waiting) > FEW_STEPS:
            return None
        while waiting and self._room > 0:
            self._room -= 1
            step = waiting.pop(0)
            if self._drafted:
                self._drafted.waiting.append(step)
            origin, reached = step[0], step[1]
            try:
                if self._is_scalar:
                    self._pack(self._points, 0, origin, reached)
                else:
                    self._pack(self._points, 0, *origin, *reached)
                self._encode()
                value = self._learn(step)
            except BaseException:
                # The step may be lost, and no trace may cross where it was.
                self._room = 0
                for part in self.estimate._parts:
                    part._after_gap = True
                raise
            # A recorder keeps a short array as a list, and anything immutable as it came.
            if not waiting and (
                observation.tolist() == reached
                if type(observation) is ndarray and type(reached) is list
                else observation is reached
            ):
                return value
        return None


def _learning(estimate: Estimate, rows: Rows, space: Space) -> Learn:
    if isinstance(estimate, GammaEstimates):
        return _learning_each_gamma(estimate, rows, space)
    returns, gamma = estimate._returns, estimate.gamma
    stepper = cast(Learner, estimate._learner)._stepper(rows[:1], rows[1:])
    returns.unnoted = returns.unnoted or Steps(space)
    unnoted = returns.unnoted.waiting

    def learn(step: tuple[Any, ...]) -> Values:
        _, _, reward, terminated, _, first, _, _, _ = step
        unnoted.append(step)
        try:
            value = stepper.advance(reward, 0.0 if terminated else gamma, first)
        except DivergenceError as error:
            estimate._explain(error)
            raise
        estimate.steps += 1
        return value

    return learn


def _learning_each_gamma(estimate: GammaEstimates, rows: Rows, space: Space) -> Learn:
    learn_by = {part: _learning(part, rows, space) for part in estimate._parts}

    def learn(step: tuple[Any, ...]) -> Values:
        values: list[Values] = []
        estimate._for_each(lambda part: values.append(learn_by[part](step)))
        return np.array(values)

    return learn


def _is_few_numbers(space: Space) -> bool:
    """Whether a recorder holds an observation as one number, or as a short sequence of them."""
    parts = space.spaces if isinstance(space, Tuple) else (space,)
    return is_short(space) or all(isinstance(part, Discrete) for part in parts)
