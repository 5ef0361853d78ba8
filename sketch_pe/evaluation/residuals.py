"""How far learned values are from the returns that were seen, and how sure that is."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, as_rows
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.episode_sums import summed
from sketch_pe.evaluation.returns import ObservedReturns
from sketch_pe.evaluation.streams import continues

# The recent steps are cut into this many folds, whose errors are taken to be independent.
N_FOLDS = 32
# Fewer episodes than this cannot show their own spread.
FEW_EPISODES = 5
# Returns that are nearly all bootstrap say nothing of the values.
LEAST_LEVERAGE = 1e-6
# From this many episodes on, if they are mostly rewards, their returns can judge a start value.
ENOUGH_EPISODES, ENOUGH_LEVERAGE = 10, 0.5
# The degrees of freedom of an error whose size is borrowed from the returns of other states.
ROUGH_DOF = 8
UNKNOWN = Statistic.of_stderr(math.inf)


class Calibration(NamedTuple):
    """The shift and stretch of the values that would fit the returns best, on recent steps.

    Attributes:
        steps: How many those are.
        lowest, highest: Of the values at the states that they left.
        shift_half_width: The longer side of a 95% interval for the values' mean.
        error: The RMS of what the fit changes. The values' RMSE is at least this, but for noise.
        size, spread: The RMS and the standard deviation of the values, once fitted.
        noise: The RMS of return minus fitted value.
    """

    steps: int
    lowest: float
    highest: float
    shift_half_width: float
    error: float
    error_stderr: float
    size: float
    spread: float
    noise: float


class ByEpisode(NamedTuple):
    """A run's steps, an episode at a time. Off-policy their traces are Retrace's.

    Attributes:
        order: Where each step is in the run.
        carry: The share of a trace that each step takes over from the one before.
        cuts: The first step of each fold.
    """

    order: Indices
    source: Indices
    discount: Vector
    rho: Vector
    carry: Vector
    cuts: Indices

    @staticmethod
    def of(run: Experience, gamma: float) -> "ByEpisode":
        order = np.lexsort((run.age, run.episode))
        source, discount = run.source[order], run.discount(gamma)[order]
        rho = np.ones(run.steps) if run.rho is None else run.rho[order]
        follows = continues(run.episode[order], run.age[order])
        carry = follows * np.roll(discount * np.minimum(rho, 1), 1)
        cuts = np.unique(np.arange(N_FOLDS) * run.steps // N_FOLDS)
        return ByEpisode(order, source, discount, rho, carry, cuts)

    def td_errors(self, reward: Vector, values: Vector) -> Vector:
        """From the run's own rewards, and a value for each of its observations."""
        return reward[self.order] + self.discount * values[self.source + 1] - values[self.source]

    def traces_and_differences(self, features: Matrix) -> tuple[Matrix, Matrix]:
        """For LSTD(1), from a row for each feature with an entry for each observation."""
        here, there = features[:, self.source], features[:, self.source + 1]
        traces = np.array([sum_behind(row.copy(), self.carry) * self.rho for row in here])
        return traces, here - self.discount * there


def calibrations(run: Experience, values: Vector, gamma: float) -> list[Calibration | None]:
    """For each signal, LSTD(1) on two features, 1 and V, with V's TD errors as the rewards.

    `values` has an entry for each of the run's observations.
    """
    order, source, discount, rho, carry, cuts = ByEpisode.of(run, gamma)
    constant_trace = sum_behind(np.ones(run.steps), carry) * rho
    if constant_trace @ (1 - discount) < LEAST_LEVERAGE * run.steps:
        return [None] * run.n_signals

    def calibration(reward: Vector, left: Vector, reached: Vector) -> Calibration:
        mean, deviation = float(left.mean()), float(left.std())
        trace_rows, difference_rows = [constant_trace], [1 - discount]
        if deviation > 1e-9 * abs(mean):
            here, there = (left - mean) / deviation, (reached - mean) / deviation
            difference_rows.append(here - discount * there)
            trace_rows.append(sum_behind(here, carry) * rho)
        traces, differences = np.array(trace_rows), np.array(difference_rows)
        errors = reward + discount * reached - left
        gain = np.linalg.pinv(traces @ differences.T) @ traces
        change = gain @ errors
        errors -= change @ differences
        terms = np.add.reduceat(gain * errors, cuts, axis=1)
        error, spread = float(np.linalg.norm(change)), abs(deviation + change[1:].sum())
        shift_half_width = float(np.abs(Statistic.of_terms(terms[0]).interval()).max())
        error_stderr = float(np.linalg.norm(change / (error or 1) @ terms))
        noise = math.sqrt(np.mean(sum_ahead(rho * errors, carry) ** 2))
        size, extent = math.hypot(mean + change[0], spread), (left.min(), left.max())
        return Calibration(
            run.steps, *extent, shift_half_width, error, error_stderr, size, spread, noise
        )

    signals = zip(by_signal(run.reward), by_signal(values), strict=True)
    return [calibration(reward[order], own[source], own[source + 1]) for reward, own in signals]


def by_signal(array: Vector) -> Matrix:
    """A row for each signal, from an array with a column for each of several."""
    return np.atleast_2d(np.transpose(array))


class Starts(NamedTuple):
    """One signal's mean value at the start states, by the learner and by the episodes' returns.

    Attributes:
        n_episodes: How many episodes began, or under a half-life, how many they are worth.
        row: The mean of their features.
        difference: That, less the mean weighted features of the states where returns were cut.
        learned: The mean of their learned values, whose error is that the starts are a sample.
        returned: Their mean return. A cut return is completed as if V were off by `gap` too.
        gap: `returned` less `learned`.
        leverage: The share of the returns that is rewards, and not V where they were cut.
        nearby: `returned` again, from the returns of states near the starts, if it was asked for.
    """

    signal: int
    n_episodes: float
    row: Vector
    difference: Vector
    learned: Statistic
    returned: Statistic
    gap: Statistic = UNKNOWN
    leverage: float = 0.0
    nearby: Statistic | None = None

    @property
    def can_judge(self) -> bool:
        return self.n_episodes >= ENOUGH_EPISODES and self.leverage >= ENOUGH_LEVERAGE


def starts(
    returns: ObservedReturns, values_of: Callable[[Rows], Vector], noises: Sequence[float]
) -> list[Starts]:
    """For each signal, or none if no episode began.

    `noises` are the deviations of one return, for where too few episodes began to show them.
    """
    episodes, blocks = returns.episodes(), [np.empty((len(noises), 0))]
    shares = returns.shares(episodes)
    row_sum = partial(returns.row_sum, show=lambda rows: blocks.append(by_signal(values_of(rows))))
    totals = returns.older.plus(summed(episodes, shares, row_sum))
    if not totals.n_episodes:
        return []
    n, mass = totals.effective_number, totals.mass
    rows = np.array(np.broadcast_arrays(totals.start_row, totals.last_row)) / mass
    means = by_signal(
        values_of(as_rows("x", sparse.csr_array(rows) if returns.is_sparse else rows))
    )
    leverage, difference = 1 - totals.weight / mass, rows[0] - rows[1]
    weights = np.array([each.weight for each in episodes])
    firsts, lasts = np.hsplit(np.hstack(blocks), [len(episodes)])
    seen = np.reshape([each.reward for each in episodes], (len(episodes), len(noises))).T
    seen[:, weights > 0] += weights[weights > 0] * lasts
    # With no half-life, the older episodes stand for them all. With one, they have had their day.
    older_squares = n * (totals if returns.fading.forgets else returns.older).squares

    def start(signal: int) -> Starts:
        (value, tail), first, noise = means[signal].tolist(), firsts[signal], noises[signal]
        if leverage < LEAST_LEVERAGE:
            return Starts(signal, n, rows[0], difference, Statistic(value), UNKNOWN.at(value))
        gap = float(np.ravel(totals.reward)[signal] / mass + tail - value) / leverage
        gaps = (seen[signal] - first - gap * (1 - weights)) / leverage
        sampling, gap_error, return_error = (
            _of_mean(each, shares, n) for each in (first, gaps, first + gaps)
        )
        if n < FEW_EPISODES and noise:
            stderr = max(noise / leverage / math.sqrt(n), gap_error.stderr)
            gap_error = Statistic.of_stderr(stderr, ROUGH_DOF)
            return_error = gap_error.plus(sampling)
        if returns.older.mass:
            # What is rare may be missing from the latest episodes.
            counts, rewards = returns.older.groups[[0, 1 + signal]]
            terms = (rewards - counts * rewards.sum() / counts.sum())[counts > 0]
            older = Statistic.of_terms(terms / math.sqrt(older_squares) / leverage)
            if older.variance > 2 * return_error.variance:
                gap_error = return_error = older
        found = sampling.at(value), return_error.at(value + gap), gap_error.at(gap)
        return Starts(signal, n, rows[0], difference, *found, leverage)

    return [start(signal) for signal in range(len(noises))]


def _of_mean(sample: Vector, shares: Vector, n: float) -> Statistic:
    """The error in a mean that is worth n episodes, of which `sample` holds some."""
    if len(sample) < 2 or not shares @ shares:
        return Statistic()
    deviations = sample - shares @ sample / shares.sum()
    return Statistic.of_terms(shares * deviations / math.sqrt(n * (shares @ shares)))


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
