import math

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.curvature import Curvature, SketchedATD, accelerated_step
from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.agents.engine.gram import advance_root, inverse_root, triangle
from sketch_pe.agents.engine.lazy import OFFSET, TRACE, WEIGHTS
from sketch_pe.agents.engine.pacing import AVERAGE, UNPACED
from sketch_pe.agents.engine.rules import LAMBDA
from sketch_pe.agents.engine.sketching import DenseSketch, SketchLike, make_sketch
from sketch_pe.agents.engine.stream import (
    Block,
    merged,
    scan_traces,
    scratch_zeros,
    sparse_differences,
    step_scalars,
)  # fmt: skip
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.numerics.products import dot, gather, gather_and_scatter
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.transitions import Chunk


class LeftSketchedATD(SketchedATD):
    """ATD-L (Pan, Azer and White, 2017, section 5): w += δ(MᵀG⁻¹Se + ηe).

    S is a random sketch of k rows. M = SA and G = I/ξ + MMᵀ already hold the step. It costs
    O(k·active + k²), because w is held as u + MᵀFc with G⁻¹ = FFᵀ.
    """

    name = "atd-l"
    _takes_signals = True

    def __init__(
        self,
        n_features: int,
        *,
        k: int | None = None,
        lambda_: float = 0.9,
        trace: str = "accumulating",
        eta: float | None = None,
        xi: float | None = None,
        half_life: float | None = None,
        sketch: SketchLike = "gaussian",
        seed: int | None = None,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        left = make_sketch(sketch, k, n_features, seed)
        forgetting = None if half_life is None else Forgetting(half_life, span=1)
        remedy = "Use a smaller k, fewer features, or td."
        system = System(left, left.n_features, self.name, remedy, forgetting)
        super().__init__(
            system, Ridge(xi, scale=1, power=2), lambda_, initial_weights, eta, trace=trace
        )

    def _learn(self, chunk: Chunk) -> None:
        x, reward, discount, x_next, first, rho = chunk
        system, descent, d = self._system, self._descents[0], self.n_features
        pace = self._paces.get(0)
        # Once ξ is chosen, and between refreshes and pauses, a step has nothing to decide.
        due = self._until_refresh <= 0 or (pace and pace.until_pause <= 1)
        plain = chunk.n_signals == self._n_signals == 1 and not self._forgetting
        routine = plain and self._ridge.chosen and not due
        alone = len(self._descents) == 1 and not (descent.diverged or self._replacing)
        if not (
            routine and alone and x.shape == (1, d) and isinstance(system.left, DenseSketch)
            and isinstance(x, SparseRows) and isinstance(x_next, SparseRows)
        ):  # fmt: skip
            super()._learn(chunk)
            return
        tallies, sums = (pace.vectors, pace.sums) if pace else UNPACED
        with self._lock:
            descent.diverged = _sparse_steps(
                *x.parts, *x_next.parts, reward, discount, first, rho, scratch_zeros(d),
                self._stream.memory, system.left.columns, system.trace, system.transposed,
                system.is_touched, self._root, system.k, descent.settings, descent.own,
                tallies, sums, *descent.lazy.parts(x),
            )  # fmt: skip
            self._stream.steps += 1
            self._until_refresh -= 1
            if pace:
                pace.steps += 1
        self._check_stable()

    def _predict_rows(self, rows: Rows) -> Vector:
        one_row = isinstance(rows, SparseRows) and rows.shape == (1, self.n_features)
        if self._signal_shape or not (isinstance(rows, SparseRows) and one_row):
            return super()._predict_rows(rows)
        descent, pace = self._descents[0], self._paces.get(0)
        held = (descent.lazy.vectors, descent.lazy.factors, descent.own)
        with self._lock:
            value, average = _sparse_value(
                *rows.parts, self._system.transposed, self._root, *held,
                pace.vectors if pace else UNPACED[0],
            )  # fmt: skip
            value = pace.mixed(average, value) if pace else value
        if descent.diverged or not math.isfinite(value):
            raise self._divergence()
        return np.array([value])

    def _invert(self) -> None:
        system = self._system
        self._root = inverse_root(
            triangle(system.transposed, system.touched(), system.k), self._ridge.xi
        )

    def _curvature(self, block: Block) -> Curvature:
        traces = self._system.traces(block, self.lambda_)
        products = self._system.read_and_add(traces, block.difference)
        gain, turn = advance_root(self._root, self._system.k, traces, products, block.scalars)
        return Curvature(products, traces, gain, turn)

    def _expand(self, coefficients: Matrix) -> Matrix:
        return self._system.expand(self._root @ coefficients)

    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        products = self._system.apply(rows)
        if coefficients.ndim == 1:
            return products @ (self._root @ coefficients)
        return products @ self._root @ coefficients


@kernel
def _sparse_steps(
    data: Vector, indices: Columns, start: Indices, stop: Indices,
    next_data: Vector, next_indices: Columns, next_start: Indices, next_stop: Indices,
    reward: Vector, discount: Vector, first: Mask, rho: Vector, scratch: Vector, memory: Vector,
    sketch: Matrix, sketched_trace: Matrix, system: Matrix, touched: Mask, root: Matrix, k: int,
    settings: Vector, c: Matrix, pace: Matrix, sums: Vector,
    vectors: Matrix, factors: Matrix, live: Columns, is_live: Mask,
) -> bool:  # fmt: skip
    """A step's kernels in one call. On one row, entering each from Python outweighs its work."""
    x, x_next = (data, indices, start, stop), (next_data, next_indices, next_start, next_stop)
    d, norms = sparse_differences(x, discount, x_next, scratch)
    scalars, _ = step_scalars(reward, discount, first, rho, norms, memory)
    traces = scan_traces(gather(x, sketch), scalars, settings[LAMBDA], sketched_trace)
    products = gather_and_scatter(system, touched, d, traces)
    own = (c, products, traces, *advance_root(root, k, traces, products, scalars), pace, sums)
    x, held = merged(x, scratch) if len(pace) else x, (vectors, factors, live, is_live)
    return bool(accelerated_step(x, x_next, d, scalars, settings, own, *held))


@kernel
def _sparse_value(
    data: Vector, indices: Columns, start: Indices, stop: Indices,
    system: Matrix, root: Matrix, vectors: Matrix, factors: Matrix, c: Matrix, pace: Matrix,
) -> tuple[float, float]:  # fmt: skip
    """x·(u + oy + MᵀFc) for the one row x, and its value under the average if there is one."""
    value, average, product = 0.0, 0.0, gather((data, indices, start, stop), system)
    for entry in range(start[0], stop[0]):
        u, y = vectors[WEIGHTS, indices[entry]], vectors[TRACE, indices[entry]]
        value += data[entry] * (u + factors[WEIGHTS, OFFSET] * y)
        average += data[entry] * pace[AVERAGE, indices[entry]] if len(pace) else 0.0
    for j in range(len(root)):
        value += product[0, j] * dot(root, j, c, 0)
    return value, average
