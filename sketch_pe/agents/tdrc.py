from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add, add_trace, dot, dot_trace, shrink
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule


@step_rule
def tdrc_step(learned: Learned, step: Transition) -> float:
    """Ghiassian et al. (2020), with their regulariser of 1."""
    w, e, h, _ = learned
    delta, expected = step.reward - dot(w, step.d), dot(h, step.x)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add_trace(w, step.alpha * delta)
    add(w, -step.alpha * step.discount * (1 - step.lambda_) * dot_trace(h), step.x_next)
    # A default decays h alike at any scale of the features.
    shrink(h, 1 - step.beta * (1.0 if step.given_beta else step.size**2))
    add_trace(h, step.beta * delta)
    add(h, -step.beta * expected, step.x)
    return abs(delta) + abs(expected)


class TDRC(Stepping):
    """TD with regularised corrections: TDC whose h decays. A step costs O(active features).

    w += α(δe − γ′(1 − λ)(hᵀe)x′) and h += β(δe − (hᵀx)x − h). Its authors give β the value of α.
    """

    name = "tdrc"
    rule = tdrc_step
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
