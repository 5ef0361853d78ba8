"""From the sums to the solutions that are worth a second pass: several ridges, and coarser sets."""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.parts import added
from sketch_pe.evaluation.ope.sums import (
    Sums,
    System,
    elimination_order,
    factored,
    ridged,
)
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
        crossed: For each half of the episodes, θ from the other half. None with one fold.
    """

    theta: Matrix
    dual: Matrix
    start: Vector
    crossed: Matrix | None


class Fitting:
    """What all the policies on one log share."""

    def __init__(self, basis: PairBasis, folds: list[Any], steps: int, seed: int | None) -> None:
        self.basis, self._folds = basis, [fold for fold in folds if fold is not None]
        self.sums: Sums = self._folds[0]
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

    def _probes(self, size: int, seed: int | None) -> Matrix:
        """Each has the covariance (Σffᵀ + κI)⁻¹, so the mean square of fᵀz is f's leverage."""
        ridge, noise = self.ridges[MIDDLE] * self.penalty[:size], self.sums.noise[:size]
        prior = np.sqrt(ridge)[:, None] * generator(seed, "probes").standard_normal(noise.shape)
        gram, order = self.sums.gram[:size, :size], elimination_order(self.basis, size)
        return np.ascontiguousarray(factored(ridged(gram, ridge), order)(noise + prior))

    def candidates(self, policy: int, n_starts: int) -> Candidates:
        system, start = System(self.basis, self.sums, policy), self.sums.start[policy] / n_starts
        solutions = np.array(
            [
                system.solve(ridge * self.penalty, start, kept)
                for kept in [None, *self._sets]
                for ridge in self.ridges
            ]
        )
        theta, dual = np.ascontiguousarray(solutions.transpose(1, 2, 0))
        crossed = None
        if len(self._folds) == 2:
            halves = [System(self.basis, fold, policy) for fold in reversed(self._folds)]
            ridge = self.ridges[MIDDLE] * self.penalty
            crossed = np.column_stack([half.solve(ridge, start)[0] for half in halves])
        return Candidates(theta, dual, start, crossed)

    def state_weights(self, theta: Vector, projected: Vector) -> Vector:
        """The weights on the state's features that come closest to p(s)ᵀθ, from Σ x p(s)ᵀθ."""
        m = self.basis.n_shared
        gram = self.sums.gram[:m, :m]
        ridge = self.ridges[0] * self.penalty[:m]
        weights = theta[:m] + factored(ridged(gram, ridge))(projected - gram @ theta[:m])
        return self.basis.folded(weights)
