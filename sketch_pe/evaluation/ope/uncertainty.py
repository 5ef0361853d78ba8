"""An estimate's error: by chance, from each group's influence; and by bias, from other fits."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.intervals import Spread

NORMAL = 1.96


@dataclass(frozen=True)
class Uncertainty:
    """Two policies' uncertainties on one log subtract, which pairs them.

    Attributes:
        influence: ψ for each independent group of steps. The variance is Σψ² N/(N − 1).
        shifts: How far other features, or another ridge, move the estimate. Their squares add.
        unseen: A standard deviation for what steps that are alone of their kind cannot show.
    """

    value: float
    influence: Vector
    shifts: Vector = field(default_factory=lambda: np.zeros(0))
    unseen: float = 0.0

    def bounds(self) -> tuple[float, float, float]:
        """The value, and the ends of its 95% interval."""
        if len(self.influence) < 2:
            return self.value, -math.inf, math.inf
        rest = math.hypot(self.unseen, *self.shifts)
        # In units that keep the fourth powers finite.
        unit = max(rest, float(abs(self.influence).max())) or 1.0
        spread = Spread.of_terms(self.influence / unit).plus(Spread((rest / unit) ** 2))
        low, high = spread.around(0.0)
        return self.value, self.value + unit * low, self.value + unit * high

    @property
    def reach(self) -> float:
        _, low, high = self.bounds()
        return (high - low) / 2

    def moved_to(self, value: float) -> Self:
        """About another estimate of the same thing, and wide enough to hold this interval."""
        gap = value - self.value
        shift = math.sqrt(abs(gap) * (abs(gap) + 2 * self.reach)) / NORMAL
        shifts = np.append(
            self.shifts, np.nan_to_num(math.copysign(shift, gap), posinf=0, neginf=0)
        )
        return replace(self, value=value, shifts=shifts)

    def __sub__(self, other: Self) -> Self:
        if (self.influence.shape, self.shifts.shape) != (other.influence.shape, other.shifts.shape):
            raise ValueError("Only policies that were scored together on one log can be paired.")
        alike = self.value == other.value and np.array_equal(self.influence, other.influence)
        unseen = 0.0 if alike else math.hypot(self.unseen, other.unseen)
        influence, shifts = self.influence - other.influence, self.shifts - other.shifts
        return type(self)(self.value - other.value, influence, shifts, unseen)

    def export(self) -> State:
        return dict(vars(self))

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        influence, shifts = (saved.array(name, (None,)) for name in ("influence", "shifts"))
        if not len(influence):
            raise saved.error("influence", "is empty")
        return cls(saved.number("value"), influence, shifts, saved.number("unseen", least=0))
