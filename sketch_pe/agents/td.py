from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import accumulate, add_trace, dot
from sketch_pe.agents.engine.rules import Learned, Transition, step_rule
from sketch_pe.agents.engine.signals import accumulate_shared, correct_errors, find_errors


@step_rule
def td_step(learned: Learned, step: Transition) -> float:
    """Sutton (1988)."""
    w, e, _, _ = learned
    delta = step.reward - dot(w, step.d)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add_trace(w, step.alpha * delta)
    return delta


@step_rule
def td_signals_step(learned: Learned, step: Transition) -> float:
    """The same, with a δ and a column of weights for each signal."""
    _, e, _, (w, _) = learned
    find_errors(w, e, step.t, step.d)
    accumulate_shared(w, e, step.rho * step.c * step.lambda_, step.rho, step.x)
    return correct_errors(w, e, step.alpha)


class TD(Stepping):
    """TD(λ) (Sutton, 1988): w += αδe. A step costs O(active features)."""

    name = "td"
    rule, signals_rule = td_step, td_signals_step
    _takes_signals = True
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
