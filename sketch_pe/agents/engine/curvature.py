"""The bases of ATD, whose step is w += δ(curvature step + ηe).

The weights are held as w = u + Bᵀc. The learner owns the k×d basis B, and says for each step how
c moves. So on sparse rows a step costs O(active features + k), whatever d is.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.curvature_signals import accelerated_signals_step
from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import (
    WEIGHTS,
    add_trace,
    read_and_move,
    staggered,
)
from sketch_pe.agents.engine.rules import (
    DEFAULT_ALPHA,
    INITIAL_NORM,
    Descent,
    Learned,
    Transition,
    step_rule,
)
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.step_schedule import (
    FIRST_STEP,
    TRACE_SUM,
    UNSCHEDULED,
    SignalsSchedule,
    StepSchedule,
    damping,
    scheduled,
)
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.products import add_row
from sketch_pe.core.numerics.products import dot as dot_rows
from sketch_pe.core.numerics.simd import aligned_zeros, padded
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.state import Saved, State

# The inverse is rebuilt from the sums no more often than this, and no more often than once in so
# many steps for each column in use, so that rebuilding takes a few percent of the time.
REFRESH_STEPS, REFRESH_STEPS_A_COLUMN = 2**14, 16
# Long blocks spare calls and passes over S and M, until their rows outgrow the last cache.
DENSE_BLOCK_BYTES = 12 * 2**20


class Curvature(NamedTuple):
    """How c moves on each step of a block: c += gain·δ·direction, where dᵀBᵀc = probe·c.

    A basis that itself learns gives `turn`: with κ = direction·c, c += κ·turn and u −= κd.
    """

    probe: Matrix
    direction: Matrix
    gain: Vector
    turn: Matrix = np.zeros((0, 0))


@step_rule
def accelerated_step(learned: Learned, step: Transition) -> float:
    """Pan, White and White (2017), with the curvature's part of the step taken in c."""
    u, e, _, (c, probe, direction, gain, turn, schedule, sums) = learned
    kappa = dot_rows(direction, step.t, c, 0) if len(turn) else 0.0
    x = scheduled(step, schedule, sums) if len(schedule) else step.x
    in_u = read_and_move(u, -kappa, step.d, step.rho * step.c * step.lambda_, step.rho, x)
    delta = step.reward - in_u - dot_rows(probe, step.t, c, 0)
    if len(turn):
        add_row(c, 0, kappa, turn, step.t)
    add_row(c, 0, delta * gain[step.t], direction, step.t)
    add_trace(u, step.alpha * delta / (damping(step, e) if len(schedule) else 1.0))
    return delta


class Accelerated(Stepping):
    """A subclass sets the curvature's rank `_k` and the basis's `_rank` before it calls this."""

    shared_option: ClassVar[str] = "eta"
    _remedy = "Use a smaller eta or lambda_, or leave eta and xi out to have them chosen."
    _default_alpha = FIRST_STEP
    _k: int
    _rank: int

    def branch(self, values: Sequence[float | None]) -> None:
        super().branch(values)
        self.schedules: dict[int, StepSchedule] = {}
        half_life = self.half_life or math.inf
        d, rank, signals = self.n_features, padded(self._rank), self.signal_shape
        for index, descent in enumerate(self.descents):
            descent.own = (
                aligned_zeros(rank, staggered(*signals)) if signals else np.zeros((1, rank))
            )
            if values[index] is None:
                kind = SignalsSchedule if signals else StepSchedule
                self.schedules[index] = kind(d, staggered(d), half_life, *signals)

    def _numbers_a_signal(self) -> int:
        return 6 * self.n_features + 2 * self._rank

    def absorb(self, block: Block) -> None:
        schedules = self.schedules.values()
        for piece in block.split(
            lambda: min((each.until_pause for each in schedules), default=2**62)
        ):
            super().absorb(piece)
            for index, schedule in self.schedules.items():
                schedule.steps += len(piece.scalars)
                if schedule.until_pause == 0:
                    self._pause(self.descents[index], schedule)

    def _pause(self, descent: Descent, schedule: StepSchedule) -> None:
        self._fold()
        with np.errstate(over="ignore", invalid="ignore"):
            schedule.pause(descent.lazy.settled_weights(), descent.settings[INITIAL_NORM] > 0)

    def _descend(self, block: Block, curvature: Curvature) -> None:
        for index, descent in enumerate(self.descents):
            schedule = self.schedules.get(index)
            own = (
                descent.own,
                *curvature,
                *((schedule.vectors, schedule.sums) if schedule else UNSCHEDULED),
            )
            steps = block.with_own_x() if schedule and isinstance(block.x, SparseRows) else block
            carried = own[-1][TRACE_SUM : TRACE_SUM + 1]
            if self.signal_shape:
                target = schedule.target if schedule else np.zeros(0)
                descent.advance(accelerated_signals_step, steps, (*own, target), carried)
            else:
                descent.advance(accelerated_step, steps, own, carried)

    def _coefficients(self, descent: Descent) -> Vector:
        """c, with a column for each signal if there are several."""
        return descent.own[:, : self.n_signals] if self.signal_shape else descent.own[0]

    @abstractmethod
    def _expand(self, coefficients: Matrix) -> Matrix:
        """Bᵀc for each column c."""

    @abstractmethod
    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        """xᵀBᵀc for each row x. On sparse rows the cost does not grow with d."""

    def _fold(self) -> None:
        """Move Bᵀc into u, which frees the subclass to change B."""
        with np.errstate(over="ignore", invalid="ignore"):
            in_basis = self._in_basis()
            for index, descent in enumerate(self.descents):
                weights = descent.lazy.settled_weights()
                weights += in_basis[:, self._columns(index)]
                descent.own[:] = 0

    def _in_basis(self) -> Matrix:
        return self._expand(np.column_stack([*map(self._coefficients, self.descents)]))

    def _latest_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            return super().branch_weights() + self._in_basis()

    def branch_weights(self) -> Matrix:
        weights = self._latest_weights()
        for index, schedule in self.schedules.items():
            columns = self._columns(index)
            weights[:, columns] = schedule.mixed(schedule.average, weights[:, columns])
        return weights

    def _lazy_values(self, rows: Rows) -> Vector:
        in_basis = self._basis_values(rows, self._coefficients(self.descents[0]))
        values = super()._lazy_values(rows) + in_basis
        schedule = self.schedules.get(0)
        return schedule.mixed(rows @ schedule.average, values) if schedule else values

    def _state(self) -> State:
        if schedule := self.schedules.get(0):
            latest = self._finite(self._latest_weights()[:, self._columns(0)])
            return super()._state() | {"pace": schedule.export() | {"latest_weights": latest}}
        return super()._state()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        descent, active = self.descents[0], self.stream.first_active
        if self.schedules and saved.has("pace"):
            self.schedules[0].restore(saved.part("pace"))
            shape = (self.n_features, *self.signal_shape)
            descent.lazy[WEIGHTS] = saved.part("pace").array("latest_weights", shape)
        elif self.schedules and active:
            # A version-1 file goes on with the constant η that it was learning with.
            regions = self.n_features / active / (2 * self._k)
            descent.settings[DEFAULT_ALPHA], self.schedules = (
                np.clip(regions**2 / 4, 0.01, 0.25),
                {},
            )


class SketchedATD(Accelerated):
    """ATD whose curvature is the inverse of a sketched system."""

    def __init__(
        self,
        system: System,
        ridge: Ridge,
        lambda_: float,
        start: ArrayLike | None,
        eta: float | None,
        trace: str,
    ) -> None:
        self.system, self.ridge, self._k, self._rank = system, ridge, system.k, system.k
        self.forgetting = system.forgetting
        super().__init__(system.left.n_features, lambda_, start, eta, trace=trace)
        self._invert()
        self.until_refresh = REFRESH_STEPS

    @abstractmethod
    def _invert(self) -> None:
        """Compute the inverse afresh from the sums."""

    @abstractmethod
    def _curvature(self, block: Block) -> Curvature:
        """Add the block to the sums and to the inverse."""

    def block_size(self, rows: Rows) -> int:
        if isinstance(rows, SparseRows):
            return super().block_size(rows)
        fitting = DENSE_BLOCK_BYTES // (self._dense_block * rows.itemsize * self.n_features)
        return self._dense_block * min(max(fitting, 1), 8)

    def _apply(self, block: Block) -> None:
        if self.ridge.settle(block):
            self._invert()
        if self.until_refresh <= 0:
            self._fold()
            self._refresh()
        self.until_refresh -= len(block.scalars)
        self._descend(block, self._curvature(block))

    def _refresh(self) -> None:
        self._invert()
        columns = len(self.system.touched())
        self.until_refresh = max(REFRESH_STEPS, REFRESH_STEPS_A_COLUMN * columns)

    def _fade(self, factor: float) -> None:
        self._fold()
        self.system.fade(factor)
        self._refresh()

    def options(self) -> dict[str, object]:
        return super().options() | {"xi": self.ridge.given}

    def _sketches(self) -> dict[str, Sketch]:
        return {"sketch": self.system.left}

    def _state(self) -> State:
        return super()._state() | self.system.export() | self.ridge.export()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.system.restore(saved)
        self.ridge.restore(saved)
        self._invert()
