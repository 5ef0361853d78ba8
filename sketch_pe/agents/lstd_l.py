from collections.abc import Sequence
from typing import Self

import numpy as np

from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.agents.engine.gram import advance_root, inverse_root, triangle
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.agents.engine.signal_sums import LONG_BLOCK
from sketch_pe.agents.engine.sketching import DenseSketch, Sketch, SketchLike, make_sketch
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.summing_step import SummingStepper
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.rows import Rows, SparseRows

# Rounding in the Gram matrix's root is cleared at least this often.
LONGEST_TRACKING = 4096


class LeftSketchedLSTD(LeastSquares):
    """LSTD-L (Pan, Azer and White, 2017, section 5): w = Mᵀ(I/ξ + MMᵀ)⁻¹Sb, with M = SA.

    A step costs O(k·active), and a read O(k²·visited features). While reads come every few steps
    the inverse is kept current instead, for O(k²) a step.
    """

    name = "lstd-l"
    _takes_signals = True

    def __init__(
        self,
        n_features: int,
        *,
        k: int | None = None,
        lambda_: float = 1.0,
        trace: str = "accumulating",
        xi: float | None = None,
        half_life: float | None = None,
        sketch: SketchLike = "gaussian",
        seed: int | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        left = make_sketch(sketch, k, self.n_features, seed)
        forgetting = None if half_life is None else Forgetting(half_life, span=1)
        remedy = "Use a smaller k or fewer features."
        system = System(left, self.n_features, self.name, remedy, forgetting)
        self._begin(system, Ridge(xi, scale=100, power=2))
        self.root: Matrix | None = None
        self._unread = self._tracked = 0

    def block_size(self, rows: Rows) -> int:
        long = self.signal_shape and isinstance(rows, SparseRows)
        return LONG_BLOCK if long else super().block_size(rows)

    def stepper(self, x: Rows, x_next: Rows) -> Stepper:
        is_plain = self.ridge.chosen and not (self.forgetting or self._replacing)
        if is_plain and isinstance(self.system.left, DenseSketch):
            return SummingStepper(self, x, x_next, self._target)
        return super().stepper(x, x_next)

    def root_for_step(self) -> Matrix:
        """Count a step that the caller will add to the sums, and to the F that this returns."""
        if self._tracked >= LONGEST_TRACKING:
            self.root = None
        root, self._solution = self._current_root(), None
        self._tracked += 1
        self.stream.steps += 1
        return root

    def _add(self, traces: Matrix, block: Block) -> None:
        self._unread += len(traces)
        self._tracked += len(traces)
        if self.root is None or self._unread > self.system.k or self._tracked > LONGEST_TRACKING:
            self.root = None
            super()._add(traces, block)
        else:
            products = self.system.read_and_add(traces, block.difference)
            advance_root(self.root, self.system.k, traces, products, block.scalars)

    def _roots(self, xis: Sequence[float]) -> list[Matrix]:
        shared = triangle(self.system.transposed, self.system.touched(), self.system.k)
        return [inverse_root(shared, xi) for xi in xis]

    def _current_root(self) -> Matrix:
        """F, with G⁻¹ = FFᵀ."""
        root = self.root
        if root is None:
            root, self._tracked = self._roots([self.ridge.xi])[0], 0
        # A root made before ξ was chosen is good for this read only.
        self.root, self._unread = root if self.ridge.chosen else None, 0
        return root

    def _solve(self, xis: Sequence[float]) -> Matrix:
        roots = [self._current_root()] if list(xis) == [self.ridge.xi] else self._roots(xis)
        return self.system.expand(
            np.column_stack([root @ (root.T @ self._target) for root in roots])
        )

    def _values(self, rows: Rows) -> Vector:
        if len(rows) == 1 and (isinstance(rows, SparseRows) or self.signal_shape):
            root = self._current_root()
            return self.system.apply(rows) @ root @ root.T @ self._target
        return super()._values(rows)

    def _fade(self, factor: float) -> None:
        super()._fade(factor)
        self.root = self._solution = None

    def _merge(self, other: Self) -> None:
        super()._merge(other)
        self.root = None

    def _sketches(self) -> dict[str, Sketch]:
        return {"sketch": self.system.left}
