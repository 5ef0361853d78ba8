from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add_trace, dot
from sketch_pe.agents.engine.rules import Learned, Step, step_rule


@step_rule
def td_step(learned: Learned, step: Step) -> float:
    """Sutton (1988)."""
    w, e, _, _ = learned
    delta = step.reward - dot(w, step.d)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add_trace(w, step.alpha * delta)
    return delta


class TD(Stepping):
    """TD(λ) (Sutton, 1988): w += αδe. A step costs O(active features)."""

    name = "td"
    _rule = td_step
    _default_alpha = 0.15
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
        trace: str = "accumulating",
        initial_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, initial_weights, alpha, trace=trace)
