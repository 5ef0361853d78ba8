import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.incremental_svd import CUTOFF, IncrementalSVD
from sketch_pe.agents.engine.sketching import DEFAULT_K, Sketch
from sketch_pe.agents.engine.stream import REWARD, Block
from sketch_pe.core.arrays import Vector
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows
from sketch_pe.core.state import Saved, State


class TruncatedLSTD(Learner):
    """tLSTD (Gehring, Pan and White, 2016): w = Â⁺b, with Â a rank-k incremental SVD of A.

    A step costs O(dk + k²), on sparse rows too, and a read O(dk + k³).
    """

    name = "tlstd"
    gains_by_confining = True
    _remedy = "Rescale the features or the rewards."

    def __init__(
        self,
        n_features: int,
        *,
        k: int = DEFAULT_K,
        lambda_: float = 1.0,
        trace: str = "accumulating",
        cutoff: float = CUTOFF,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        d = self.n_features
        self._svd = IncrementalSVD(d, k, self.name, cutoff)
        self._identity, self._trace, self._target = Sketch(d, d), aligned_zeros(1, d), np.zeros(d)

    def block_size(self, rows: Rows) -> int:
        return self._svd.k

    def _apply(self, block: Block) -> None:
        svd = self._svd
        for piece in block.split(lambda: svd.room):
            traces = piece.traces(self._identity, self.lambda_, self._trace)
            self._target += (piece.scalars[:, REWARD] @ traces)[: self.n_features]
            svd.append(traces, piece.sketched_difference(self._identity))
            if svd.room == 0:
                svd.cut()

    def _weights(self) -> Vector:
        svd = self._svd
        return svd.solve(self._target) @ svd.right

    def options(self) -> dict[str, object]:
        return self._svd.options() | super().options()

    def _state(self) -> State:
        trace = self._trace[0, : self.n_features]
        return self._svd.export() | {"target": self._target, "trace": trace}

    def _restore(self, saved: Saved) -> None:
        self._svd.restore(saved)
        self._target = saved.array("target", (self.n_features,))
        self._trace[0, : self.n_features] = saved.array("trace", (self.n_features,))
