"""Means of returns with their intervals, alone and as paired differences."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Interval
from sketch_pe.evaluation.intervals import Spread

# The chance that an interval misses.
RISK = 0.05
# So many returns that differ from the commonest are taken to show how far they can lie from it.
ENOUGH_EXCEPTIONS = 3
# One policy's returns correct another's only if their correlation is this sure.
CORRELATION_RISK = 1e-3


class Mean(NamedTuple):
    """An estimate from independent units, such as episodes. Unit i is the same for all policies.

    Attributes:
        influence: Each unit's part in the error, scaled so that the standard error is its norm.
        freedom: The degrees of freedom of that standard error.
        unseen: How far one unit of a kind that has not yet come up might move the value.
        samples: The units' own values, where there are such.
    """

    value: float
    influence: Vector
    freedom: float
    unseen: float = 0.0
    samples: Vector | None = None

    @property
    def stderr(self) -> float:
        return math.sqrt(self.influence @ self.influence)

    def interval(self, risk: float = RISK) -> Interval:
        """Student's for skewed errors, widened for what has not yet come up.

        What is unseen in n units has a chance below -ln(risk)/n: at 5%, the rule of three.
        """
        spread = Spread.of_variance(self.stderr**2, self.freedom)
        errors = spread._replace(skew=float(self.influence**2 @ self.influence)).around(0, risk)
        below, above = (math.hypot(each, math.log(risk) * self.unseen) for each in errors)
        return self.value - below, self.value + above

    def less(self, other: "Mean") -> "Mean":
        """The difference, in which what the two have in common cancels unit by unit."""
        unseen = max(self.unseen, other.unseen)
        if self.samples is not None and other.samples is not None:
            n = min(len(self.samples), len(other.samples))
            # Policies that have always done the same may yet part, by as much as returns vary.
            spread = max(self.stderr, other.stderr) * math.sqrt(n)
            unseen = max(unseen, _unseen(self.samples[:n] - other.samples[:n], spread))
        influence = _sum(self.influence, -other.influence)
        return Mean(self.value - other.value, influence, min(self.freedom, other.freedom), unseen)

    def beats(self, other: "Mean", risk: float) -> bool:
        """Whether the interval for the difference lies above 0."""
        # Most pairs fail this quick test, which the interval can only make stricter.
        error, freedom = _sum(self.influence, -other.influence), min(self.freedom, other.freedom)
        if self.value - other.value <= stdtrit(freedom, 1 - risk / 2) * math.sqrt(error @ error):
            return False
        return self.less(other).interval(risk)[0] > 0


def mean_of(samples: Vector, *, certain: bool = False) -> Mean:
    """The mean of two or more samples. If they are `certain`, nothing about them was random."""
    n, value = len(samples), float(samples.sum()) / len(samples)
    influence = (samples - value) / math.sqrt(n * (n - 1))
    if certain:
        return Mean(value, influence, n - 1)
    return Mean(value, influence, n - 1, _unseen(samples, 1.0), samples)


def paired_means(returns: Mapping[str, Vector], stopped: Collection[str] = ()) -> dict[str, Mean]:
    """Each policy's mean, less the luck of its seeds where another's further episodes show it.

    The other's returns on the same seeds are a control variate. Without it, the seeds that only
    one of two policies played would swamp the paired difference between them. Those that
    `stopped` early have too few episodes to prove a correlation, and too few to do without it.
    """
    means: dict[str, Mean] = {}
    for name in sorted(returns, key=lambda name: -len(returns[name])):
        own, risk = returns[name], 0.5 if name in stopped else CORRELATION_RISK
        corrected = [_corrected(own, returns[other], mean, risk) for other, mean in means.items()]
        choices = [mean_of(own), *filter(None, corrected)]
        means[name] = min(choices, key=lambda mean: mean.stderr)
    return {name: means[name] for name in returns}


def _corrected(own: Vector, longer: Vector, its_mean: Mean, risk: float) -> Mean | None:
    n, shared = len(own), longer[: len(own)]
    if not 2 < n < len(longer):
        return None
    # Less their first, so that returns that are all the same leave no rounding error.
    x, y = (each - each[0] - (each - each[0]).sum() / n for each in (shared, own))
    covariance, variance, t = float(x @ y), float(x @ x), stdtrit(n - 2, 1 - risk)
    if covariance <= max(t * math.sqrt(variance * (y @ y) / (n - 2 + t**2)), 0):
        return None
    # A slope from a few similar returns can be wild, and would multiply the other's rare ones.
    slope = min(covariance / variance, 1.0)
    rest = mean_of(own - slope * shared)
    influence = _sum(rest.influence, slope * its_mean.influence)
    unseen = max(_unseen(own, 1.0), slope * its_mean.unseen)
    return Mean(rest.value + slope * its_mean.value, influence, n - 2, unseen, own)


def _unseen(samples: Vector, if_zero: float) -> float:
    """Where most samples are the same, their deviation says too little about the rest."""
    ordered = np.sort(samples)
    usual = float(ordered[len(samples) // 2])
    exceptions = np.count_nonzero(abs(samples - usual) > 1e-9 * abs(usual))
    if 2 * exceptions >= len(samples):
        return 0.0
    reach = float(ordered[-1] - ordered[0])
    if exceptions < ENOUGH_EXCEPTIONS:
        reach = max(reach, abs(usual)) or if_zero
    return reach / len(samples)


def _sum(first: Vector, second: Vector) -> Vector:
    """The shorter had no part in the further units."""
    total = np.zeros(max(len(first), len(second)))
    total[: len(first)] += first
    total[: len(second)] += second
    return total
