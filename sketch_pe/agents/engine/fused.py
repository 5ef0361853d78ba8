"""ATD-L a step at a time: which steps `one_step` may take, and the arrays that it is bound to."""

import math
import weakref
from operator import is_
from typing import TYPE_CHECKING, cast

import numpy as np

from sketch_pe.agents.engine.one_step import (
    SHARE,
    WEIGHT,
    WORK_ROWS,
    copy_rows,
    dense_step,
    sparse_step,
    sparse_value,
)
from sketch_pe.agents.engine.signals import LazySignals
from sketch_pe.agents.engine.sketching import DenseSketch
from sketch_pe.agents.engine.step_schedule import UNSCHEDULED
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import N_SCALARS, empty_sparse_row, scratch_zeros
from sketch_pe.core.arrays import Vector
from sketch_pe.core.numerics.binding import bind
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.transitions import Chunk

if TYPE_CHECKING:
    from sketch_pe.agents.atd_l import LeftSketchedATD

# The most steps that are planned at once.
PLANNED_STEPS = 1024
# A sparse row of more entries than this is not worth copying.
MOST_COPIED = 1024
# Of what each call is given: its place in the plan, the reward, the discount, and `first`.
EXAMPLES = 0, 0.0, 0.0, False


class FusedStepper(Stepper):
    """Takes the steps on which there is nothing to decide, and leaves the rest to the learner."""

    _learner: "LeftSketchedATD"

    def __init__(self, learner: "LeftSketchedATD", x: Rows, x_next: Rows) -> None:
        super().__init__(learner, x, x_next)
        self._stream, self._schedule = learner.stream, learner.schedules.get(0)
        self._plans = np.ones((2, PLANNED_STEPS))
        # The learner's count of steps where the plan begins and ends, and after the last of ours.
        self._start = self._stop = self._next = -1
        self._held: tuple[object, ...] = (None,)

    def advance(self, reward: float | Vector, discount: float, first: bool) -> float | Vector:
        learner, stream = self._learner, self._stream
        now = stream.steps
        if not (self._next == now < self._stop or self._plan()):
            return super().advance(reward, discount, first)
        value = self._call(now - self._start, reward, discount, first)
        stream.steps = self._next = now + 1
        learner.until_refresh -= 1
        if self._schedule:
            self._schedule.steps += 1
        if learner.forgetting:
            learner.forgetting.steps += 1
        if math.isfinite(value):
            return value
        learner.descents[0].diverged, self._stop = True, -1
        raise learner.divergence()

    def _plan(self) -> bool:
        """Prepare for the steps until something is due, and say if there are any."""
        learner, schedule, forgetting = self._learner, self._schedule, self._learner.forgetting
        steps = min(
            learner.until_refresh,
            schedule.until_pause - 1 if schedule else PLANNED_STEPS,
            forgetting.room - 1 if forgetting else PLANNED_STEPS,
            PLANNED_STEPS,
        )
        if steps <= 0 or not learner.ridge.chosen or learner.descents[0].diverged:
            return False
        now = self._stream.steps
        if now >= self._stop:
            self._start, self._stop = now, now + steps
            if forgetting:
                self._plans[WEIGHT, :steps] = forgetting.weights(steps)
            if schedule:
                self._plans[SHARE, :steps] = schedule.share(
                    schedule.steps + np.arange(1.0, steps + 1)
                )
        self._bind()
        self._next = now
        return True

    def _bind(self) -> None:
        """Hand over the learner's arrays, if it has replaced any."""
        learner, schedule, x = self._learner, self._schedule, self._step.x
        system, descent = learner.system, learner.descents[0]
        sketch = cast(DenseSketch, system.left).columns
        scheduled = (schedule.vectors, schedule.sums) if schedule else UNSCHEDULED
        held = (
            self._stream.memory, sketch, system.trace, system.transposed, system.is_touched,
            learner.root, descent.settings, descent.own, *scheduled, *descent.lazy.parts(x),
        )  # fmt: skip
        if all(map(is_, held, self._held)):
            return
        _, _, discount, x_next, first, rho = self._step
        work = system.k, self._plans, np.empty((1, N_SCALARS)), aligned_zeros(WORK_ROWS, system.k)
        learning = (np.zeros(1), discount, first, rho), held, work, self._signals()
        if isinstance(x, SparseRows) and isinstance(x_next, SparseRows):
            size, scratch = 2 * len(x.parts[0]) + 1, np.zeros(learner.n_features)
            room = empty_sparse_row(size), empty_sparse_row(size), np.empty((1, 2)), scratch
            self._call = bind(sparse_step, (x.parts, x_next.parts, room, learning), *EXAMPLES)
        else:
            d = aligned_zeros(1, learner.n_features)
            self._call = bind(dense_step, (x, x_next, d, learning), *EXAMPLES)
        self._held = held

    def _signals(self) -> tuple[object, ...] | None:
        return None


class SignalsStepper(FusedStepper):
    """The same for several signals, which come and go in arrays."""

    def __init__(self, learner: "LeftSketchedATD", x: Rows, x_next: Rows) -> None:
        super().__init__(learner, x, x_next)
        self._lazy = cast(LazySignals, learner.descents[0].lazy)
        self._values = aligned_zeros(2, self._lazy.width)

    def advance(self, reward: float | Vector, discount: float, first: bool) -> float | Vector:
        if not (self._next == self._stream.steps < self._stop or self._plan()):
            return Stepper.advance(self, reward, discount, first)
        self._step.reward[0] = reward
        super().advance(0.0, discount, first)
        return self._values[0, : self._learner.n_signals].copy()

    def _signals(self) -> tuple[object, ...]:
        schedule, lazy = self._schedule, self._lazy
        scheduled = (schedule.target, schedule.average) if schedule else UNSCHEDULED[::-1]
        return (lazy.columns, lazy.work, self._step.reward), *scheduled, self._values


class CopyingStepper(FusedStepper):
    """For steps that come one at a time, each in sparse rows of its own."""

    def __init__(self, learner: "LeftSketchedATD") -> None:
        x, x_next = (
            SparseRows(*empty_sparse_row(MOST_COPIED), learner.n_features) for _ in range(2)
        )
        self._copies = x.parts, x_next.parts
        # The learner holds this, and a cycle would keep its matrices alive.
        super().__init__(weakref.proxy(learner), x, x_next)

    def takes(self, step: Chunk) -> bool:
        """Learn the step, unless it must be left to the learner."""
        own, scratch = self._step, scratch_zeros(step.x.shape[1])
        rows = cast(SparseRows, step.x).parts, cast(SparseRows, step.x_next).parts
        with self._learner.lock:
            if not (self._next == self._stream.steps < self._stop or self._plan()):
                return False
            if not copy_rows(*rows, scratch, *self._copies):
                return False
            own.rho[0] = step.rho[0]
            self.advance(step.reward.item(), step.discount.item(), step.first.item())
        return True


def one_value(learner: "LeftSketchedATD", x: SparseRows) -> float:
    """As the learner predicts, for one row."""
    descent, schedule = learner.descents[0], learner.schedules.get(0)
    with learner.lock:
        held = learner.system.transposed, learner.root, descent.own
        value: float = sparse_value(x.parts, *held, descent.lazy.vectors, descent.lazy.factors)
        if schedule:
            value = schedule.mixed((x @ schedule.average).item(), value)
    if descent.diverged or not math.isfinite(value):
        raise learner.divergence()
    return value
