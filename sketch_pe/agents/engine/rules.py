"""What a step rule sees, and the compiled loop that applies one to a block of steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sketch_pe.agents.engine.interleaved import Aside
from sketch_pe.agents.engine.lazy import (
    BOOKS,
    FLOOR,
    SECONDARY,
    TRACE,
    WEIGHTS,
    Lazy,
    LazyVectors,
    Row,
    RowParts,
    exchange_trace,
    row_of,
)
from sketch_pe.agents.engine.signals import LazySignals, SignalWeights, unhitch
from sketch_pe.agents.engine.stream import (
    DISCOUNT,
    ENTERING,
    PEAK_NORM,
    PEAK_RETURN,
    REWARD,
    RHO,
    Block,
)
from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import UNCOUNTED, in_place, specialised
from sketch_pe.core.rows import SparseRows

# A TD error this many times any return seen, or any initial value, means runaway growth.
RUNAWAY = 1e5
# Trace entries this small beside the features are below rounding.
NEGLIGIBLE = 1e-17
# Entries of `Descent.settings`. A step size is a given part plus a default part over the peak ‖x‖².
N_SETTINGS = 6
LAMBDA, ALPHA, DEFAULT_ALPHA, BETA, DEFAULT_BETA, INITIAL_NORM = range(N_SETTINGS)

# A step rule inside its compiled loop.
BlockRule: TypeAlias = Callable[..., bool]


class Learned(NamedTuple):
    """The weights, the trace, the secondary weights, and the numbers that the learner names."""

    w: Lazy
    e: Lazy
    h: Lazy
    own: Any


class Transition(NamedTuple):
    """Step t of a block. d = x − γ′x′, `discount` is γ′, and c is the discount on entering x.

    `size` is the largest ‖x‖ so far. A step size that was not given is divided by its square.
    """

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
    size: float
    given_alpha: bool
    given_beta: bool


def step_rule(rule: Callable[[Learned, Transition], float]) -> BlockRule:
    """Compile a loop over a block around `rule`, which returns the error that it corrected."""
    return specialised(_loop, {"_rule": in_place(rule)}, **UNCOUNTED)


_rule: Callable[[Learned, Transition], float]


def _loop(
    x: RowParts, x_next: RowParts, difference: RowParts, scalars: Matrix, settings: Vector,
    own: object, turns: tuple[Indices, Aside, Vector] | None, signals: SignalWeights | None,
    vectors: Matrix, factors: Matrix, live: Columns, is_live: Mask,
) -> bool:  # fmt: skip
    """Return whether the weights ran away.

    `turns` has each step's stream, the streams' traces, and the number that goes with the trace.
    """
    held = (vectors, factors, live, is_live)
    learned = Learned(Lazy(WEIGHTS, *held), Lazy(TRACE, *held), Lazy(SECONDARY, *held), own)
    stream = -1
    for t in range(len(scalars)):
        if turns is not None and turns[0][t] != stream:
            _pass_trace(learned.e, row_of(x, t)[1], signals, turns, stream, turns[0][t])
            stream = turns[0][t]
        now, peak = scalars[t], scalars[t, PEAK_NORM]
        unit, size = 1 / peak if peak > 0 else 0.0, np.sqrt(peak)
        alpha = settings[ALPHA] + unit * settings[DEFAULT_ALPHA]
        factors[BOOKS, FLOOR] = NEGLIGIBLE * size
        step = Transition(
            t, row_of(x, t), row_of(x_next, t), row_of(difference, t),
            now[REWARD], now[DISCOUNT], now[ENTERING], now[RHO],
            settings[LAMBDA], alpha, settings[BETA] + unit * settings[DEFAULT_BETA],
            size, settings[DEFAULT_ALPHA] == 0, settings[DEFAULT_BETA] == 0,
        )  # fmt: skip
        error = abs(_rule(learned, step)) * max(1.0, alpha * peak)  # noqa: F821
        if not error <= RUNAWAY * (now[PEAK_RETURN] + settings[INITIAL_NORM] * size):
            return True
    if turns is not None:
        _pass_trace(learned.e, row_of(x, 0)[1], signals, turns, stream, -1)
    return False


@in_place
def _pass_trace(
    e: Lazy, columns: Columns | None, signals: SignalWeights | None,
    turns: tuple[Indices, Aside, Vector], old: int, new: int,
) -> None:  # fmt: skip
    if signals is not None:
        unhitch(signals, e)
    exchange_trace(e, columns, turns[2], turns[1], old, new)


@dataclass
class Descent:
    """What one step size leads to."""

    lazy: LazyVectors
    settings: Vector
    own: Vector
    # Under which each stream's trace is held.
    name: str = "trace"
    diverged: bool = False

    def advance(
        self, rule: BlockRule, block: Block, own: object = None, carried: Vector | None = None
    ) -> None:
        """`carried` is a view of the number, if any, that goes with the trace."""
        if self.diverged:
            return
        rows = (each.parts if isinstance(each, SparseRows) else each for each in block[:3])
        own, lazy, turns, signals = self.own if own is None else own, self.lazy, None, None
        if isinstance(lazy, LazySignals):
            signals = SignalWeights(lazy.columns, lazy.work, block.rewards)
            own = signals, own
        if block.turns:
            streams, held = block.turns
            aside = held.aside(self.name, streams, block.x)
            turns = streams, aside, self.own if carried is None else carried
        steps = *rows, block.scalars, self.settings, own, turns, turns and signals
        self.diverged = rule(*steps, *lazy.parts(block.x))
