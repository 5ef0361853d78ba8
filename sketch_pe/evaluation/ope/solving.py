"""From the sums to the solutions that are worth a second pass: several ridges, and coarser sets."""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.factors import Factors
from sketch_pe.evaluation.ope.parts import Parts, added
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ope.sums import Sums
from sketch_pe.evaluation.ope.systems import (
    PolicySystem,
    RidgeSetting,
    StagedSolution,
    elimination_order,
)
from sketch_pe.features.columns import ColumnFeatures
from sketch_pe.features.landmarks import Landmarks

FITTED_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3)
OTHER_RIDGES = (1e-6, 1e-3, 0.03, 0.3)
# Fitted features are summed in single precision. Past so many steps, ridges outgrow the rounding.
ROUNDED_STEPS = 1000
# With each ridge, the ε by which an average is approached. A larger one also trades noise for bias.
FITTED_FADINGS, OTHER_FADINGS = (1e-4, 3e-4, 1e-3, 2e-3, 4e-3), (1e-6, 1e-5, 1e-4, 1e-3)
# The one of either kind for what is settled before the choice: leverages, and the folds.
MIDDLE = 2
# The shares of fitted features that make the coarser sets.
COARSER = (0.5, 0.25)
# The constant is all but unpenalised, so that values are pulled to their mean and not to 0.
CONSTANT_PENALTY = 1e-4


class Candidates(NamedTuple):
    """A policy's solutions: by each ridge on all features, then by the middle one on coarser sets.

    Attributes:
        stacked: Each array has its features along the first axis, and the solutions along the last.
        start, values: f₀, and each one's start value.
        by_half: For each half of the episodes, θ from the other half. None with one fold.
    """

    question: Question
    policy: int
    stacked: StagedSolution
    start: Vector
    values: Vector
    by_half: Matrix | None


def side_by_side(solutions: list[StagedSolution]) -> StagedSolution:
    stacked: list[Any] = [
        None if each[0] is None else np.ascontiguousarray(np.transpose(each))
        for each in zip(*solutions, strict=True)
    ]
    return StagedSolution(*stacked)


class Solver:
    """What all the policies on one log share, for one outcome.

    Attributes:
        row_gram: Σffᵀ without weights.
        penalty: Each column's share of the ridge.
        probes, state_probes: Random solutions, which give the leverage of a pair and of a state.
    """

    def __init__(
        self, basis: PairBasis, folds: list[Sums | None], log: Parts, question: Question, seed: int
    ) -> None:
        self.question = question
        self.basis, self._folds = basis, [fold.of(question.outcome) for fold in folds if fold]
        self.sums = self._folds[0]
        if len(self._folds) == 2:
            self.sums = added(copy.deepcopy(self.sums), self._folds[1])
        sums, self._start_weight = self.sums, log.start_weight
        self.row_gram = sums.gram if sums.row_gram is None else sums.row_gram
        self._whole_gram = sums.gram if sums.last_gram is None else sums.gram + sums.last_gram
        ridges = FITTED_RIDGES if basis.is_fitted else OTHER_RIDGES
        # A light row may be all that a table holds of its pair, and must not be shrunk the more.
        self.ridges = np.array(ridges) * (log.unit_weight if basis.is_table else 1)
        if basis.is_fitted:
            self.ridges *= max(math.sqrt(log.steps / ROUNDED_STEPS), 1)
        feature, depth = basis.sources()
        self.penalty = np.ones(basis.n_features)
        if basis.is_table or isinstance(basis.features, Landmarks | ColumnFeatures):
            self.penalty[0] = CONSTANT_PENALTY
        else:
            # A user's features may have any units.
            squares = self.sums.gram.diagonal()[: basis.n_shared] / log.steps
            typical = squares.sum() if squares.any() else 1.0
            alike = sparse.issparse(self.sums.gram) | (squares == 0)
            self.penalty = np.where(alike, typical, squares * len(squares))[feature]
        coarser = [np.flatnonzero(depth < share) for share in COARSER if basis.is_fitted]
        self._settings = [self._setting(at) for at in range(len(ridges))]
        self._settings += [self._setting(MIDDLE, kept) for kept in coarser]
        self.probes, self.state_probes = (
            self._probes(ridges[MIDDLE] * self.penalty[:size], seed)
            for size in (basis.n_features, basis.n_shared)
        )

    def _probes(self, ridge: Vector, seed: int) -> Matrix:
        """Each has the covariance (Σffᵀ + κI)⁻¹, so the mean square of fᵀz is f's leverage."""
        size, noise = len(ridge), self.sums.noise[: len(ridge)]
        prior = np.sqrt(ridge)[:, None] * generator(seed, "probes").standard_normal(noise.shape)
        factors = Factors(
            self.row_gram[:size, :size], ridge, order=elimination_order(self.basis, size)
        )
        return np.ascontiguousarray(factors.solve(noise + prior))

    def _setting(self, at: int, kept: Indices | None = None) -> RidgeSetting:
        fading = (FITTED_FADINGS if self.basis.is_fitted else OTHER_FADINGS)[at]
        return RidgeSetting(self.basis, self.sums, self.ridges[at] * self.penalty, kept, fading)

    def solution(self, system: PolicySystem, at: int, start: Vector) -> StagedSolution:
        """By the setting at this place among the candidates, for these starts."""
        setting, question = self._settings[at], self.question
        with np.errstate(all="ignore"):
            if question.horizon:
                return system.total(setting, start, question.horizon)
            return (system.average if question.average else system.discounted)(setting, start)

    def candidates(self, policy: int) -> Candidates:
        system = PolicySystem(self.basis, self.sums, policy)
        start, by_half = self.sums.start[policy] / self._start_weight, None
        solutions = [self.solution(system, at, start) for at in range(len(self._settings))]
        with np.errstate(all="ignore"):
            values = np.array([start @ each.of_starts for each in solutions])
        if len(self._folds) == 2:
            ridge = self._settings[MIDDLE].ridge
            halves = [
                PolicySystem(self.basis, fold, policy).discounted(
                    RidgeSetting(self.basis, fold, ridge), start
                )
                for fold in reversed(self._folds)
            ]
            by_half = np.column_stack([half.theta for half in halves])
        return Candidates(self.question, policy, side_by_side(solutions), start, values, by_half)

    def totals(self, policy: int, horizons: Vector) -> Matrix:
        """A column of θ for each of some rising horizons."""
        system, setting = PolicySystem(self.basis, self.sums, policy), self._settings[MIDDLE]
        theta, thetas = np.zeros(self.basis.n_features), []
        for further in np.diff(horizons, prepend=0):
            for _ in range(int(further)):
                theta = system.backed_up(setting, theta)
            thetas.append(theta)
        return np.transpose(thetas)

    def state_weights(self, theta: Vector, projected: Vector, shift: float) -> Vector:
        """The state's weights that come closest to p(s)ᵀθ + shift, from Σ x p(s)ᵀθ."""
        m = self.basis.n_shared
        gap = projected - self._whole_gram[:m, :m] @ theta[:m]
        weights = theta[:m] + self._of_states.solve(gap)
        weights[0] += shift
        return self.basis.folded(weights)

    @cached_property
    def _of_states(self) -> Factors:
        m = self.basis.n_shared
        ridge, order = self.ridges[0] * self.penalty[:m], elimination_order(self.basis, m)
        return Factors(self._whole_gram[:m, :m], ridge, order=order)
