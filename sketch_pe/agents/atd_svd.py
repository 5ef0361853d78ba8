from typing import Any

import numpy as np

from sketch_pe.agents.engine.descent import NO_TURN, Curvature
from sketch_pe.agents.engine.incremental_svd import IncrementalSVD
from sketch_pe.agents.engine.iterative import Iterative, default_eta
from sketch_pe.agents.engine.sketching import DEFAULT_K, Sketch
from sketch_pe.agents.engine.spectrum import pseudo_inverse_steps
from sketch_pe.agents.engine.stream import Block
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.state import Saved, State

# A step takes k³ operations, so at a large k few steps make a long wait for Ctrl-C.
WORK_A_BLOCK = 10**8


class LowRankATD(Iterative):
    """ATD-SVD (Pan, White and White, 2017): w += δ(Â⁺e + ηe).

    Â is a rank-k incremental SVD of A that already holds the step, which costs O(dk + k³).
    """

    name = "atd-svd"
    _gains_by_confining = True
    _remedy = "Use a smaller eta or lambda_, or leave eta out to have it chosen."

    def __init__(
        self,
        n_features: int,
        *,
        k: int = DEFAULT_K,
        lambda_: float = 0.95,
        eta: float | None = None,
        initial_weights: Any = None,
    ) -> None:
        super().__init__(n_features, lambda_, eta, initial_weights)
        d = self.n_features
        self._svd = IncrementalSVD(d, k, self.name)
        self._identity, self._trace = Sketch(d, d), aligned_zeros(1, d)
        self._begin(2 * self._svd.k)

    def _block_size(self, rows: Rows) -> int:
        return min(self._svd.k, 1 + WORK_A_BLOCK // self._svd.k**3)

    def _absorb(self, block: Block) -> None:
        for piece in block.split(self._svd.room, self._svd.k):
            self._absorb_piece(piece)

    def _absorb_piece(self, piece: Block) -> None:
        svd, start = self._svd, self._svd.width
        traces = piece.traces(self._identity, self.lambda_, self._trace)
        svd.append(traces, piece.sketched_difference(self._identity))
        stop, known = svd.width, svd.coordinates()

        coordinates, gram, square = (aligned_zeros(self._side, self._side) for _ in range(3))
        coordinates[:stop, :stop], gram[:stop, :stop] = known, svd.right_gram
        earlier = known[:start, :start]
        square[:start, :start] = earlier.T @ gram[:start, :start] @ earlier
        directions = pseudo_inverse_steps(coordinates, gram, square, start, svd.noise())
        # The step that fills the SVD already sees it cut.
        triplets = svd.triplets(svd.k) if svd.room == 0 else None
        if triplets:
            directions[-1, :stop] = svd.solve(triplets, svd.left[-1])
        self._descend(
            piece, Curvature(gram[start:stop], directions, np.ones(stop - start), NO_TURN)
        )
        if triplets:
            self._fold()
            svd.cut(triplets)

    @property
    def _side(self) -> int:
        return int(self._descents[0].coefficients.shape[1])

    def _expand(self, coefficients: Matrix) -> Matrix:
        return (coefficients[: self._svd.width].T @ self._svd.right).T

    def _basis_values(self, rows: SparseRows, coefficients: Vector) -> Vector:
        return rows @ (coefficients[: self._svd.width] @ self._svd.right)

    def _default_step(self, active: float) -> float:
        return default_eta(self.n_features, active, self._svd.k)

    def _options(self) -> dict[str, Any]:
        return {"k": self._svd.k} | super()._options()

    def _state(self) -> State:
        return super()._state() | self._svd.export()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._svd.restore(saved)
        self._trace[0, : self.n_features] = self._descents[0].trace()
