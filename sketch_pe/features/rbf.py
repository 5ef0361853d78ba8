"""Radial basis functions on a grid."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count, positive
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features, require_room
from sketch_pe.features.scaling import grid_bounds, one_or_each, saved_bounds

# Factors below exp(−69) = 1e-30 become 0: their products would be denormal, and slow.
LEAST_EXPONENT = -69.0


class RadialGrids(Features):
    """Gaussians on one or more grids, each the product of a row of centres for each dimension."""

    value_range = (0, 1)
    _constant = False

    def _hold(
        self, bounds: Matrix, counts: list[int], centres: Matrix, width: ArrayLike | None
    ) -> None:
        """`centres` has a row for each grid: the centres of every dimension, end to end."""
        self._bounds, self._counts, self._centres = bounds, np.array(counts, np.int64), centres
        self.n_features = len(centres) * math.prod(counts) + self._constant
        if width is None:
            # The paper's 0.12/√2 at 32 centres, and about one spacing on a coarse grid.
            width = 0.48 / np.sqrt(self._counts)
        self.width: Vector = np.array(one_or_each("width", width, len(counts), positive))

    def encode(self, observations: Batch) -> Rows:
        return self._bumps(points(self.space, observations))

    def _bumps(self, at: Matrix) -> Matrix:
        rows = np.empty((len(at), self.n_features))
        _fill_gaussians(at, self._bounds, self._counts, self._centres, self.width, rows)
        if self._constant:
            rows[:, -1] = 1.0
        return rows

    def _state(self) -> State:
        return {
            "bounds": self._bounds,
            "counts": self._counts,
            "centres": self._centres,
            "width": self.width,
            "constant": self._constant,
        }

    def _restore(self, saved: Saved) -> None:
        n, self._constant = n_dimensions(self.space), saved.value("constant", bool)
        counts = [count("counts", each) for each in saved.array("counts", (n,), np.int64).tolist()]
        centres = saved.array("centres", (None, sum(counts)))
        require_grid(count("The number of grids", len(centres)), counts)
        self._hold(saved_bounds(saved, self.space), counts, centres, saved.array("width", (n,)))


class RBF(RadialGrids):
    """exp(−‖s − c‖²/2σ²) for each centre c of an even grid, with s scaled to [0, 1].

    The last dimension's centre varies fastest. A row costs one exponential for each centre of
    each dimension (32 + 32, not 1,024), and one product a feature.

    Args:
        space: The observation space.
        centres: Centres along each dimension. By default about 1,024 in all.
        width: σ, for all dimensions or for each. By default 0.48/√centres.
        l1_norm: In place of `width`: the mean sum of a row, over the box, to choose it for.
        constant: Add a last feature that is always 1.
        bounds: (low, high), in place of the space's.

    Example:
        >>> spe.RBF(gym.spaces.Box(0, 1, (1,)), centres=2, width=1)([[0.0]]).round(2)
        array([[1.  , 0.61]])
    """

    kind = "rbf"

    def __init__(
        self,
        space: Space,
        *,
        centres: ArrayLike | None = None,
        width: ArrayLike | None = None,
        l1_norm: float | None = None,
        constant: bool = False,
        bounds: ArrayLike | None = None,
    ) -> None:
        if width is not None and l1_norm is not None:
            raise ValueError(f"width={width} and l1_norm={l1_norm} both set the width. Give one.")
        if constant not in (False, True):
            raise ValueError(f"constant must be True or False, but is {constant!r}.")
        self.space, n, self._constant = space, n_dimensions(space), bool(constant)
        counts = one_or_each(
            "centres", even_split(1024, n) if centres is None else centres, n, count
        )
        require_grid(1, counts)
        axes = [np.linspace(0, 1, each) if each > 1 else np.array([0.5]) for each in counts]
        self._hold(grid_bounds(space, bounds), counts, np.concatenate(axes)[None], width)
        if l1_norm is not None:
            self._fit_width(positive("l1_norm", l1_norm))

    def _fit_width(self, l1_norm: float) -> None:
        from scipy.optimize import brentq

        low, high = self._bounds
        n_probes = int(np.clip(2**21 // self.n_features, 16, 2048))
        probes = generator(0, "l1 norm").uniform(low, high, (n_probes, len(low)))
        ones = np.ones(self.n_features)

        def excess(log_width: float) -> float:
            self.width = np.full(len(low), math.exp(log_width))
            return float(np.mean(self._activations(probes) @ ones)) - l1_norm

        if not excess(-14) < 0 < excess(7):
            raise ValueError(
                f"No width gives l1_norm={l1_norm}: it must be well above 0, and below the "
                f"{self.n_features:,} features. Change it, or use more centres."
            )
        excess(brentq(excess, -14, 7, xtol=1e-4))

    def encode(self, observations: Batch) -> Rows:
        return self._activations(points(self.space, observations))

    def _activations(self, at: Matrix) -> Rows:
        return self._bumps(at)


def even_split(total: int, n: int) -> int:
    """The side of an n-dimensional grid of about `total` cells."""
    return int(np.clip(round(total ** (1 / n)), 2, 32))


def require_grid(n_grids: int, counts: list[int]) -> None:
    shape = "×".join(map(str, counts)) if len(counts) <= 8 else f"{len(counts)}-dimensional"
    remedy = "Use a coarser grid, RandomFourier, or a TileCoder with size=."
    require_room(n_grids * math.prod(counts), f"a {shape} grid", remedy)


@kernel
def _fill_gaussians(
    at: Matrix, bounds: Matrix, counts: Indices, centres: Matrix, width: Vector, rows: Matrix
) -> None:
    """Build each row as an outer product, from the last dimension to the first."""
    per_grid = rows.shape[1] // len(centres)
    factors, product = np.empty(centres.shape[1]), np.empty(per_grid)
    for t in range(len(at)):
        for grid in range(len(centres)):
            product[0] = 1.0
            filled, end = 1, centres.shape[1]
            for j in range(len(counts) - 1, -1, -1):
                scaled = (at[t, j] - bounds[0, j]) / (bounds[1, j] - bounds[0, j])
                end -= counts[j]
                for i in range(counts[j]):
                    exponent = -0.5 * ((scaled - centres[grid, end + i]) / width[j]) ** 2
                    factors[i] = math.exp(exponent) if exponent > LEAST_EXPONENT else 0.0
                target = product if j else rows[t, grid * per_grid :]
                # Backwards, so that the part being copied is overwritten last.
                for i in range(counts[j] - 1, -1, -1):
                    factor, start = factors[i], np.uint64(i * filled)
                    for entry in range(np.uint64(filled)):
                        target[start + entry] = factor * product[entry]
                filled *= counts[j]
