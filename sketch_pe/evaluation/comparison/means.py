"""Mean returns of policies that played the same seeds, but not equally many of them."""

import math
from collections.abc import Collection, Mapping

from scipy.special import stdtrit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.statistics import Statistic, padded_sum, unseen_among

# One policy's returns correct another's only if their correlation is this sure.
CORRELATION_RISK = 1e-3


def paired_means(
    returns: Mapping[str, Vector], stopped: Collection[str] = ()
) -> dict[str, Statistic]:
    """Each policy's mean, less the luck of its seeds where another's further episodes show it.

    The other's returns on the same seeds are a control variate. Without it, the seeds that only
    one of two policies played would swamp the paired difference between them. Those that
    `stopped` early have too few episodes to prove a correlation, and too few to do without it.
    """
    means: dict[str, Statistic] = {}
    for name in sorted(returns, key=lambda name: -len(returns[name])):
        own, risk = returns[name], 0.5 if name in stopped else CORRELATION_RISK
        corrected = [_corrected(own, returns[other], mean, risk) for other, mean in means.items()]
        choices = [Statistic.of_samples(own), *filter(None, corrected)]
        means[name] = min(choices, key=lambda mean: mean.stderr)
    return {name: means[name] for name in returns}


def _corrected(own: Vector, longer: Vector, its_mean: Statistic, risk: float) -> Statistic | None:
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
    rest = Statistic.of_samples(own - slope * shared)
    influence = padded_sum(rest.influence, slope * its_mean.influence)
    unseen = max(unseen_among(own, 1.0), slope * its_mean.unseen)
    return Statistic(
        rest.value + slope * its_mean.value, influence, n - 2, unseen=unseen, samples=own
    )
