from collections.abc import Sequence

from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.numerics.solving import solve_square


class LSTD(LeastSquares):
    """LSTD(λ) (Boyan, 1999): w = (A + I/ξ)⁻¹b, with A = Σ e dᵀ and b = Σ r e.

    It holds d² numbers. A step costs O(d²), or O(d·active) on sparse rows, and a read after new
    data costs the cube of the number of features visited.
    """

    name = "lstd"
    _gains_by_confining = True
    _dense_block = 256

    def __init__(self, n_features: int, *, lambda_: float = 0.95, xi: float | None = None) -> None:
        super().__init__(n_features, lambda_)
        d, remedy = self.n_features, "Use lstd-krylov, atd-l or lstd-l, which hold no such matrix."
        self._begin(System(Sketch(d, d), d, self.name, remedy), Ridge(xi, scale=1, power=1))

    def _solve(self, xis: Sequence[float]) -> Matrix:
        return solve_square(self._system.matrix, self._target[: self.n_features], xis)
