from sketch_pe.agents.engine.stream import RHO, Block
from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Matrix


class BellmanResidual(LSTD):
    """Least squares on the Bellman residual: w = (Σ ρ d dᵀ + I/ξ)⁻¹ Σ ρ r d. Costs as LSTD does.

    It is biased when transitions are noisy, because the noise in x′ is on both sides of d dᵀ.
    """

    name = "brm"
    _takes_signals = False

    def __init__(self, n_features: int, *, xi: float | None = None) -> None:
        super().__init__(n_features, lambda_=0.0, xi=xi)

    def _traces(self, block: Block) -> Matrix:
        return block.scalars[:, RHO, None] * block.sketched_difference(self.system.left)

    def options(self) -> dict[str, object]:
        return {"xi": self.ridge.given}
