import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.curvature import Accelerated, Curvature
from sketch_pe.agents.engine.incremental_svd import CUTOFF, IncrementalSVD
from sketch_pe.agents.engine.sketching import DEFAULT_K, Sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows
from sketch_pe.core.state import Saved, State

# A step takes k³ operations, so at a large k few steps make a long wait for Ctrl-C.
WORK_A_BLOCK = 10**8


class LowRankATD(Accelerated):
    """ATD-SVD (Pan, White and White, 2017): w += δ(Â⁺e + ηe).

    Â is a rank-k incremental SVD of A that already holds the step, which costs O(dk + k³).
    """

    name = "atd-svd"
    gains_by_confining = True
    _remedy = "Use a smaller eta or lambda_, or leave eta out to have it chosen."

    def __init__(
        self,
        n_features: int,
        *,
        k: int = DEFAULT_K,
        lambda_: float = 0.95,
        trace: str = "accumulating",
        eta: float | None = None,
        cutoff: float = CUTOFF,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        d = count("n_features", n_features)
        self._svd = IncrementalSVD(d, k, self.name, cutoff)
        self._k, self._rank = self._svd.k, 2 * self._svd.k
        super().__init__(d, lambda_, initial_weights, eta, trace=trace)
        self._identity, self._trace = Sketch(d, d), aligned_zeros(1, d)

    def block_size(self, rows: Rows) -> int:
        return min(self._svd.k, 1 + WORK_A_BLOCK // self._svd.k**3)

    def _apply(self, block: Block) -> None:
        svd = self._svd
        for piece in block.split(lambda: svd.room):
            start, steps = svd.width, len(piece.scalars)
            traces = piece.traces(self._identity, self.lambda_, self._trace)
            svd.append(traces, piece.sketched_difference(self._identity))
            probes, directions = (aligned_zeros(steps, self._rank) for _ in range(2))
            probes[:, : svd.width] = svd.right_gram[start:]
            directions[:, : svd.width] = svd.solve_terms(start)
            self._descend(piece, Curvature(probes, directions, np.ones(steps)))
            if svd.room == 0:
                self._fold()
                svd.cut()

    def _expand(self, coefficients: Matrix) -> Matrix:
        return (coefficients[: self._svd.width].T @ self._svd.right).T

    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        return rows @ (coefficients[: self._svd.width] @ self._svd.right)

    def options(self) -> dict[str, object]:
        return self._svd.options() | super().options()

    def _state(self) -> State:
        return (
            super()._state() | self._svd.export() | {"svd_trace": self._trace[0, : self.n_features]}
        )

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._svd.restore(saved)
        name = "svd_trace" if saved.has("svd_trace") else "trace"
        self._trace[0, : self.n_features] = saved.array(name, (self.n_features,))
