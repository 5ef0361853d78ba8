"""How far learned values are from the returns that were seen, and how sure that is."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, as_rows
from sketch_pe.evaluation.intervals import Spread
from sketch_pe.evaluation.returns import ObservedReturns, batch_of

STRETCHES = 32
# Fewer episodes than this cannot show their own spread.
FEW_EPISODES = 5
# Returns that are nearly all bootstrap say nothing of the values.
LEAST_LEVERAGE = 1e-6


class Misfit(NamedTuple):
    """The shift and stretch of the values that would fit the returns best, on recent steps.

    Attributes:
        values: At the states that those steps left.
        shift_reach: The longer side of a 95% interval for their mean.
        error: The RMS of what the fit changes. The values' RMSE is at least this, but for noise.
        size, spread: The RMS and the standard deviation of the values, once fitted.
        noise: The RMS of return minus fitted value.
    """

    values: Vector
    shift_reach: float
    error: float
    error_stderr: float
    size: float
    spread: float
    noise: float


def misfit(run: Experience, values: Vector, gamma: float) -> Misfit | None:
    """LSTD(1) on two features, 1 and V, with V's TD errors as the rewards.

    `values` has one entry for each of the run's observations. Off-policy the traces are Retrace's.
    """
    order = np.lexsort((run.age, run.episode))
    source, discount = run.source[order], run.discount(gamma)[order]
    rho = np.ones(run.steps) if run.rho is None else run.rho[order]
    follows = (np.diff(run.episode[order]) == 0) & (np.diff(run.age[order]) == 1)
    carry = np.append(0.0, follows * (discount * np.minimum(rho, 1))[:-1])
    left = values[source]
    mean, deviation = float(left.mean()), float(left.std())
    features = [np.ones(len(values))]
    if deviation > 1e-9 * abs(mean):
        features.append((values - mean) / deviation)
    traces = np.array([sum_behind(each[source], carry) for each in features]) * rho
    differences = np.array([each[source] - discount * each[source + 1] for each in features])
    errors = run.reward[order] + discount * values[source + 1] - left
    if traces[0] @ differences[0] < LEAST_LEVERAGE * run.steps:
        return None
    gain = np.linalg.pinv(traces @ differences.T) @ traces
    change = gain @ errors
    errors -= change @ differences
    cuts = np.unique(np.arange(STRETCHES) * run.steps // STRETCHES)
    terms = np.add.reduceat(gain * errors, cuts, axis=1)
    error, spread = float(np.linalg.norm(change)), abs(deviation + change[1:].sum())
    shift_reach = float(np.abs(Spread.of_terms(terms[0]).around(0.0)).max())
    error_stderr = float(np.linalg.norm(change / (error or 1) @ terms))
    noise = math.sqrt(np.mean(sum_ahead(rho * errors, carry) ** 2))
    size = math.hypot(mean + change[0], spread)
    return Misfit(left, shift_reach, error, error_stderr, size, spread, noise)


class Starts(NamedTuple):
    """The start states' mean value, by the learner and by the returns that followed them.

    Attributes:
        n_episodes: How many episodes began.
        row: The mean of their features,
        value: and of their learned values.
        sampling: The error in that from the starts being a sample.
        gap: The mean return less `value`. A cut return is completed as if V were off by this too.
        gap_error: The error in that.
        return_error: The error in `value + gap`.
        leverage: The share of the returns that is rewards, and not V where they were cut.
    """

    n_episodes: int
    row: Vector
    value: float
    sampling: Spread
    gap: float
    gap_error: Spread
    return_error: Spread
    leverage: float


def starts(
    returns: ObservedReturns,
    values_at: Callable[[Any], Vector],
    values_of_rows: Callable[[Rows], Vector],
    noise: float,
) -> Starts | None:
    """`noise` is the deviation of one return, for where too few episodes began to show it."""
    totals, episodes = returns.totals(), returns.episodes()
    if not (n := totals.n_episodes):
        return None
    rows = np.array(np.broadcast_arrays(totals.start_row, totals.last_row)) / n
    value, tail = values_of_rows(
        as_rows("x", sparse.csr_array(rows) if returns.is_sparse else rows)
    )
    leverage = 1 - totals.weight / n
    if leverage < LEAST_LEVERAGE:
        unknown = Spread(math.inf)
        return Starts(n, rows[0], float(value), Spread(), 0.0, unknown, unknown, 0.0)
    gap = (totals.reward / n + tail - value) / leverage

    first = values_at(batch_of([each.start for each in episodes]))
    weights = np.array([each.weight for each in episodes])
    seen = np.array([each.reward for each in episodes])
    seen[weights > 0] += weights[weights > 0] * values_at(
        batch_of([each.last for each in episodes if each.weight > 0])
    )
    gaps = (seen - first - gap * (1 - weights)) / leverage
    sampling, gap_error, return_error = (_of_mean(each, n) for each in (first, gaps, first + gaps))
    if n < FEW_EPISODES and noise:
        gap_error = Spread.of_variance(max((noise / leverage) ** 2 / n, gap_error.variance), 8)
        return_error = gap_error.plus(sampling)
    counts, rewards = returns.groups[:, returns.groups[0] > 0]
    if len(counts):
        # What is rare may be missing from the latest episodes.
        terms = (rewards - counts * rewards.sum() / counts.sum()) / math.sqrt(n * counts.sum())
        older = Spread.of_terms(terms / leverage)
        if older.variance > 2 * return_error.variance:
            gap_error = return_error = older
    return Starts(n, rows[0], float(value), sampling, float(gap), gap_error, return_error, leverage)


def _of_mean(sample: Vector, n: int) -> Spread:
    """The error in a mean of n, of which `sample` holds some."""
    if len(sample) < 2:
        return Spread()
    return Spread.of_terms((sample - sample.mean()) / math.sqrt(n * len(sample)))


@kernel
def sum_ahead(errors: Vector, carry: Vector) -> Vector:
    """Turn TD errors into return minus value, in place: G − V = δ + c′(G′ − V′)."""
    for t in range(len(errors) - 2, -1, -1):
        errors[t] += carry[t + 1] * errors[t + 1]
    return errors


@kernel
def sum_behind(feature: Vector, carry: Vector) -> Vector:
    """Turn a feature into its trace, in place."""
    for t in range(1, len(feature)):
        feature[t] += carry[t] * feature[t - 1]
    return feature
