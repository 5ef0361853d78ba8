from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add, add_trace, dot
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule


@step_rule
def true_online_td_step(learned: Learned, step: Transition) -> float:
    """van Seijen et al. (2016), with ρ where van Hasselt et al. (2014) put it."""
    w, e, _, own = learned
    value, next_value, old_value = dot(w, step.x), dot(w, step.x_next), own[0]
    delta, decay = (
        step.reward + step.discount * next_value - value,
        step.rho * step.c * step.lambda_,
    )
    accumulate(e, decay, step.rho * (1 - step.alpha * decay * dot(e, step.x)), step.x)
    # With no decay e = ρx, and the two terms in the change of value cancel.
    change = value - old_value if decay else 0.0
    add_trace(w, step.alpha * (delta + change))
    add(w, -step.alpha * step.rho * change, step.x)
    own[0] = next_value
    return delta


class TrueOnlineTD(Stepping):
    """True-online TD(λ), which equals the online λ-return. A step costs O(active features).

    With v = wᵀx, and v_old what the last step found for it: e ← ρ(cλe + (1 − αρcλeᵀx)x) and
    w += α(δ + v − v_old)e − αρ(v − v_old)x.
    """

    name = "true-online-td"
    rule = true_online_td_step
    _default_alpha = 0.15
    _own = ("old_value",)

    def __init__(
        self,
        n_features: int,
        *,
        alpha: float | None = None,
        lambda_: float = 0.95,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, initial_weights, alpha)
