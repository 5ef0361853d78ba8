import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import pinv

from sketch_pe.agents.engine.curvature import Curvature, SketchedATD
from sketch_pe.agents.engine.sketching import SketchLike, make_sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import Constant, in_place, kernel
from sketch_pe.core.numerics.products import ROW_TILE, add_row, dot, dot_four_rows, tile_ends
from sketch_pe.core.numerics.simd import LANES, aligned_empty, fma, load, pad, padded, store, zeros
from sketch_pe.core.rows import Rows


class ProjectedATD(SketchedATD):
    """ATD-P: w += δ(Sᵀ(SASᵀ + I/ξ)⁻¹Se + ηe), for O(k·active + k²) a step.

    Pan, Azer and White (2017) name this learner without a formula; this is our reading.
    It is far more sensitive to ξ than ATD-L is.
    """

    name = "atd-p"

    def __init__(
        self,
        n_features: int,
        *,
        k: int | None = None,
        lambda_: float = 0.9,
        trace: str = "accumulating",
        eta: float | None = None,
        xi: float | None = None,
        sketch: SketchLike = "gaussian",
        seed: int | None = None,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        both = make_sketch(sketch, k, n_features, seed)
        system = System(both, both.k, self.name, "Use a smaller k.")
        super().__init__(
            system, Ridge(xi, scale=1, power=1), lambda_, initial_weights, eta, trace=trace
        )

    def _invert(self) -> None:
        shifted = self.system.matrix + np.eye(self.system.k) / self.ridge.xi
        inverse = pinv(shifted) if np.isfinite(shifted).all() else shifted * np.nan
        self._inverse = pad(np.asarray(inverse, np.float64), padded(len(inverse)))

    def _curvature(self, block: Block) -> Curvature:
        traces = self.system.traces(block, self.lambda_)
        differences = block.sketched_difference(self.system.left)
        self.system.add(traces, differences)
        columns, gain = _sherman_morrison(self._inverse, self.system.k, traces, differences)
        return Curvature(differences, columns, gain)

    def _expand(self, coefficients: Matrix) -> Matrix:
        return self.system.left.expand(coefficients)

    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        return self.system.left.apply(rows) @ coefficients


@in_place
def _sweep_tile(
    inverse: Matrix, change: Vector, q: Matrix, t: int, row: Matrix, at: int, n: Constant
) -> None:
    """K += change·row for the last step's row, and in the same pass find the next, qᵀK."""
    last, partial = load(row, 0, at, n), zeros(n)
    for j in range(len(change)):
        entries = fma(change[j], last, load(inverse, j, at, n))
        store(inverse, j, at, entries)
        partial = fma(q[np.uint64(t), np.uint64(j)], entries, partial)
    store(row, 0, at, partial)


@kernel
def _sherman_morrison(inverse: Matrix, k: int, z: Matrix, q: Matrix) -> tuple[Matrix, Vector]:
    """K −= gain·(Kz)(qᵀK) for each step. Returns Kz and the gain, whose product is the new Kz."""
    steps, width = z.shape
    columns, row = aligned_empty(steps, width, q.dtype), aligned_empty(1, width, q.dtype)
    columns.fill(0)
    row.fill(0)
    gain, change, (wide, narrow) = np.empty(steps), np.zeros(k), tile_ends(width, ROW_TILE)
    for t in range(steps):
        for at in range(0, wide, ROW_TILE * LANES):
            _sweep_tile(inverse, change, q, t, row, at, ROW_TILE)
        for at in range(wide, narrow, 3 * LANES):
            _sweep_tile(inverse, change, q, t, row, at, 3)
        for at in range(narrow, width, LANES):
            _sweep_tile(inverse, change, q, t, row, at, 1)
        gain[t] = step = 1 / (1 + dot(row, 0, z, t))
        column = columns[t]
        for j in range(0, k, 4):
            products = dot_four_rows(inverse, j, z, t, width)
            column[j], column[j + 1], column[j + 2], column[j + 3] = products
        for j in range(k):
            change[j] = -step * column[j]
    for j in range(k):
        add_row(inverse, j, change[j], row, 0)
    return columns, gain
