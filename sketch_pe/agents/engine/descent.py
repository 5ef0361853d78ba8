"""The base of learners that step their weights. One supplies a `step_rule`, and gets the rest."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.lazy import SECONDARY, TRACE, WEIGHTS, LazyVectors
from sketch_pe.agents.engine.rules import INITIAL_NORM, BlockRule, Descent
from sketch_pe.agents.engine.signals import LazySignals
from sketch_pe.agents.engine.stream import Block
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import finite_array, positive, require_memory
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.state import Saved, State

VECTORS = ("trace", "weights", "secondary_weights")


class Stepping(Learner):
    """Supplies the loop, branches for many step sizes, the check for divergence, and saving."""

    rule: ClassVar[BlockRule]
    # The same for several signals, if it takes them.
    signals_rule: ClassVar[BlockRule]
    shared_option: ClassVar[str] = "alpha"
    _remedy = "Use a smaller alpha or lambda_, or leave alpha out to have it chosen."
    # α and β when none is given, to be divided by the largest max(1, ρ)‖x‖² so far.
    # Only a learner with a default β has secondary weights.
    _default_alpha: float
    _default_beta: ClassVar[float] = 0.0
    # The names of the numbers in `Learned.own`, which start at 0. The first goes with the trace.
    _own: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        n_features: int,
        lambda_: float,
        initial_weights: ArrayLike | None,
        alpha: float | None,
        beta: float | None = None,
        trace: str = "accumulating",
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        d = self.n_features
        require_memory(96 * d, f"{d:,} weights", "Hash into fewer features.")
        start = np.zeros(d) if initial_weights is None else initial_weights
        self._start = finite_array("initial_weights", start).copy()
        several = self._start.ndim == 2 and self._start.shape[1] > 1 and self._takes_signals
        if self._start.shape[:1] != (d,) or not (several or self._start.ndim == 1):
            raise ValueError(
                f"initial_weights has shape {self._start.shape}, not ({d},). "
                "Give one weight for each feature."
            )
        self._alpha, self._beta = _step_size(self.shared_option, alpha), _step_size("beta", beta)
        if several:
            self.expect_signals(self._start.shape[1])
        else:
            self.branch([alpha])

    def _numbers_a_signal(self) -> int:
        return 3 * self.n_features

    def _widen(self, n_signals: int) -> None:
        self.n_signals, self.stream.sizes_signals = n_signals, True
        self.branch([self._alpha])

    def branch(self, values: Sequence[float | None]) -> None:
        self.descents = [self._descent(_step_size(self.shared_option, each)) for each in values]

    def _descent(self, alpha: float | None) -> Descent:
        d, count = self.n_features, 3 if self._default_beta else 2
        lazy = LazySignals(d, *self.signal_shape) if self.signal_shape else LazyVectors(d, count)
        lazy[WEIGHTS] = self._start
        alphas = (0.0, self._default_alpha) if alpha is None else (alpha, 0.0)
        betas = (0.0, self._default_beta) if self._beta is None else (self._beta, 0.0)
        norms = np.broadcast_to(np.linalg.norm(self._start, axis=0), self.signal_shape)
        settings = np.array([self.lambda_, *alphas, *betas, norms.sum()])
        return Descent(lazy, settings, np.zeros(len(self._own)))

    def _apply(self, block: Block) -> None:
        rule = type(self).signals_rule if self.signal_shape else type(self).rule
        for descent in self.descents:
            descent.advance(rule, block)

    def branch_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            each = [descent.lazy[WEIGHTS] for descent in self.descents]
        for descent, weights in zip(self.descents, each, strict=True):
            if descent.diverged:
                weights[:] = np.nan
        return each[0] if self.signal_shape else np.array(each).T

    def _weights(self) -> Vector:
        return self.branch_weights()[:, self._columns(0)]

    def _values(self, rows: Rows) -> Vector:
        self._check_stable()
        if isinstance(rows, SparseRows):
            few = len(rows) <= 1 + self.n_features // 64
        else:
            few = len(rows) < (self.n_signals or 1)
        return self._lazy_values(rows) if few else super()._values(rows)

    def _lazy_values(self, rows: Rows) -> Vector:
        """The values of a few rows, without making the weights."""
        return self.descents[0].lazy.values(rows)

    def _check_stable(self) -> None:
        if self.descents[0].diverged:
            raise self.divergence()

    def options(self) -> dict[str, object]:
        beta = {"beta": self._beta} if self._default_beta else {}
        return super().options() | {self.shared_option: self._alpha} | beta

    def _state(self) -> State:
        descent = self.descents[0]
        state: State = {"trace": descent.lazy[TRACE]}
        if self._default_beta:
            state["secondary_weights"] = self._finite(descent.lazy[SECONDARY])
        own = dict(zip(self._own, descent.own.tolist(), strict=False))
        return state | own | {"initial_norm": descent.settings.item(INITIAL_NORM)}

    def _restore(self, saved: Saved) -> None:
        descent = self.descents[0]
        for which, name in enumerate(VECTORS[: len(descent.lazy.vectors)]):
            signals = self.signal_shape if which == WEIGHTS else ()
            descent.lazy[which] = saved.array(name, (self.n_features, *signals))
        for index, name in enumerate(self._own):
            descent.own[index] = saved.number(name)
        descent.settings[INITIAL_NORM] = saved.number("initial_norm", least=0)


def _step_size(name: str, value: float | None) -> float | None:
    return None if value is None else positive(name, value, or_zero=True)
