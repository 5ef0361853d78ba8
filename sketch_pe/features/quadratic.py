"""Features that hold any quadratic form, and so the value of a linear policy in LQR."""

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array, positive
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features, require_room


class Quadratic(Features):
    """svec(ssᵀ), then a constant 1: dense rows.

    svec lists the upper triangle row by row, with entries off the diagonal times √2, so that
    svec(P)·svec(ssᵀ) = sᵀPs.

    Args:
        space: The observation space.
        offset: Give svec(ssᵀ + offset·I), with no constant. In LQR that holds the value exactly
            when offset = σ²γ/(1 − γ).

    Example:
        >>> spe.Quadratic(gym.spaces.Box(-9, 9, (1,)))([[3.0]])
        array([[9., 1.]])
    """

    kind = "quadratic"

    def __init__(self, space: Space, *, offset: float | None = None) -> None:
        self.space = space
        self._prepare(offset)

    def _prepare(self, offset: float | None) -> None:
        self.offset = None if offset is None else positive("offset", offset, or_zero=True)
        n = self._n = n_dimensions(self.space)
        self.n_features = n * (n + 1) // 2 + (offset is None)
        require_room(self.n_features, f"the products of {n:,} dimensions", "Use RandomFourier.")
        self._row, self._column = np.triu_indices(n)
        self._diagonal = self._row == self._column
        self._scale = np.where(self._diagonal, 1.0, np.sqrt(2))

    def encode(self, observations: Batch) -> Matrix:
        at = points(self.space, observations)
        rows = np.ones((len(at), self.n_features))
        rows[:, : len(self._row)] = at[:, self._row] * at[:, self._column] * self._scale
        if self.offset:
            rows += self.offset * self._diagonal
        return rows

    def matrix(self, weights: ArrayLike) -> Matrix:
        """The symmetric P for which these weights predict sᵀPs plus a constant."""
        given = finite_array("weights", weights)
        if given.shape != (self.n_features,):
            raise ValueError(f"weights has shape {given.shape}, not ({self.n_features},).")
        matrix, entries = np.empty((self._n, self._n)), given[: len(self._row)] / self._scale
        matrix[self._row, self._column] = matrix[self._column, self._row] = entries
        return matrix

    def _state(self) -> State:
        return {"offset": self.offset}

    def _restore(self, saved: Saved) -> None:
        self._prepare(saved.value("offset"))
