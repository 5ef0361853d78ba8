from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.curvature import Curvature, SketchedATD
from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.agents.engine.fused import CopyingStepper, FusedStepper, SignalsStepper, one_value
from sketch_pe.agents.engine.gram import advance_root, inverse_root, triangle
from sketch_pe.agents.engine.rounding import is_harmless, next_review
from sketch_pe.agents.engine.sketching import DenseSketch, SketchLike, make_sketch
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.transitions import Chunk

# Lone rows have kernels of their own, which a run shorter than this would wait longer to load
# than they would save it.
SHORT_RUN = 512


class LeftSketchedATD(SketchedATD):
    """ATD-L (Pan, Azer and White, 2017, section 5): w += δ(MᵀG⁻¹Se + ηe).

    S is a random sketch of k rows. M = SA and G = I/ξ + MMᵀ already hold the step. It costs
    O(k·active + k²), because w is held as u + MᵀFc with G⁻¹ = FFᵀ.

    Long dense rows use as many threads as BLAS may, so `OMP_NUM_THREADS` governs them. Given
    C-ordered, writable float32 arrays of at least 24 rows and 512 features, it takes its products
    in float32, except while its system is too ill-conditioned. Weights and files stay in float64.
    """

    name = "atd-l"
    _takes_signals = True
    _copying: CopyingStepper | None = None
    _next_review, _may_round = 0, False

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

    @property
    def _can_fuse(self) -> bool:
        """Whether it has begun, with no option that a step in one compiled call lacks."""
        alone = self.n_signals is not None and len(self.descents) == 1 and not self._replacing
        return alone and isinstance(self.system.left, DenseSketch)

    def stepper(self, x: Rows, x_next: Rows) -> Stepper:
        if not self._can_fuse:
            return super().stepper(x, x_next)
        return (SignalsStepper if self.signal_shape else FusedStepper)(self, x, x_next)

    def learn(self, chunk: Chunk, streams: Indices | None = None) -> None:
        if streams is None and chunk.reward.shape == (1,) and self._is_one_sparse_row(chunk.x):
            self._copying = self._copying or CopyingStepper(self)
            if self._copying.takes(chunk):
                return
        super().learn(chunk, streams)

    def predict_rows(self, rows: Rows) -> Vector:
        if not self._is_one_sparse_row(rows):
            return super().predict_rows(rows)
        return np.array([one_value(self, rows)])

    def _is_one_sparse_row(self, rows: Rows) -> TypeGuard[SparseRows]:
        is_one = isinstance(rows, SparseRows) and rows.shape == (1, self.n_features)
        return is_one and self.n_signals == 1 and self._can_fuse and self.stream.steps >= SHORT_RUN

    def _bears_float32(self) -> bool:
        if self.stream.steps >= self._next_review:
            self._next_review = next_review(self.stream.steps)
            self._may_round = is_harmless(self.system.transposed, self.root, bool(self.schedules))
            if self._may_round:
                self._fold()
        return self._may_round

    def _invert(self) -> None:
        system = self.system
        self.root = inverse_root(
            triangle(system.transposed, system.touched(), system.k), self.ridge.xi
        )

    def _curvature(self, block: Block) -> Curvature:
        traces = self.system.traces(block, self.lambda_)
        products = self.system.read_and_add(traces, block.difference)
        gain, turn = advance_root(self.root, self.system.k, traces, products, block.scalars)
        return Curvature(products, traces, gain, turn)

    def _expand(self, coefficients: Matrix) -> Matrix:
        return self.system.expand(self.root @ coefficients)

    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        products = self.system.apply(rows)
        if coefficients.ndim == 1:
            return products @ (self.root @ coefficients)
        return products @ self.root @ coefficients
