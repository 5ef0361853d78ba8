import math
from typing import Any

import numpy as np

from sketch_pe.agents.engine.descent import Curvature
from sketch_pe.agents.engine.gram import inverse_root, triangle, update_root
from sketch_pe.agents.engine.online import sparse_steps, sparse_value
from sketch_pe.agents.engine.sketched_atd import SketchedATD
from sketch_pe.agents.engine.sketching import DenseSketch, make_sketch
from sketch_pe.agents.engine.stream import Block, scratch_zeros
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.transitions import Chunk


class LeftSketchedATD(SketchedATD):
    """ATD-L (Pan, Azer and White, 2017, section 5): w += δ(MᵀG⁻¹Se + ηe).

    M = SA and G = I/ξ + MMᵀ already hold the step. It costs 6dk flops on dense rows, and
    O(k·active + k²) on sparse ones whatever d is, because w is held as u + MᵀFc with G⁻¹ = FFᵀ.
    """

    name = "atd-l"

    def __init__(
        self,
        n_features: int,
        *,
        k: int | None = None,
        lambda_: float = 0.95,
        eta: float | None = None,
        xi: float | None = None,
        sketch: Any = "gaussian",
        seed: int | None = None,
        initial_weights: Any = None,
    ) -> None:
        super().__init__(n_features, lambda_, eta, initial_weights)
        left = make_sketch(sketch, k, self.n_features, seed)
        system = System(left, self.n_features, self.name, "Use a smaller k, fewer features, or td.")
        self._begin_with(system, Ridge(xi, scale=100, power=2))

    def _learn(self, chunk: Chunk) -> None:
        x, reward, discount, x_next, first, rho = chunk
        system, descent, d = self._system, self._descents[0], self.n_features
        # Once the defaults are chosen, and between refreshes, a step has nothing to decide.
        routine = self._default_chosen and self._ridge.chosen and self._until_refresh > 0
        alone = len(self._descents) == 1 and not descent.diverged
        if not (
            routine and alone and x.shape == (1, d) and isinstance(system.left, DenseSketch)
            and isinstance(x, SparseRows) and isinstance(x_next, SparseRows)
        ):  # fmt: skip
            super()._learn(chunk)
            return
        descent.run_sparse(
            sparse_steps, *x.parts, *x_next.parts, reward, discount, first, rho,
            scratch_zeros(d), self._stream.memory, system.left.columns, system.trace,
            system.transposed, system.is_touched, self._root, system.k, descent.rule(self.lambda_),
        )  # fmt: skip
        self._stream.steps += 1
        self._until_refresh -= 1
        self._check_stable()

    def _predict_rows(self, rows: Rows) -> Vector:
        if not (isinstance(rows, SparseRows) and rows.shape == (1, self.n_features)):
            return super()._predict_rows(rows)
        descent = self._descents[0]
        value = sparse_value(*rows.parts, self._system.transposed, self._root, *descent.parts())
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
        return update_root(self._root, self._system.k, traces, products, block.scalars)

    def _expand(self, coefficients: Matrix) -> Matrix:
        return self._system.expand(self._root @ coefficients)

    def _basis_values(self, rows: SparseRows, coefficients: Vector) -> Vector:
        return self._system.apply(rows) @ (self._root @ coefficients)
