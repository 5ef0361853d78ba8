"""Radial basis functions on offset grids."""

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.checks import count
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space, n_dimensions
from sketch_pe.features.rbf import RadialGrids, even_split, require_grid
from sketch_pe.features.scaling import grid_bounds, one_or_each
from sketch_pe.features.tiles import spread_offsets


class TiledRBF(RadialGrids):
    """Offset grids as in tile coding, with a Gaussian at each cell's centre: dense rows.

    Args:
        space: The observation space.
        tilings: The number of grids. Each is shifted by up to half a cell either way.
        tiles: Cells along each dimension. By default about 1,024 in all the grids together.
        width: σ, on inputs scaled to [0, 1]. By default one cell.
        bounds: (low, high), in place of the space's.
        seed: Draws the offsets.

    Example:
        >>> spe.TiledRBF(gym.spaces.Box(0, 1, (2,)), tilings=2, tiles=3)([[0.2, 0.7]]).shape
        (1, 18)
    """

    kind = "tiled-rbf"

    def __init__(
        self,
        space: Space,
        *,
        tilings: int = 4,
        tiles: ArrayLike | None = None,
        width: ArrayLike | None = None,
        bounds: ArrayLike | None = None,
        seed: int | None = 0,
    ) -> None:
        self.space, n, tilings = space, n_dimensions(space), count("tilings", tilings)
        tiles = even_split(1024 // tilings, n) if tiles is None else tiles
        counts = one_or_each("tiles", tiles, n, count)
        require_grid(tilings, counts)
        offsets = spread_offsets(generator(seed, "tiled rbf"), n, tilings)
        axes = [(offsets[j, :, None] + np.arange(side)) / side for j, side in enumerate(counts)]
        width = 1 / np.array(counts) if width is None else width
        self._hold(grid_bounds(space, bounds), counts, np.hstack(axes), width)
