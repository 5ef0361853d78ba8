"""Monomials of the observation."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import count
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features, require_room
from sketch_pe.features.scaling import grid_bounds, saved_bounds

# Long before this, rounding has made the highest powers indistinguishable.
MAX_DEGREE = 100


class Polynomial(Features):
    """Every monomial up to a total degree, with s scaled to [−1, 1]: dense rows.

    They come by degree: 1, a, b, a², ab, b², … The scaling changes nothing that the features can
    represent, and keeps high powers from swamping low ones.

    Args:
        space: The observation space.
        degree: The highest total degree.
        bounds: (low, high), in place of the space's.

    Example:
        >>> spe.Polynomial(gym.spaces.Box(-1, 1, (1,)), degree=2)([[0.5]])
        array([[1.  , 0.5 , 0.25]])
    """

    kind = "polynomial"

    def __init__(self, space: Space, *, degree: int = 2, bounds: ArrayLike | None = None) -> None:
        self.space = space
        self._prepare(degree, grid_bounds(space, bounds))

    def _prepare(self, degree: int, bounds: Matrix) -> None:
        self.degree, self._bounds = count("degree", degree, least=0), bounds
        if self.degree > MAX_DEGREE:
            raise ValueError(f"degree is {degree}, but can be at most {MAX_DEGREE}. Use Fourier.")
        self.n_features = math.comb(n_dimensions(self.space) + self.degree, self.degree)
        require_room(self.n_features, f"monomials of degree {degree}", "Lower the degree.")

    def encode(self, observations: Batch) -> Matrix:
        low, high = self._bounds
        scaled = 2 * (points(self.space, observations) - low) / (high - low) - 1
        rows = np.ones((len(scaled), self.n_features))
        # From starts[j] on, the last degree's monomials use no dimension before j.
        starts, filled = [0] * len(low), 1
        for _ in range(self.degree):
            stop = filled
            for j, start in enumerate(starts):
                starts[j], filled = filled, filled + stop - start
                rows[:, starts[j] : filled] = rows[:, start:stop] * scaled[:, j, None]
        return rows

    def _state(self) -> State:
        return {"degree": self.degree, "bounds": self._bounds}

    def _restore(self, saved: Saved) -> None:
        self._prepare(saved.value("degree"), saved_bounds(saved, self.space))
