"""95% intervals for an estimate whose error is a sum of independent terms."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Interval

# An event that n trials did not show may still have a chance of up to 3/n.
RULE_OF_THREE = 3.0


class Spread(NamedTuple):
    """An error's variance, its third cumulant, and the variance of that variance's estimate."""

    variance: float = 0.0
    skew: float = 0.0
    wobble: float = 0.0

    @staticmethod
    def of_terms(terms: Vector) -> "Spread":
        """From the n terms that the error is the sum of, each less their mean."""
        n = len(terms)
        if n < 2:
            return Spread()
        squares = np.square(terms) * n / (n - 1)
        variance = float(squares.sum())
        # Heavy tails make a variance less sure. Light ones are not relied on.
        wobble = max(float(n * squares.var()), 2 * variance**2 / (n - 1))
        return Spread(variance, float(terms @ squares), wobble)

    @staticmethod
    def of_variance(variance: float, freedom: float) -> "Spread":
        return Spread(variance, 0.0, 2 * variance**2 / freedom)

    def plus(self, other: "Spread") -> "Spread":
        return Spread(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def stderr(self) -> float:
        return math.sqrt(self.variance)

    def around(self, centre: float, risk: float = 0.05) -> Interval:
        """Student's, with Satterthwaite's degrees of freedom, and longer on the skewed side.

        A sample that holds too few of some rare outcome is both off and too sure of itself, in the
        direction that Johnson's (1978) term allows for.
        """
        normal = float(ndtri(1 - risk / 2))
        if not self.wobble > 0:
            return centre - normal * self.stderr, centre + normal * self.stderr
        reach = float(stdtrit(2 * self.variance**2 / self.wobble, 1 - risk / 2)) * self.stderr
        lean = self.skew / self.variance * (2 * normal**2 + 1) / 6
        return centre - reach + min(lean, 0), centre + reach + max(lean, 0)


def hull(*ends: float) -> Interval:
    return float(min(ends)), float(max(ends))
