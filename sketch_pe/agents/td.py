from typing import Any

from sketch_pe.agents.engine.iterative import Iterative


class TD(Iterative):
    """TD(λ) with accumulating traces (Sutton, 1988): w += αδe.

    A step costs O(d) on dense rows, and O(active features) on sparse ones.
    """

    name = "td"
    _shared_option = "alpha"
    _remedy = (
        "Use a smaller alpha, or leave it out to have it chosen. "
        "Off-policy, TD can diverge at any alpha: use tdc or lstd."
    )

    def __init__(
        self,
        n_features: int,
        *,
        alpha: float | None = None,
        lambda_: float = 0.95,
        initial_weights: Any = None,
    ) -> None:
        super().__init__(n_features, lambda_, alpha, initial_weights)
        self._begin(rank=0)

    def _default_step(self, active: float) -> float:
        return 0.15
