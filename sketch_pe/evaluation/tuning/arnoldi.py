"""LSTD(λ) without each fold, with no matrix, for one ξ after another.

A + I/ξ has the same Krylov space for every ξ, so one Arnoldi process serves them all, and one pass
through the data serves every fold. SciPy's solvers take neither shifts nor several systems at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketch_pe.agents.engine.history import weighted_errors
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.rows import take_columns, visited_columns
from sketch_pe.evaluation.tuning.folds import Folds

TOLERANCE, MAX_PASSES = 1e-3, 256
PASSES_BETWEEN_CHECKS, LATEST = 8, 4

Singles = NDArray[np.float32]


class Arnoldi:
    """The basis stays within `room` bytes."""

    def __init__(self, folds: Folds, lambda_: float, room: float) -> None:
        rows, (_, source, reward, discount, _, _) = folds.table.hold(), folds.data
        self._folds, self._lambda, self._used = folds, lambda_, 0
        self._visited = visited_columns(rows)
        scalars = np.column_stack([reward, discount, folds.carry, np.ones(len(reward))])
        self._steps = (take_columns(rows, self._visited), source, scalars)
        n = len(self._visited)
        # Fewer folds get fewer passes, so that the jackknife can solve whatever tuning could.
        self._most = int(min(MAX_PASSES, room / (32 * max(n, 1))) * (len(folds) + 8) / 16)
        # Single precision is ample for the tolerance, and reading the basis is most of the work.
        self._basis = np.zeros((len(folds), self._most + 1, n), np.float32)
        self._hessenberg = np.zeros((len(folds), self._most + 1, self._most))
        target = self._weighted_errors(np.zeros((len(folds), n)), 1.0)
        self._sizes = _normalise(target, 0.0)
        self._basis[:, 0] = target

    def __call__(self, xi: float) -> Matrix:
        """A row of weights for each fold, NaN if the passes allowed do not find them."""
        weights = np.zeros((len(self._folds), self._folds.table.n_features))
        while (shares := self._solution(xi)) is None:
            if self._used == self._most:
                return weights + np.nan
            for _ in range(min(PASSES_BETWEEN_CHECKS, self._most - self._used)):
                self._extend()
        mixed = np.matmul(shares[:, None].astype(np.float32), self._basis[:, : self._used])[:, 0]
        weights[:, self._visited] = mixed * self._sizes[:, None]
        return weights

    def _extend(self) -> None:
        step = self._used
        earlier, column = self._basis[:, : step + 1], self._hessenberg[:, : step + 2, step]
        image = -self._weighted_errors(earlier[:, step], 0.0)
        size, fresh = _normalise(image, 0.0), image.astype(np.float32)
        # Most of the overlap is with the latest vectors. With that gone, one sweep seldom cancels
        # so much that it leaves rounding errors for a second to remove.
        column[:, -1 - LATEST : -1] = _sweep(fresh, earlier[:, -LATEST:])
        before = np.vecdot(fresh, fresh)
        column[:, :-1] += _sweep(fresh, earlier)
        if (np.vecdot(fresh, fresh) < before / 2).any():
            column[:, :-1] += _sweep(fresh, earlier)
        # What is left once the space is exhausted is rounding, and no new direction.
        column[:, -1] = _normalise(fresh, 1e-6)
        column *= size[:, None]
        self._basis[:, step + 1], self._used = fresh, step + 1

    def _solution(self, xi: float) -> Matrix | None:
        """Each fold's Galerkin solution in its basis, if all are within the tolerance."""
        used = self._used
        if used == 0:
            return None
        hessenberg, identity = self._hessenberg[:, : used + 1, :used], np.eye(used)
        try:
            shares = np.linalg.solve(hessenberg[:, :-1] + identity / xi, identity[0])
        except np.linalg.LinAlgError:
            return None
        return shares if (abs(hessenberg[:, -1, -1] * shares[:, -1]) <= TOLERANCE).all() else None

    def _weighted_errors(self, weights: NDArray[Any], reward_scale: float) -> Matrix:
        """reward_scale·b − Aw for each fold's row of weights, summed over the other folds."""
        fold = self._folds.fold
        total = weighted_errors(*self._steps, weights.T, self._lambda, reward_scale, fold)
        return np.ascontiguousarray(total.T[: len(weights)])


def _sweep(vectors: Singles, basis: Singles) -> Singles:
    """Take from each fold's vector its overlaps with that fold's basis, and return them."""
    overlaps: Singles = np.matmul(basis, vectors[:, :, None])[:, :, 0]
    vectors -= np.matmul(overlaps[:, None], basis)[:, 0]
    return overlaps


def _normalise(vectors: Singles | Matrix, floor: float) -> Vector:
    sizes = np.sqrt(np.vecdot(vectors, vectors))
    sizes[sizes <= floor] = 0.0
    vectors /= np.where(sizes == 0, np.inf, sizes)[:, None]
    return np.asarray(sizes)
