"""What is predicted of each step: the env's reward, of any length, or a function of the step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import float_array, require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import Batch

# The steps' signals that buffers and their copies may hold at once.
STEPS_HELD = 4096
SCALARS = (float, int, np.floating, np.integer)


@dataclass(slots=True)
class Step:
    """One step of one env, as `signals` sees it.

    It is no tuple, so that a function which takes it for the observation fails at once.
    """

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


SignalsLike: TypeAlias = Callable[[Step], ArrayLike]


class Signals:
    """Checks that each step gives as many finite numbers as the first one did.

    Attributes:
        function: Gives a step's signals. Without one they are the env's reward.
        count: How many there are, once a step has shown it.
    """

    def __init__(
        self, function: SignalsLike | None = None, expect: Callable[[int], None] | None = None
    ) -> None:
        """`expect` is told the count, and may refuse it."""
        if not (function is None or callable(function)):
            raise ValueError(
                "signals must be a function of the step, such as "
                f"lambda step: step.next_observation, but is {function!r}."
            )
        self.function, self._expect = function, expect
        self.count: int | None = None
        self._name = "The env's reward" if function is None else "What signals returns"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one step's signals."""
        return (self.count,) if self.count and self.count > 1 else ()

    def checked(self, given: object) -> float | Vector:
        """A copy of one step's signals. One alone is a float, in whatever shape it came."""
        if self.count == 1 and isinstance(given, SCALARS) and math.isfinite(given):
            return float(given)
        if given is None or isinstance(given, str | bytes):
            raise ValueError(f"{self._name} must be one or more numbers, but is {given!r}.")
        values = float_array(self._name, given)
        if values.size != self.count or values.ndim > 1:
            self._check_shape(values)
        if not np.isfinite(values).all():
            at = int(np.argmin(np.isfinite(values)))
            which = f" in signal {at}" if values.size > 1 else ""
            raise ValueError(f"{self._name} must be finite, but is {values.flat[at]}{which}.")
        if self.count is None:
            self._fix_count(values.size)
        return values.item() if self.count == 1 else values.copy()

    def _check_shape(self, values: Vector) -> None:
        if values.size != 1 and (values.ndim != 1 or not values.size):
            raise ValueError(
                f"{self._name} must be one number or a flat list of them, but has shape "
                f"{values.shape}. To flatten an array, use np.ravel."
            )
        if self.count not in (None, values.size):
            raise ValueError(
                f"{self._name} has length {values.size:,}, but had length {self.count:,} on "
                "earlier steps. Every step must give the same signals."
            )

    def _fix_count(self, count: int) -> None:
        require_memory(8 * STEPS_HELD * count, f"{count:,} signals", "Predict fewer.")
        if self._expect:
            self._expect(count)
        self.count = count

    def over(
        self, steps: Experience, shown: Callable[[Batch], Batch], labels: Sequence[str] = ()
    ) -> Experience:
        """Steps that were not recorded one by one, with their signals as their rewards.

        The function gets observations as they are `shown` to a policy, and actions by any `labels`.
        """
        if self.function is None:
            return steps
        seen = shown(steps.observations)
        if isinstance(seen, np.ndarray):
            seen = seen.copy()
            # Two steps share each observation.
            seen.flags.writeable = False
        actions: Any = [None] * steps.steps if steps.actions is None else steps.actions
        actions = [labels[each] for each in actions] if labels else actions
        columns = (steps.source, steps.reward, steps.terminated, steps.truncated)
        rows = zip(actions, *(each.tolist() for each in columns), strict=True)
        values = [
            self.checked(self.function(Step(seen[at], action, paid, seen[at + 1], end, cut, {})))
            for action, at, paid, end, cut in rows
        ]
        return replace(steps, reward=np.array(values))


def require_one_signal(shape: tuple[int, ...], who: str) -> None:
    """`shape` is that of one step's reward."""
    if shape:
        raise ValueError(
            f"{who} takes one reward a step, but the env gives {shape[0]:,}. Combine them in a "
            "wrapper, or use evaluate and true_values, which take several."
        )
