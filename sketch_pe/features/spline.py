"""The sketching paper's "spline" features: indicators of balls."""

import math

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.features.rbf import RBF


class Spline(RBF):
    """1 for each centre c with ‖s − c‖ < width, else 0, as sparse rows.

    Args:
        space, centres, width, l1_norm, constant, bounds: As for `RBF`.

    Example:
        >>> spe.Spline(gym.spaces.Box(0, 1, (1,)), centres=3, width=0.4)([[0.2]]).toarray()
        array([[1., 1., 0.]])
    """

    kind = "spline"

    def _activations(self, at: Matrix) -> Rows:
        # A Gaussian falls to exp(−½) at one width from its centre.
        inside = np.flatnonzero(self._bumps(at) > math.exp(-0.5))
        bounds = np.searchsorted(inside, np.arange(len(at) + 1) * self.n_features).astype(np.int64)
        columns = (inside % self.n_features).astype(np.uint32)
        return SparseRows(np.ones(len(inside)), columns, bounds[:-1], bounds[1:], self.n_features)
