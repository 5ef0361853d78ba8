from collections.abc import Sequence

from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.agents.engine.sketching import Sketch, SketchLike, make_sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.numerics.solving import solve_rectangular, solve_square
from sketch_pe.core.seeds import derive_seed


class ProjectedLSTD(LeastSquares):
    """LSTD-P (Pan, Azer and White, 2017, section 3): w = Sᵀ(SASᵀ + I/ξ)⁻¹Sb.

    `left_sketch` or `right_sketch` replaces S on one side with a sketch of its own, or with
    "identity" (section 4). A system that is not square is solved by least squares with ridge 1/ξ.
    A step costs O(k·active + k²).
    """

    name = "lstd-p"

    def __init__(
        self,
        n_features: int,
        *,
        k: int | None = None,
        lambda_: float = 0.95,
        trace: str = "accumulating",
        xi: float | None = None,
        sketch: SketchLike = "gaussian",
        left_sketch: "SketchLike | None" = None,
        right_sketch: "SketchLike | None" = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        d = self.n_features
        left = right = make_sketch(sketch if left_sketch is None else left_sketch, k, d, seed)
        if left_sketch is not None or right_sketch is not None:
            right_seed = derive_seed(seed, "right sketch")
            right = make_sketch(sketch if right_sketch is None else right_sketch, k, d, right_seed)
        self._right = right
        ridge = Ridge(xi, scale=1, power=1) if left.k == right.k else Ridge(xi, scale=100, power=2)
        self._begin(System(left, right.k, self.name, "Sketch both sides, with a smaller k."), ridge)

    def _add(self, traces: Matrix, block: Block) -> None:
        self.system.add(traces, block.sketched_difference(self._right))

    def _solve(self, xis: Sequence[float]) -> Matrix:
        system = self.system
        solve = solve_square if system.k == system.n_columns else solve_rectangular
        return self._right.expand(solve(system.matrix, self._target[: system.k], xis))

    def _sketches(self) -> dict[str, Sketch]:
        if self.system.left is self._right:
            return {"sketch": self._right}
        return {"left_sketch": self.system.left, "right_sketch": self._right}
