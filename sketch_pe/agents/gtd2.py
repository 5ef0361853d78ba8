from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add, add_trace, dot, dot_trace
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule


@step_rule
def gtd2_step(learned: Learned, step: Transition) -> float:
    """Sutton et al. (2009), with traces as in Ghiassian and Sutton (2021)."""
    w, e, h, _ = learned
    delta, expected = step.reward - dot(w, step.d), dot(h, step.x)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add(w, step.alpha * expected, step.x)
    add(w, -step.alpha * step.discount * (1 - step.lambda_) * dot_trace(h), step.x_next)
    add_trace(h, step.beta * delta)
    add(h, -step.beta * expected, step.x)
    return abs(delta) + abs(expected)


class GTD2(Stepping):
    """GTD2(λ), which descends the projected Bellman error. A step costs O(active features).

    With secondary weights h: w += α((hᵀx)x − γ′(1 − λ)(hᵀe)x′) and h += β(δe − (hᵀx)x).
    """

    name = "gtd2"
    rule = gtd2_step
    _default_alpha, _default_beta = 0.05, 0.05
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
