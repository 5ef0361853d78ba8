from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add_trace, dot
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule


@step_rule
def emphatic_td_step(learned: Learned, step: Transition) -> float:
    """Sutton, Mahmood and White (2016), with an interest of 1 in every state."""
    w, e, _, own = learned
    delta, follow_on = step.reward - dot(w, step.d), step.c * own[0] + 1
    emphasis = step.lambda_ + (1 - step.lambda_) * follow_on
    accumulate(e, step.rho * step.c * step.lambda_, step.rho * emphasis, step.x)
    own[0], own[1] = step.rho * follow_on, max(own[1], emphasis)
    # F grows with the horizon, so a default is for the largest emphasis so far.
    add_trace(w, step.alpha * delta / (1.0 if step.given_alpha else own[1]))
    return delta


class EmphaticTD(Stepping):
    """Emphatic TD(λ), whose expected step is stable off-policy. A step costs O(active features).

    F ← ρ_previous·cF + 1, e ← ρ(cλe + (λ + (1 − λ)F)x) and w += αδe.
    """

    name = "emphatic-td"
    rule = emphatic_td_step
    _default_alpha = 0.1
    _own = ("weighted_follow_on", "peak_emphasis")

    def __init__(
        self,
        n_features: int,
        *,
        alpha: float | None = None,
        lambda_: float = 0.9,
        initial_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, initial_weights, alpha)
