"""From the sums to the solutions that are worth a second pass: several ridges, and coarser sets."""

import copy
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgWarning, lu_factor, lu_solve
from scipy.sparse.linalg import splu

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.parts import added
from sketch_pe.evaluation.ope.sums import Sums, scaled_rows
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
    """

    theta: Matrix
    dual: Matrix
    start: Vector
    by_half: Matrix | None


class Solver:
    """What all the policies on one log share.

    Attributes:
        penalty: Each column's share of the ridge.
        probes, state_probes: Random solutions, which give the leverage of a pair and of a state.
    """

    def __init__(self, basis: PairBasis, folds: list[Sums | None], steps: int, seed: int) -> None:
        self.basis, self._folds = basis, [fold for fold in folds if fold is not None]
        self.sums = self._folds[0]
        if len(self._folds) == 2:
            self.sums = added(copy.deepcopy(self.sums), self._folds[1])
        self.ridges = np.array(FITTED_RIDGES if basis.is_fitted else OTHER_RIDGES)
        feature, depth = basis.sources()
        self._sets = [np.flatnonzero(depth < share) for share in COARSER if basis.is_fitted]
        self.penalty = np.ones(basis.n_features)
        if isinstance(basis.features, Landmarks | OneHot):
            self.penalty[0] = CONSTANT_PENALTY
        else:
            # A user's features may have any units.
            squares = self.sums.gram.diagonal()[: basis.n_shared] / steps
            typical = squares.sum() if squares.any() else 1.0
            alike = sparse.issparse(self.sums.gram) | (squares == 0)
            self.penalty = np.where(alike, typical, squares * len(squares))[feature]
        self.probes, self.state_probes = (
            self._probes(size, seed) for size in (basis.n_features, basis.n_shared)
        )

    def _probes(self, size: int, seed: int) -> Matrix:
        """Each has the covariance (Σffᵀ + κI)⁻¹, so the mean square of fᵀz is f's leverage."""
        ridge, noise = self.ridges[MIDDLE] * self.penalty[:size], self.sums.noise[:size]
        prior = np.sqrt(ridge)[:, None] * generator(seed, "probes").standard_normal(noise.shape)
        factors = Factors(self.sums.gram[:size, :size], ridge, elimination_order(self.basis, size))
        return np.ascontiguousarray(factors.solve(noise + prior))

    def candidates(self, policy: int, n_starts: int) -> Candidates:
        system, start = (
            PolicySystem(self.basis, self.sums, policy),
            self.sums.start[policy] / n_starts,
        )
        solutions = np.array(
            [
                system.solve(ridge * self.penalty, start, kept)
                for kept in [None, *self._sets]
                for ridge in self.ridges
            ]
        )
        theta, dual = np.ascontiguousarray(solutions.transpose(1, 2, 0))
        by_half = None
        if len(self._folds) == 2:
            halves = [PolicySystem(self.basis, fold, policy) for fold in reversed(self._folds)]
            ridge = self.ridges[MIDDLE] * self.penalty
            by_half = np.column_stack([half.solve(ridge, start)[0] for half in halves])
        return Candidates(theta, dual, start, by_half)

    def state_weights(self, theta: Vector, projected: Vector) -> Vector:
        """The weights on the state's features that come closest to p(s)ᵀθ, from Σ x p(s)ᵀθ."""
        m = self.basis.n_shared
        gap = projected - self.sums.gram[:m, :m] @ theta[:m]
        return self.basis.folded(theta[:m] + self._of_states.solve(gap))

    @cached_property
    def _of_states(self) -> "Factors":
        m = self.basis.n_shared
        return Factors(self.sums.gram[:m, :m], self.ridges[0] * self.penalty[:m])


class PolicySystem:
    """A, for one policy and any ridge."""

    def __init__(self, basis: PairBasis, sums: Sums, policy: int) -> None:
        self._size, self._target = basis.n_features, sums.target.astype(float)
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

    def solve(self, ridge: Vector, start: Vector, kept: Indices | None = None) -> Matrix:
        """θ and u as two rows. With `kept`, only those columns of dense features are used."""
        both = np.zeros((2, self._size))
        if kept is not None:
            factors = Factors(self._matrix[np.ix_(kept, kept)], ridge[kept])
            both[:, kept] = factors.solve(self._target[kept]), factors.solve(start[kept], True)
            return both
        more = (0, self._matrix.shape[0] - self._size)
        factors = Factors(self._matrix, np.pad(ridge, more), self._order)
        both[0] = factors.solve(np.pad(self._target, more))[: self._size]
        both[1] = factors.solve(np.pad(start, more), True)[: self._size]
        return both


class Factors:
    """The LU factors of a matrix with a ridge. If that is singular, no solution is finite.

    A sparse matrix's unknowns are eliminated in `order`, if that is given.
    """

    def __init__(self, matrix: DenseOrSparse, ridge: Vector, order: Indices | None = None) -> None:
        self._dense = None
        # SciPy's stubs lack the transposed solve.
        self._sparse: Any = None
        if not is_sparse(matrix):
            ridged = np.array(matrix, float, order="F")
            ridged[np.diag_indices(len(ridge))] += ridge
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                self._dense = lu_factor(ridged, overwrite_a=True, check_finite=False)
            return
        self._order = at = np.arange(len(ridge)) if order is None else order
        ordered = sparse.csr_array(matrix + sparse.diags_array(ridge))[at][:, at].tocsc()
        with suppress(RuntimeError):
            if order is None:
                self._sparse = splu(ordered, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-6)
            else:
                self._sparse = splu(ordered, "NATURAL", diag_pivot_thresh=0)

    def solve(self, right: Matrix, transposed: bool = False) -> Matrix:
        if self._dense is not None:
            return np.asarray(
                lu_solve(self._dense, right, 1 if transposed else 0, check_finite=False)
            )
        solution = np.full(right.shape, np.nan)
        if self._sparse is not None:
            solution[self._order] = self._sparse.solve(
                right[self._order], "T" if transposed else "N"
            )
        return solution


def elimination_order(basis: PairBasis, size: int) -> Indices | None:
    """For a table: pairs, states, their values, and last the constants, which touch everything."""
    if not basis.is_table:
        return None
    at, m = np.arange(size), basis.n_shared
    stage = np.select([at >= basis.n_features, at % m == 0, at < m], [2, 3, 1], 0)
    return np.argsort(stage, kind="stable")
