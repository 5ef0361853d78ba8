"""TD with gradient correction, the first-order learner that stays stable off-policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch_pe.agents.engine.descent import (
    FLAT,
    NEGLIGIBLE,
    SCALE_RANGE,
    Curvature,
    Descent,
    Rule,
    current_step,
    mark_live,
    rescale,
    runs_away,
)
from sketch_pe.agents.engine.iterative import Iterative
from sketch_pe.agents.engine.stream import CARRY, PEAK_NORM, REWARD, RHO, Block
from sketch_pe.core.arrays import Columns, Mask, Matrix, Vector
from sketch_pe.core.checks import positive
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import SparseParts, SparseRows
from sketch_pe.core.state import Saved, State

# β when none is given, to be divided by the largest max(1, ρ)‖x‖² so far.
DEFAULT_BETA = 0.02


class TDC(Iterative):
    """TDC, or GTD(λ) (Sutton and Barto, 2018, section 12.11). With secondary weights v:

        w += α(δe − (1 − λ)(eᵀv)γ′x′)        v += β(δe − (xᵀv)x)

    A step costs O(d) on dense rows, and O(active features) on sparse ones.
    """

    name = "tdc"
    _shared_option = "alpha"
    _remedy = "Use a smaller alpha, beta or lambda_."

    def __init__(
        self,
        n_features: int,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        lambda_: float = 0.9,
        initial_weights: Any = None,
    ) -> None:
        super().__init__(n_features, lambda_, alpha, initial_weights)
        self._beta = None if beta is None else positive("beta", beta, or_zero=True)
        self._begin(rank=0)

    def _branch(self, values: Sequence[float | None]) -> None:
        self._default_chosen = False
        alphas = map(self._checked_step, values)
        self._descents = [CorrectedDescent(self._start, alpha, self._beta) for alpha in alphas]

    def _default_step(self, active: float) -> float:
        return 0.1

    @property
    def _descent(self) -> "CorrectedDescent":
        assert isinstance(self._descents[0], CorrectedDescent)
        return self._descents[0]

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"beta": self._beta}

    def _state(self) -> State:
        return super()._state() | {"secondary_weights": self._finite(self._descent.secondary())}

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._descent.secondary_base = saved.array("secondary_weights", (self.n_features,))


class CorrectedDescent(Descent):
    """On sparse rows v rides on the lazy trace as w does: e = σy, w = u + oy and v = h + py.

    eᵀv would cost a pass over the trace, so yᵀv and yᵀy are kept current instead.
    """

    def __init__(self, weights: Vector, alpha: float | None, beta: float | None) -> None:
        super().__init__(weights, 0, alpha or 0.0, relative=alpha is None)
        self._beta = (DEFAULT_BETA if beta is None else beta, float(beta is None))
        self.secondary_base = np.zeros(len(weights))
        self._running = np.zeros(3)  # p, yᵀv and yᵀy

    def secondary(self) -> Vector:
        return self.secondary_base + self._running.item(0) * self._trace

    def advance(self, block: Block, lambda_: float, curvature: Curvature = FLAT) -> None:
        if self.diverged:
            return
        x, difference, scalars = block[:3]
        alpha = (lambda_, self.step_size, float(self.relative), self.initial_norm)
        rules = (scalars, alpha, (lambda_, *self._beta, self.initial_norm))
        if isinstance(x, SparseRows):
            assert isinstance(difference, SparseRows)
            if self._n_live is None:
                self._running[:] = 0, self._trace @ self.secondary_base, self._trace @ self._trace
            state = (self.base, self.secondary_base, self._trace, self._running)
            lazy = (self._scale, self._offset, self._count_live(), self._live, self._is_live)
            arguments = (x.parts, difference.parts, *rules, *state, *lazy)
            self.diverged, self._scale, self._offset, self._n_live = _correct_sparse(*arguments)
        else:
            assert isinstance(difference, np.ndarray)
            if self._n_live is not None:
                self.secondary_base, self._running[0] = self.secondary(), 0
                self.reset(self.direct_weights(), self.trace())
            weights = (self.base, self.secondary_base)
            self.diverged = _correct_dense(x, difference, *rules, *weights, self._trace)


@kernel
def _correct_dense(
    x: Matrix, difference: Matrix, scalars: Matrix, alpha_rule: Rule, beta_rule: Rule,
    weights: Vector, secondary: Vector, trace: Vector,
) -> bool:  # fmt: skip
    lambda_ = alpha_rule[0]
    for t in range(len(x)):
        decay, rho, peak = lambda_ * scalars[t, CARRY], scalars[t, RHO], scalars[t, PEAK_NORM]
        error, x_v, trace_v = scalars[t, REWARD], 0.0, 0.0
        for j in range(len(weights)):
            entry = decay * trace[j] + rho * x[t, j]
            # Arithmetic on subnormal numbers is slow, and an unvisited feature's trace gets there.
            trace[j] = entry if abs(entry) > 1e-200 else 0.0
            error -= difference[t, j] * weights[j]
            x_v += x[t, j] * secondary[j]
            trace_v += entry * secondary[j]
        alpha, beta = current_step(alpha_rule, peak), current_step(beta_rule, peak)
        if runs_away(abs(error) + abs(x_v), alpha, alpha_rule, scalars, t):
            return True
        correction = alpha * (1 - lambda_) * trace_v
        for j in range(len(weights)):
            # γ′x′ = x − d
            weights[j] += alpha * error * trace[j] - correction * (x[t, j] - difference[t, j])
            secondary[j] += beta * error * trace[j] - beta * x_v * x[t, j]
    return False


@kernel
def _correct_sparse(
    x: SparseParts, difference: SparseParts, scalars: Matrix, alpha_rule: Rule, beta_rule: Rule,
    u: Vector, h: Vector, y: Vector, running: Vector,
    scale: float, o: float, n_live: int, live: Columns, is_live: Mask,
) -> tuple[bool, float, float, int]:  # fmt: skip
    data, indices, start, stop = x
    changes, changed, first_change, last_change = difference
    lambda_, (p, y_v, y_y) = alpha_rule[0], running
    for t in range(len(start)):
        entries = range(np.uint64(start[t]), np.uint64(stop[t]))
        differences = range(np.uint64(first_change[t]), np.uint64(last_change[t]))
        peak = scalars[t, PEAK_NORM]
        scale *= lambda_ * scalars[t, CARRY]
        if not 1 / SCALE_RANGE < scale < SCALE_RANGE:
            for position in range(n_live):
                h[live[position]] += p * y[live[position]]
            n_live = rescale(u, y, scale, o, n_live, live, is_live, NEGLIGIBLE * np.sqrt(peak))
            y_v, y_y, scale, o, p = scale * y_v, scale * scale * y_y, 1.0, 0.0, 0.0

        weight, x_v = scalars[t, RHO] / scale, 0.0
        for entry in entries:
            j, value = indices[entry], weight * data[entry]
            x_v += data[entry] * (h[j] + p * y[j])
            y_y += value * (2 * y[j] + value)
            y[j], u[j], h[j] = y[j] + value, u[j] - o * value, h[j] - p * value
            n_live = mark_live(j, n_live, live, is_live)
        y_v += weight * x_v

        error = scalars[t, REWARD]
        for entry in differences:
            error -= changes[entry] * (u[changed[entry]] + o * y[changed[entry]])
        alpha, beta = current_step(alpha_rule, peak), current_step(beta_rule, peak)
        if runs_away(abs(error) + abs(x_v), alpha, alpha_rule, scalars, t):
            return True, scale, o, n_live

        correction, x_y = alpha * (1 - lambda_) * scale * y_v, 0.0
        for entry in differences:
            u[changed[entry]] += correction * changes[entry]
        for entry in entries:
            u[indices[entry]] -= correction * data[entry]
            h[indices[entry]] -= beta * x_v * data[entry]
            x_y += data[entry] * y[indices[entry]]
        o, p = o + alpha * error * scale, p + beta * error * scale
        y_v += beta * (error * scale * y_y - x_v * x_y)
    running[0], running[1], running[2] = p, y_v, y_y
    return False, scale, o, n_live
