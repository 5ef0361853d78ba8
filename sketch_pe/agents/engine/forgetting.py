"""Sums in which a step counts half as much `half_life` steps later.

Shrinking the sums on every step would cost more than the step. So new terms grow instead, and the
sums are scaled back at fixed step counts. A ridge that is left alone fades with the old terms
until then, and is whole again afterwards, so directions that are no longer visited stay bounded.
"""

import math

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import positive

# Faded entries become zero at this share of the largest, long before arithmetic on them slows down.
FADED = 1e-100


class Forgetting:
    """The sums are scaled back once in `span` half-lives."""

    def __init__(self, half_life: float, span: int) -> None:
        self.half_life, self.steps = positive("half_life", half_life), 0
        if self.half_life < 1:
            raise ValueError(
                f"half_life counts steps, and must be 1 or more, but is {half_life!r}."
            )
        self._period = math.ceil(min(span * self.half_life, 2**62))

    @property
    def room(self) -> int:
        """The steps until the sums are next scaled back."""
        return self._period - self.steps % self._period

    @property
    def growth(self) -> float:
        """The sums as they are held, over what they stand for."""
        return self.kept(-(self.steps % self._period))

    def kept(self, steps: int) -> float:
        return math.exp2(-steps / self.half_life)

    def weights(self, steps: int) -> Vector:
        """What each of the next steps counts for, as the sums are held."""
        return np.exp2((self.steps % self._period + np.arange(1, steps + 1)) / self.half_life)

    def advance(self, steps: int) -> float | None:
        """Count steps that there was room for. Returns the factor to scale back by, if due."""
        self.steps += steps
        return None if self.steps % self._period else self.kept(self._period)

    def skip(self, steps: int) -> float:
        """Count steps that were summed elsewhere. Returns the factor to scale the sums here by."""
        factor = self.kept(steps) / self.growth
        self.steps += steps
        return factor * self.growth


def fade(sums: Matrix, factor: float) -> None:
    sums *= factor
    sizes = np.abs(sums)
    sums[sizes < FADED * sizes.max(initial=0.0)] = 0.0
