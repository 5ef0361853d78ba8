"""The base of learners that step their weights. One supplies a `step_rule`, and gets the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.lazy import (
    BOOKS,
    FLOOR,
    SECONDARY,
    TRACE,
    WEIGHTS,
    Lazy,
    LazyVectors,
    Row,
    in_place,
    row_of,
)
from sketch_pe.agents.engine.stream import (
    DISCOUNT,
    ENTERING,
    PEAK_NORM,
    PEAK_RETURN,
    REWARD,
    RHO,
    Block,
)
from sketch_pe.core.arrays import Columns, Mask, Matrix, Vector
from sketch_pe.core.checks import finite_array, positive, require_memory
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.state import Saved, State

# A TD error this many times any return seen, or any initial value, means runaway growth.
RUNAWAY = 1e5
# Trace entries this small beside the features are below rounding.
NEGLIGIBLE = 1e-17
# Entries of `Descent.settings`. A step size is a given part plus a default part over the peak ‖x‖².
LAMBDA, ALPHA, DEFAULT_ALPHA, BETA, DEFAULT_BETA, INITIAL_NORM = range(6)
VECTORS = ("trace", "weights", "secondary_weights")


class Learned(NamedTuple):
    """The weights, the trace, the secondary weights, and the numbers that the learner names."""

    w: Lazy
    e: Lazy
    h: Lazy
    own: Any


class Step(NamedTuple):
    """Step t of a block. d = x − γ′x′, `discount` is γ′, and c is the discount on entering x."""

    t: int
    x: Row
    x_next: Row
    d: Row
    reward: float
    discount: float
    c: float
    rho: float
    lambda_: float
    alpha: float
    beta: float


def step_rule(rule: Callable[[Learned, Step], float]) -> Any:
    """Compile a loop over a block around `rule`, which returns the error that it corrected."""
    # Numba caches no function that takes or encloses another. So each rule gets a copy of the
    # loop, which finds it as a global and is cached as if it stood in the rule's file.
    code = _loop.__code__.replace(co_filename=rule.__code__.co_filename)
    loop = FunctionType(code, globals() | {"_rule": in_place(rule)})
    loop.__qualname__, loop.__doc__ = f"{rule.__name__}_loop", rule.__doc__
    return in_place(loop)


_rule: Callable[[Learned, Step], float]


def _loop(
    x: Any, x_next: Any, difference: Any, scalars: Matrix, settings: Vector, own: Any,
    vectors: Matrix, factors: Matrix, live: Columns, is_live: Mask,
) -> bool:  # fmt: skip
    """Return whether the weights ran away."""
    held = (vectors, factors, live, is_live)
    learned = Learned(Lazy(WEIGHTS, *held), Lazy(TRACE, *held), Lazy(SECONDARY, *held), own)
    for t in range(len(scalars)):
        now, peak = scalars[t], scalars[t, PEAK_NORM]
        unit, size = 1 / peak if peak > 0 else 0.0, np.sqrt(peak)
        alpha = settings[ALPHA] + unit * settings[DEFAULT_ALPHA]
        factors[BOOKS, FLOOR] = NEGLIGIBLE * size
        step = Step(
            t, row_of(x, t), row_of(x_next, t), row_of(difference, t),
            now[REWARD], now[DISCOUNT], now[ENTERING], now[RHO],
            settings[LAMBDA], alpha, settings[BETA] + unit * settings[DEFAULT_BETA],
        )  # fmt: skip
        error = abs(_rule(learned, step)) * max(1.0, alpha * peak)  # noqa: F821
        if not error <= RUNAWAY * (now[PEAK_RETURN] + settings[INITIAL_NORM] * size):
            return True
    return False


@dataclass
class Descent:
    """What one step size leads to."""

    lazy: LazyVectors
    settings: Vector
    own: Vector
    diverged: bool = False


class Stepping(Learner):
    """Supplies the loop, branches for many step sizes, the check for divergence, and saving."""

    _rule: ClassVar[Any]
    _shared_option: ClassVar[str] = "alpha"
    _remedy = "Use a smaller alpha or lambda_, or leave alpha out to have it chosen."
    # α and β when none is given, to be divided by the largest max(1, ρ)‖x‖² so far.
    # Only a learner with a default β has secondary weights.
    _default_alpha: float
    _default_beta: ClassVar[float] = 0.0
    # The names of the numbers in `Learned.own`, which start at 0.
    _own: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        n_features: int,
        lambda_: float,
        initial_weights: ArrayLike | None,
        alpha: float | None,
        beta: float | None = None,
    ) -> None:
        super().__init__(n_features, lambda_)
        d = self.n_features
        require_memory(48 * d, f"{d:,} weights", "Hash into fewer features.")
        start = np.zeros(d) if initial_weights is None else initial_weights
        self._start = finite_array("initial_weights", start).copy()
        if self._start.shape != (d,):
            raise ValueError(f"initial_weights has shape {self._start.shape}, not ({d},).")
        self._alpha, self._beta = _step_size(self._shared_option, alpha), _step_size("beta", beta)
        self._branch([alpha])

    def _branch(self, values: Sequence[float | None]) -> None:
        self._descents = [self._descent(_step_size(self._shared_option, each)) for each in values]

    def _descent(self, alpha: float | None) -> Descent:
        lazy = LazyVectors(self.n_features, 3 if self._default_beta else 2)
        lazy[WEIGHTS] = self._start
        alphas = (0.0, self._default_alpha) if alpha is None else (alpha, 0.0)
        betas = (0.0, self._default_beta) if self._beta is None else (self._beta, 0.0)
        settings = np.array([self.lambda_, *alphas, *betas, np.linalg.norm(self._start)])
        return Descent(lazy, settings, np.zeros(len(self._own)))

    def _absorb(self, block: Block) -> None:
        for descent in self._descents:
            self._advance(descent, block, descent.own)

    def _advance(self, descent: Descent, block: Block, own: Any) -> None:
        if not descent.diverged:
            rows = (each.parts if isinstance(each, SparseRows) else each for each in block[:3])
            held = descent.lazy.parts(block.x)
            descent.diverged = type(self)._rule(*rows, block.scalars, descent.settings, own, *held)

    def _branch_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.array([descent.lazy[WEIGHTS] for descent in self._descents]).T
        weights[:, [descent.diverged for descent in self._descents]] = np.nan
        return weights

    def _weights(self) -> Vector:
        return self._branch_weights()[:, 0]

    def _values(self, rows: Rows) -> Vector:
        self._check_stable()
        few = isinstance(rows, SparseRows) and len(rows) <= 1 + self.n_features // 64
        return self._lazy_values(rows) if few else super()._values(rows)

    def _lazy_values(self, rows: Rows) -> Vector:
        """The values of sparse rows, at a cost that does not grow with d."""
        return self._descents[0].lazy.values(rows)

    def _check_stable(self) -> None:
        if self._descents[0].diverged:
            raise self._divergence()

    def _options(self) -> dict[str, Any]:
        beta = {"beta": self._beta} if self._default_beta else {}
        return super()._options() | {self._shared_option: self._alpha} | beta

    def _state(self) -> State:
        descent = self._descents[0]
        state: State = {"weights": self.weights, "trace": descent.lazy[TRACE]}
        if self._default_beta:
            state["secondary_weights"] = self._finite(descent.lazy[SECONDARY])
        own = dict(zip(self._own, descent.own.tolist(), strict=False))
        return state | own | {"initial_norm": descent.settings.item(INITIAL_NORM)}

    def _restore(self, saved: Saved) -> None:
        descent = self._descents[0]
        for which, name in enumerate(VECTORS[: len(descent.lazy.vectors)]):
            descent.lazy[which] = saved.array(name, (self.n_features,))
        for index, name in enumerate(self._own):
            descent.own[index] = saved.number(name)
        descent.settings[INITIAL_NORM] = saved.number("initial_norm", least=0)


def _step_size(name: str, value: float | None) -> float | None:
    return None if value is None else positive(name, value, or_zero=True)
