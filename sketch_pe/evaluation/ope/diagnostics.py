"""Choosing among a policy's candidates, and measuring how far the choice can be trusted."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.statistics import RULE_OF_THREE
from sketch_pe.evaluation.ope.parts import FEWEST_EPISODES, Parts, from_groups
from sketch_pe.evaluation.ope.residuals import Residuals
from sketch_pe.evaluation.ope.solving import MIDDLE, Candidates, Solver

# The standard deviations in half of a 95% interval.
NORMAL = 1.96
# Errors of approximation mostly cancel over a return. On trained policies, this share is left.
UNCANCELLED = 0.025
# The log's edge is its most unusual states: this share of its steps, and at most so many.
EDGE_SHARE, MOST_EDGE_STEPS = 0.01, 500
# A mean TD error is worth correcting, or warning of, at so many standard errors from 0.
LIKELY, SURE = 1.5, 3.0
# The steps that correct a value are weighted by the same features, so this share of it is unsure.
CORRECTION_ERROR = 0.15
# A pair that the logger takes λ times, on average, is missed 1/λ times as often as it is held once.
# This is the least λ that counts as chance.
LEAST_RATE = 1 / 3
# Nor is it chance if the policy would have taken the pair this often, in as many episodes.
MOST_MISSED = 30


class Diagnostics:
    """The ridge with the least estimated squared error, and what is known of its solution.

    Attributes:
        index: Which candidate it is.
        horizon: The policy's expected number of steps, discounted.
        untried_share, thin_share, avoided_share: Of those steps. The last is for tables.
        edge_share: Of those steps too. A fit cannot follow a policy out of the log's states, so
            the visits of one that leaves them pile up on the outermost.
        negative_share: Σ max(−w, 0)/Σw. A mean of logged steps has none; an extrapolation has.
        smoothing_bias: What the value misses, going by the logged actions most like the policy's.
        correction: What was added to the value for that, where those are the very same actions.
        of_steps: The part of the statistic's influence that comes from TD errors, and not starts.
        statistic, without_smoothing: The start value and its error, with that bias and without.
    """

    def __init__(
        self, solver: Solver, log: Parts, own: Candidates, sums: Residuals, index: int | None = None
    ) -> None:
        basis, values, n = solver.basis, own.values, len(solver.ridges)
        question, found = solver.question, own.stacked
        few = log.n_starts if 1 < log.n_starts < FEWEST_EPISODES else math.inf
        units = sums.group_steps > 0
        influence = (sums.errors + sums.starts / math.sqrt(1 - 1 / few))[units]
        # A step's own fit hides the share h of its noise.
        noise = sums.error_products.diagonal() / max(log.steps - sums.leverage, 1)
        fitted_noise = noise * sums.squared_weight_leverage
        if index is None:
            index = _best_ridge(values[:n], influence[:, :n], fitted_noise[:n])
        self.index = at = index
        theta, dual = found.theta[:, at], found.dual[:, at]
        self.value = float(values[at]) + question.centre_value
        self.is_approximate, self.of_steps = basis.is_approximate, sums.errors[units, at]
        # Steps that took the policy's very action show what is missed. Like ones only hint at it.
        self.correction = self.smoothing_bias = correction_noise = 0.0
        if basis.terms.are_exact:
            self.correction, correction_noise = _missed(sums.alike[:, at], LIKELY)
        else:
            self.smoothing_bias = _missed(sums.alike[:, at], SURE)[0]
        self.value += self.correction
        self._weigh(sums, at, log.steps)

        # κu is what the log lacks of the policy's visits, and to first order it moves J by −κuᵀθ.
        ridge = solver.ridges[at] * solver.penalty
        lacking, gaps = ridge * dual, Gaps()
        self.has_gaps = basis.is_table and not basis.terms.is_continuous
        if self.has_gaps:
            gaps = Gaps.of(
                solver, theta, dual, lacking, log.steps if question.average else log.n_starts
            )
            self.thin_share = gaps.missing / max(self.horizon, 1)
        self.avoided_share = gaps.avoided / max(self.horizon, 1)
        coarser = (values[n:] - values[MIDDLE]) / math.sqrt(max(len(values) - n, 1))
        pull = ridge @ (found.duals[..., at] * found.before[..., at]).sum(axis=1)
        if found.reward_fit is not None:
            pull += (lacking - ridge * found.duals[..., at].sum(axis=1)) @ found.reward_fit[:, at]
        bias = np.nan_to_num(np.append(coarser, [pull, gaps.shift]))

        # Where the log says nothing θ is 0, though the truth may be as large as θ is elsewhere.
        roots = np.sqrt(solver.penalty)
        typical = np.linalg.norm((roots * theta)[1:]) / math.sqrt(max(sums.leverage, 1))
        unknown = typical * np.linalg.norm(lacking / roots)
        apart = (
            _squared_distance(sums.error_products[MIDDLE:, MIDDLE:]) * (len(values) > n) / log.steps
        )
        misfit = UNCANCELLED * self.horizon * math.sqrt(np.clip(apart, 0, noise[at]))
        # Rewards that never varied may yet do so.
        size = question.reward(log.sample).std() or abs(log.rewards[question.outcome]).max() or 1.0
        floor = RULE_OF_THREE / NORMAL * size * abs(self.horizon) / max(self.effective_steps, 1)
        hidden = max(math.hypot(math.sqrt(fitted_noise[at]), misfit, unknown), floor)

        self.without_smoothing = from_groups(self.value, influence[:, at], bias, hidden)
        left = self.smoothing_bias + CORRECTION_ERROR * self.correction
        hidden = math.hypot(self.without_smoothing.hidden, correction_noise)
        self.statistic = replace(self.without_smoothing, bias=np.append(bias, left), hidden=hidden)

    def _weigh(self, sums: Residuals, at: int, steps: int) -> None:
        self.horizon, ranked = float(sums.weight[at]), np.cumsum(sums.ranked_weight[:, at])
        self.is_unstable = self.horizon <= 0
        self.effective_steps = float(self.horizon**2 / max(sums.squared_weight[at], 1e-300))
        self.negative_share = ranked[-1] / max(self.horizon, 1e-100) - 1
        self.untried_share = sums.untried_visits[at] / sums.visits[at]
        self.thin_share = sums.thin_visits[at] / sums.visits[at]
        edge, rarer = min(EDGE_SHARE * steps, MOST_EDGE_STEPS), np.cumsum(sums.ranked_steps)
        on_edge = np.interp(edge, np.append(0, rarer), np.append(0, ranked))
        self.edge_share = on_edge / max(ranked[-1], 1e-100)


class Gaps(NamedTuple):
    """In a table, the policy's discounted visits to pairs of state and action that the log lacks.

    Any log of many pairs misses some by chance. Those are like the pairs that it holds once (Good,
    1953), which show what to expect of them. Nothing shows that for pairs that the logger avoids.
    For MultiDiscrete actions, visits are summed over their terms.

    Attributes:
        missing, avoided: To all such pairs, and to those that chance does not explain.
        shift: What the start value would gain, were they all like the pairs that were held once.
    """

    missing: float = 0.0
    avoided: float = 0.0
    shift: float = 0.0

    @classmethod
    def of(cls, solver: Solver, theta: Vector, dual: Vector, lacking: Vector, n: int) -> Self:
        """`lacking` is κu, and `n` how many such returns the log holds."""
        m, gram = solver.basis.n_shared, solver.sums.gram
        scales = np.repeat(np.append(1, solver.basis.terms.scales), m)
        visits, column = abs(gram @ dual + lacking) / scales, np.arange(len(theta))
        # The first block is of the states alone, and each block begins with a constant.
        times = np.where(
            (column < m) | (column % m == 0), -1, solver.row_gram.diagonal() / scales**2
        ).round()
        missing, once = visits[times == 0], visits[times == 1]
        avoided = max(
            missing.sum() - once.sum() / LEAST_RATE, missing[n * missing > MOST_MISSED].sum()
        )
        effect = once @ (scales * theta)[times == 1] / (once.sum() or 1)
        return cls(float(missing.sum()), float(avoided), float(missing.sum() * effect))


def _squared_distance(products: Matrix) -> float:
    """Σ(δ − δ′)² between the finest set's TD errors and the coarsest's, which gauges the misfit.

    Σδ′² − Σδ² would not do: LSTD does not minimise Σδ², so a coarser set may well have less.
    """
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(products[0, 0] - 2 * products[0, -1] + products[-1, -1]))


def _missed(alike: Vector, sure: float) -> tuple[float, float]:
    """What the value lacks, going by the TD errors of actions like the policy's, and its noise.

    Smooth features may flatten a peak of Q in the action, or blur states that the policy tells
    apart. Either pulls the value towards the logger's.
    """
    visits, weight, error, squares = alike
    if (shown := error**2 - sure**2 * squares) <= 0:
        return 0.0, 0.0
    scale = visits / weight
    return math.copysign(math.sqrt(shown), error) * scale, math.sqrt(squares) * scale


def _best_ridge(values: Vector, influence: Matrix, hidden: Vector) -> int:
    """Goldenshluger and Lepski's rule: a ridge's bias is what a smaller one shows beyond noise."""
    with np.errstate(all="ignore"):
        noise = np.linalg.norm(influence[:, :, None] - influence[:, None, :], axis=0)
        shown = np.nan_to_num(abs(values[:, None] - values) - noise, nan=0, posinf=0, neginf=0)
        bias = np.tril(np.maximum(shown, 0)).max(axis=1)
        error = bias**2 + np.square(influence).sum(axis=0) + hidden + 0 * values
    if not np.isfinite(error).any():
        raise DivergenceError("The values overflowed. Rescale the rewards or the features.")
    return int(np.argmin(np.where(np.isfinite(error), error, np.inf)))
