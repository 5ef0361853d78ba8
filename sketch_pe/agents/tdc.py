from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add, add_trace, dot, dot_trace
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule


@step_rule
def tdc_step(learned: Learned, step: Transition) -> float:
    """Sutton and Barto (2018), section 12.11."""
    w, e, h, _ = learned
    delta, expected = step.reward - dot(w, step.d), dot(h, step.x)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add_trace(w, step.alpha * delta)
    add(w, -step.alpha * step.discount * (1 - step.lambda_) * dot_trace(h), step.x_next)
    add_trace(h, step.beta * delta)
    add(h, -step.beta * expected, step.x)
    return abs(delta) + abs(expected)


class TDC(Stepping):
    """TDC, or GTD(λ), which stays stable off-policy. A step costs O(active features).

    With secondary weights h: w += α(δe − γ′(1 − λ)(hᵀe)x′) and h += β(δe − (hᵀx)x).
    """

    name = "tdc"
    rule = tdc_step
    _default_alpha, _default_beta = 0.1, 0.02
    _remedy = "Use a smaller alpha, beta or lambda_."

    def __init__(
        self,
        n_features: int,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        lambda_: float = 0.9,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, initial_weights, alpha, beta)
