"""The Fourier basis (Konidaris, Osentoski & Thomas, 2011)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.checks import count
from sketch_pe.core.spaces import Space, n_dimensions
from sketch_pe.features.cosines import Cosines
from sketch_pe.features.rbf import even_split, require_grid
from sketch_pe.features.scaling import grid_bounds, one_or_each


class Fourier(Cosines):
    """cos(π c·s) for each c in {0, …, order}ⁿ, with s scaled to [0, 1]: dense rows.

    Args:
        space: The observation space.
        order: The highest frequency, for all dimensions or for each. By default it gives about
            256 features.
        bounds: (low, high), in place of the space's.

    Example:
        >>> spe.Fourier(gym.spaces.Box(0, 1, (1,)), order=2)([[1.0]]).round(6)
        array([[ 1., -1.,  1.]])
    """

    kind = "fourier"

    def __init__(
        self, space: Space, *, order: ArrayLike | None = None, bounds: ArrayLike | None = None
    ) -> None:
        self.space, n = space, n_dimensions(space)
        order = even_split(256, n) - 1 if order is None else order
        counts = one_or_each("order", order, n, lambda name, each: count(name, each, least=0) + 1)
        require_grid(1, counts)
        low, high = grid_bounds(space, bounds)
        d = math.prod(counts)
        half_turns = np.array(np.unravel_index(np.arange(d), counts))
        self._hold(low, half_turns / (2 * (high - low))[:, None], np.zeros(d), np.ones(d))
