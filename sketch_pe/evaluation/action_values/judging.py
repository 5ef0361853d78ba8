"""Choosing among a policy's candidates, and measuring how far the choice can be trusted."""

import math

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.evaluation.action_values.fitting import Candidates, Fitting
from sketch_pe.evaluation.action_values.parts import FEWEST_EPISODES, Parts
from sketch_pe.evaluation.action_values.residuals import Residuals
from sketch_pe.evaluation.action_values.uncertainty import NORMAL, Uncertainty
from sketch_pe.evaluation.intervals import RULE_OF_THREE

# Errors of approximation mostly cancel over a return. On trained policies, this share is left.
MISFIT = 0.025


class Judgement:
    """The ridge with the least estimated squared error, and what is known of its solution.

    Attributes:
        index: Which candidate it is.
        horizon: The policy's expected number of steps, discounted.
        untried_share, thin_share: Of those steps.
        negative_share: Σ max(−w, 0)/Σw. A mean of logged steps has none; an extrapolation has.
    """

    def __init__(self, fitting: Fitting, parts: Parts, own: Candidates, sums: Residuals) -> None:
        basis, values, n = fitting.basis, own.start @ own.theta, len(fitting.ridges)
        few = parts.n_starts if 1 < parts.n_starts < FEWEST_EPISODES else math.inf
        influence = (sums.errors + sums.starts / math.sqrt(1 - 1 / few))[sums.group_steps[:, 0] > 0]
        # A step's own fit hides the share h of its noise.
        noise = sums.squared_error / max(parts.steps - sums.leverage, 1)
        hidden = noise * sums.squared_weight_leverage
        self.index = at = _best_ridge(values[:n], influence[:, :n], hidden[:n])
        self.theta, self.value = own.theta[:, at], float(values[at])
        self.horizon, visits = float(sums.weight[at]), sums.visits[at]
        self.effective_steps = self.horizon**2 / max(sums.squared_weight[at], 1e-300)
        self.negative_share = (sums.absolute_weight[at] / max(self.horizon, 1e-300) - 1) / 2
        self.untried_share = sums.untried_visits[at] / visits
        self.is_approximate, self.is_unstable = basis.is_approximate, self.horizon <= 0

        # κu is what the log lacks of the policy's visits, and to first order it moves J by −κuᵀθ.
        lacking = fitting.ridges[at] * fitting.penalty * own.dual[:, at]
        self.thin_share = sums.thin_visits[at] / visits
        if basis.is_table and not basis.terms.is_continuous:
            self.thin_share = fitting.never_taken(lacking) / max(self.horizon, 1)
        coarser = (values[at + n :: n] - values[at]) / math.sqrt(max(len(values) // n - 1, 1))
        shifts = np.nan_to_num(np.append(coarser, lacking @ self.theta))
        size = parts.sample.reward.std() or max(map(abs, parts.rewards)) or 1.0
        floor = RULE_OF_THREE / NORMAL * size * abs(self.horizon) / max(self.effective_steps, 1)
        # The TD error that the coarsest set leaves beyond ours gauges what ours leave.
        coarsest = np.nan_to_num(sums.squared_error[at::n][-1]) / parts.steps
        misfit = MISFIT * self.horizon * math.sqrt(np.clip(coarsest - noise[at], 0, noise[at]))
        unseen = max(math.hypot(math.sqrt(hidden[at]), misfit), floor)
        self.uncertainty = Uncertainty(self.value, influence[:, at], shifts, unseen)


def _best_ridge(values: Vector, influence: Matrix, unseen: Vector) -> int:
    """Goldenshluger and Lepski's rule: a ridge's bias is what a smaller one shows beyond noise."""
    with np.errstate(all="ignore"):
        noise = np.linalg.norm(influence[:, :, None] - influence[:, None, :], axis=0)
        shown = np.nan_to_num(abs(values[:, None] - values) - noise, nan=0, posinf=0, neginf=0)
        bias = np.tril(np.maximum(shown, 0)).max(axis=1)
        error = bias**2 + np.square(influence).sum(axis=0) + unseen + 0 * values
    if not np.isfinite(error).any():
        raise DivergenceError("The values overflowed. Rescale the rewards or the features.")
    return int(np.argmin(np.where(np.isfinite(error), error, np.inf)))
