from collections.abc import Sequence

from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.solving import solve_square


class LSTD(LeastSquares):
    """LSTD(λ) (Boyan, 1999): w = (A + I/ξ)⁻¹b, with A = Σ e dᵀ and b = Σ r e.

    It holds d² numbers. A step costs O(d²), or O(d·active) on sparse rows, and a read after new
    data costs the cube of the number of features visited.
    """

    name = "lstd"
    _gains_by_confining = True
    _dense_block = 256

    def __init__(
        self,
        n_features: int,
        *,
        lambda_: float = 0.95,
        trace: str = "accumulating",
        xi: float | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        d, remedy = self.n_features, "Use lstd-krylov, atd-l or lstd-l, which hold no such matrix."
        self._begin(System(Sketch(d, d), d, self.name, remedy), Ridge(xi, scale=1, power=1))

    def _solve(self, xis: Sequence[float]) -> Matrix:
        return solve_square(self._system.matrix, self._target[: self.n_features], xis)

    def _add_sums(self, matrix: Matrix, target: Vector, steps: int) -> None:
        """Take in an A and a b that were summed elsewhere, over so many steps."""
        self._system.matrix[:] += matrix
        self._system.is_touched[: self.n_features] |= matrix.any(axis=0)
        self._target[: self.n_features] += target
        self._stream.steps += steps
        self._solution = None
