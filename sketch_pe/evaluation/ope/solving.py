"""From the sums to the solutions that are worth a second pass: several ridges, and coarser sets."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.ope.basis import PairBasis, is_sparse
from sketch_pe.evaluation.ope.factors import Factors
from sketch_pe.evaluation.ope.parts import Parts, added
from sketch_pe.evaluation.ope.sums import Sums, scaled_rows
from sketch_pe.features.columns import ColumnFeatures
from sketch_pe.features.landmarks import Landmarks
from sketch_pe.features.one_hot import OneHot

FITTED_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3)
OTHER_RIDGES = (1e-6, 1e-3, 0.03, 0.3)
# The one of either kind for what is settled before the choice: leverages, and the folds.
MIDDLE = 2
# The shares of fitted features that make the coarser sets.
COARSER = (0.5, 0.25)
# The constant is all but unpenalised, so that values are pulled to their mean and not to 0.
CONSTANT_PENALTY = 1e-4


class Candidates(NamedTuple):
    """A policy's solutions, as columns: each ridge on all features, then on each coarser set.

    Attributes:
        by_half: For each half of the episodes, θ from the other half. None with one fold.
        reward_fit, reward_dual: β, and the vector that gives w. None if all steps are linked.
    """

    theta: Matrix
    dual: Matrix
    start: Vector
    by_half: Matrix | None
    reward_fit: Matrix | None
    reward_dual: Matrix | None


class RidgeSetting(NamedTuple):
    """A ridge on some of the columns, or on all, and what every policy's solution by it needs.

    Attributes:
        target: The right side of the equation for θ.
        reward_fit, gram: β and the factors of C. None if all steps are linked.
    """

    ridge: Vector
    kept: Indices | None
    target: Vector
    reward_fit: Vector | None = None
    gram: Factors | None = None


class Solver:
    """What all the policies on one log share.

    Attributes:
        row_gram: Σffᵀ without weights.
        penalty: Each column's share of the ridge.
        probes, state_probes: Random solutions, which give the leverage of a pair and of a state.
    """

    def __init__(self, basis: PairBasis, folds: list[Sums | None], log: Parts, seed: int) -> None:
        self.basis, self._folds = basis, [fold for fold in folds if fold is not None]
        self.sums = self._folds[0]
        if len(self._folds) == 2:
            self.sums = added(copy.deepcopy(self.sums), self._folds[1])
        sums, self._start_weight = self.sums, log.start_weight
        self.row_gram = sums.gram if sums.row_gram is None else sums.row_gram
        self._whole_gram = sums.gram if sums.last_gram is None else sums.gram + sums.last_gram
        ridges = FITTED_RIDGES if basis.is_fitted else OTHER_RIDGES
        # A light row may be all that a table holds of its pair, and must not be shrunk the more.
        self.ridges = np.array(ridges) * (log.unit_weight if basis.is_table else 1)
        feature, depth = basis.sources()
        self.penalty = np.ones(basis.n_features)
        if isinstance(basis.features, Landmarks | ColumnFeatures | OneHot):
            self.penalty[0] = CONSTANT_PENALTY
        else:
            # A user's features may have any units.
            squares = self.sums.gram.diagonal()[: basis.n_shared] / log.steps
            typical = squares.sum() if squares.any() else 1.0
            alike = sparse.issparse(self.sums.gram) | (squares == 0)
            self.penalty = np.where(alike, typical, squares * len(squares))[feature]
        coarser = [np.flatnonzero(depth < share) for share in COARSER if basis.is_fitted]
        self._settings = [
            self._setting(ridge * self.penalty, kept)
            for kept in [None, *coarser]
            for ridge in self.ridges
        ]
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

    def _setting(self, ridge: Vector, kept: Indices | None) -> RidgeSetting:
        sums = self.sums
        if sums.last_gram is None or sums.last_target is None:
            return RidgeSetting(ridge, kept, sums.target)
        order = elimination_order(self.basis, len(ridge))
        gram = Factors(self._whole_gram, ridge, order=order, kept=kept)
        fit = gram.solve(target := sums.target + sums.last_target)
        return RidgeSetting(ridge, kept, target - sums.last_gram @ fit, fit, gram)

    def candidates(self, policy: int) -> Candidates:
        system = PolicySystem(self.basis, self.sums, policy)
        start = self.sums.start[policy] / self._start_weight
        solutions = [system.solve(each, start) for each in self._settings]
        theta, dual = (np.column_stack(each) for each in zip(*solutions, strict=True))
        by_half = reward_fit = reward_dual = None
        if len(self._folds) == 2:
            ridge = self._settings[MIDDLE].ridge
            halves = [
                PolicySystem(self.basis, fold, policy).solve(
                    RidgeSetting(ridge, None, fold.target), start
                )
                for fold in reversed(self._folds)
            ]
            by_half = np.column_stack([half for half, _ in halves])
        if self.sums.last_gram is not None:
            pairs = zip(self._settings, (self.sums.last_gram @ dual).T, strict=True)
            reward_fit = np.array([each.reward_fit for each in self._settings]).T
            reward_dual = dual - np.column_stack(
                [each.gram.solve(u) for each, u in pairs if each.gram]
            )
        return Candidates(theta, dual, start, by_half, reward_fit, reward_dual)

    def state_weights(self, theta: Vector, projected: Vector) -> Vector:
        """The weights on the state's features that come closest to p(s)ᵀθ, from Σ x p(s)ᵀθ."""
        m = self.basis.n_shared
        gap = projected - self._whole_gram[:m, :m] @ theta[:m]
        return self.basis.folded(theta[:m] + self._of_states.solve(gap))

    @cached_property
    def _of_states(self) -> Factors:
        m = self.basis.n_shared
        return Factors(self._whole_gram[:m, :m], self.ridges[0] * self.penalty[:m])


class PolicySystem:
    """A, for one policy and any ridge."""

    def __init__(self, basis: PairBasis, sums: Sums, policy: int) -> None:
        self._size = basis.n_features
        self._order: Indices | None = None
        if basis.is_table:
            # With the states' values as further unknowns, the system stays as sparse as the MDP.
            visits = sums.shared[[0]].toarray().ravel()
            visits[0] = 0
            means = scaled_rows(sums.onward[policy], 1 / np.where(visits > 0, visits, np.inf))
            blocks = [[sums.gram, -sums.shared], [-means, sparse.eye_array(basis.n_shared)]]
            self._matrix = sparse.block_array(blocks)
            self._order = elimination_order(basis, self._size + basis.n_shared)
        else:
            stack: Any = sparse.hstack if is_sparse(sums.gram) else np.hstack
            self._matrix = sums.gram - stack([sums.shared, sums.onward[policy]])

    def solve(self, setting: RidgeSetting, start: Vector) -> tuple[Vector, Vector]:
        """θ and u."""
        more = (0, self._matrix.shape[0] - self._size)
        ridge, target, start = (
            np.pad(each, more) for each in (setting.ridge, setting.target, start)
        )
        factors = Factors(self._matrix, ridge, order=self._order, kept=setting.kept)
        return factors.solve(target)[: self._size], factors.solve(start, True)[: self._size]


def elimination_order(basis: PairBasis, size: int) -> Indices | None:
    """For a table: pairs, states, their values, and last the constants, which touch everything."""
    if not basis.is_table:
        return None
    at, m = np.arange(size), basis.n_shared
    stage = np.select([at >= basis.n_features, at % m == 0, at < m], [2, 3, 1], 0)
    return np.argsort(stage, kind="stable")
