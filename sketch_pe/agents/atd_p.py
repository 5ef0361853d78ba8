from typing import Any

import numpy as np
from scipy.linalg import pinv

from sketch_pe.agents.descent import NO_TURN, Curvature
from sketch_pe.agents.products import add_to_four_rows, dot
from sketch_pe.agents.simd import LANES, aligned_empty, fma, load, pad, padded, store, total, zeros
from sketch_pe.agents.sketched_atd import SketchedATD
from sketch_pe.agents.sketching import make_sketch
from sketch_pe.agents.stream import Block
from sketch_pe.agents.system import Ridge, System
from sketch_pe.arrays import Matrix, Vector
from sketch_pe.jit import kernel
from sketch_pe.rows import SparseRows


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
        eta: float | None = None,
        xi: float | None = None,
        sketch: Any = "gaussian",
        seed: int | None = None,
        initial_weights: Any = None,
    ) -> None:
        super().__init__(n_features, lambda_, eta, initial_weights)
        both = make_sketch(sketch, k, self.n_features, seed)
        self._begin_with(
            System(both, both.k, self.name, "Use a smaller k."), Ridge(xi, scale=1, power=1)
        )

    def _invert(self) -> None:
        shifted = self._system.matrix + np.eye(self._system.k) / self._ridge.xi
        inverse = pinv(shifted) if np.isfinite(shifted).all() else shifted * np.nan
        self._inverse = pad(np.asarray(inverse, np.float64), padded(len(inverse)))

    def _curvature(self, block: Block) -> Curvature:
        traces = self._system.traces(block, self.lambda_)
        differences = block.sketched_difference(self._system.left)
        self._system.add(traces, differences)
        return Curvature(
            differences, *_sherman_morrison(self._inverse, traces, differences), NO_TURN
        )

    def _expand(self, coefficients: Matrix) -> Matrix:
        return self._system.left.expand(coefficients)

    def _basis_values(self, rows: SparseRows, coefficients: Vector) -> Vector:
        return self._system.left.apply(rows) @ coefficients


@kernel
def _sherman_morrison(inverse: Matrix, z: Matrix, q: Matrix) -> tuple[Matrix, Vector]:
    """K −= gain·(Kz)(qᵀK) for each step. Returns Kz and the gain, whose product is the new Kz."""
    steps, width = z.shape
    columns, gain, row = aligned_empty(steps, width), np.empty(steps), aligned_empty(1, width)
    for t in range(steps):
        for at in range(0, width, LANES):
            store(row, 0, at, zeros(1))
        for j in range(0, width, 4):
            a0, a1, a2, a3 = zeros(1), zeros(1), zeros(1), zeros(1)
            q0, q1, q2, q3 = q[t, j], q[t, j + 1], q[t, j + 2], q[t, j + 3]
            for at in range(0, width, LANES):
                k0, k1 = load(inverse, j, at, 1), load(inverse, j + 1, at, 1)
                k2, k3 = load(inverse, j + 2, at, 1), load(inverse, j + 3, at, 1)
                v, partial = load(z, t, at, 1), load(row, 0, at, 1)
                a0, a1, a2, a3 = fma(k0, v, a0), fma(k1, v, a1), fma(k2, v, a2), fma(k3, v, a3)
                store(row, 0, at, fma(q0, k0, fma(q1, k1, fma(q2, k2, fma(q3, k3, partial)))))
            columns[t, j], columns[t, j + 1] = total(a0), total(a1)
            columns[t, j + 2], columns[t, j + 3] = total(a2), total(a3)
        gain[t] = step = 1 / (1 + dot(q, t, columns, t))
        for j in range(0, width, 4):
            s0, s1 = -step * columns[t, j], -step * columns[t, j + 1]
            s2, s3 = -step * columns[t, j + 2], -step * columns[t, j + 3]
            add_to_four_rows(inverse, j, (s0, s1, s2, s3), row, 0, width)
    return columns, gain
