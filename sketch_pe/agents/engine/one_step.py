"""A whole step of ATD-L in one compiled call, on arrays that are handed over only once.

On one row, entering each kernel from Python and making its arrays would far outweigh its work.
"""

import math
import weakref
from operator import is_
from typing import Any, cast

import numpy as np

from sketch_pe.agents.engine.curvature import accelerated_step
from sketch_pe.agents.engine.gram import advance_root_into
from sketch_pe.agents.engine.lazy import WEIGHTS, Lazy, Row, dot, row_of
from sketch_pe.agents.engine.one_row import add_between_reads, row_dot, row_product
from sketch_pe.agents.engine.pacing import AVERAGE, UNPACED
from sketch_pe.agents.engine.rules import LAMBDA
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import (
    N_SCALARS,
    dense_differences,
    merge_into,
    scalars_into,
    scratch_zeros,
    sparse_differences_into,
    traces_into,
)
from sketch_pe.core.arrays import Columns, Mask, Matrix, Vector
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.numerics.jit import in_place, kernel
from sketch_pe.core.numerics.products import dot as dot_rows
from sketch_pe.core.numerics.simd import aligned_empty, aligned_zeros
from sketch_pe.core.rows import Rows, SparseParts, SparseRows
from sketch_pe.core.transitions import Chunk

# The most steps that are planned at once.
PLANNED_STEPS = 1024
# Rows of the plans: what each step counts for in M, and the average's share in its value.
WEIGHT, SHARE = range(2)
# A sparse row of more entries than this is not worth copying.
MOST_COPIED = 1024


class FusedStepper(Stepper):
    """Takes the steps on which there is nothing to decide, and leaves the rest to the learner."""

    def __init__(self, learner: Any, x: Rows, x_next: Rows) -> None:
        super().__init__(learner, x, x_next)
        self._stream, self._pace = learner._stream, learner._paces.get(0)
        self._plans = np.ones((2, PLANNED_STEPS))
        # The learner's count of steps where the plan begins and ends, and after the last of ours.
        self._start = self._stop = self._next = -1
        self._held: tuple[Any, ...] = (None,)

    def advance(self, reward: float | Vector, discount: float, first: bool) -> Any:
        learner, stream = self._learner, self._stream
        now = stream.steps
        if not (self._next == now < self._stop or self._plan()):
            return super().advance(reward, discount, first)
        value = self._call(now - self._start, reward, discount, first)
        stream.steps = self._next = now + 1
        learner._until_refresh -= 1
        if self._pace:
            self._pace.steps += 1
        if learner._forgetting:
            learner._forgetting.steps += 1
        if math.isfinite(value):
            return value
        learner._descents[0].diverged, self._stop = True, -1
        raise learner._divergence()

    def _plan(self) -> bool:
        """Prepare for the steps until something is due, and say if there are any."""
        learner, pace, forgetting = self._learner, self._pace, self._learner._forgetting
        steps = min(
            learner._until_refresh,
            pace.until_pause - 1 if pace else PLANNED_STEPS,
            forgetting.room - 1 if forgetting else PLANNED_STEPS,
            PLANNED_STEPS,
        )
        if steps <= 0 or not learner._ridge.chosen or learner._descents[0].diverged:
            return False
        now = self._stream.steps
        if now >= self._stop:
            self._start, self._stop = now, now + steps
            if forgetting:
                self._plans[WEIGHT, :steps] = forgetting.weights(steps)
            if pace:
                self._plans[SHARE, :steps] = pace.share(pace.steps + np.arange(1.0, steps + 1))
        self._bind()
        self._next = now
        return True

    def _bind(self) -> None:
        """Hand over the learner's arrays, if it has replaced any."""
        learner, pace, x = self._learner, self._pace, self._step.x
        system, descent = learner._system, learner._descents[0]
        held = (
            self._stream.memory, system.left.columns, system.trace, system.transposed,
            system.is_touched, learner._root, descent.settings, descent.own,
            *((pace.vectors, pace.sums) if pace else UNPACED), *descent.lazy.parts(x),
        )  # fmt: skip
        if all(map(is_, held, self._held)):
            return
        step = tuple(getattr(each, "parts", each) for each in self._step)
        work = system.k, self._plans, np.empty((1, N_SCALARS)), aligned_zeros(8, system.k)
        if isinstance(x, SparseRows):
            size, scratch = 2 * len(x.parts[0]) + 1, np.zeros(learner.n_features)
            room = _sparse_row(size), _sparse_row(size), np.empty((1, 2)), scratch
            self._call = bind(_sparse_step, (step, held, work, room), 0, 0.0, 0.0, False)
        else:
            d = aligned_zeros(1, learner.n_features)
            self._call = bind(_dense_step, (step, held, work, d), 0, 0.0, 0.0, False)
        self._held = held


class CopyingStepper(FusedStepper):
    """For steps that come one at a time, each in sparse rows of its own."""

    def __init__(self, learner: Any) -> None:
        x, x_next = (SparseRows(*_sparse_row(MOST_COPIED), learner.n_features) for _ in range(2))
        # The learner holds this, and a cycle would keep its matrices alive.
        super().__init__(weakref.proxy(learner), x, x_next)

    def takes(self, step: Chunk) -> bool:
        """Learn the step, unless it must be left to the learner."""
        own, scratch = cast(Any, self._step), scratch_zeros(step.x.shape[1])
        rows = cast(SparseRows, step.x).parts, cast(SparseRows, step.x_next).parts
        with self._learner._lock:
            if not (self._next == self._stream.steps < self._stop or self._plan()):
                return False
            if not _copy(*rows, scratch, own.x.parts, own.x_next.parts):
                return False
            own.rho[0] = step.rho[0]
            self.advance(step.reward.item(), step.discount.item(), step.first.item())
        return True


def one_value(learner: Any, x: SparseRows) -> float:
    """As the learner predicts, for one row."""
    descent, pace = learner._descents[0], learner._paces.get(0)
    with learner._lock:
        held = learner._system.transposed, learner._root, descent.own, *descent.lazy.parts(x)
        value: float = _sparse_value(x.parts, *held)
        if pace:
            value = pace.mixed((x @ pace.average).item(), value)
    if descent.diverged or not math.isfinite(value):
        raise learner._divergence()
    return value


def _sparse_row(size: int) -> SparseParts:
    return np.empty(size), np.empty(size, np.uint32), np.zeros(1, np.int64), np.zeros(1, np.int64)


@kernel
def _copy(
    x: SparseParts, x_next: SparseParts, scratch: Vector, own: SparseParts, own_next: SparseParts
) -> bool:
    """Say whether there was room."""
    if max(x[3][0] - x[2][0], x_next[3][0] - x_next[2][0]) > MOST_COPIED:
        return False
    merge_into(x, scratch, own)
    merge_into(x_next, scratch, own_next)
    return True


@bindable
def _sparse_step(bound: Bound, t: int, reward: float, discount: float, first: bool) -> float:
    step, held, work, (own_x, d, norms, scratch) = unbound(bound)
    x, rewards, discounts, x_next, firsts, _ = step
    rewards[0], discounts[0], firsts[0] = reward, discount, first
    sparse_differences_into(x, discounts, x_next, scratch, d, norms)
    merge_into(x, scratch, own_x)
    return _learn_and_read(own_x, d, norms, t, step, held, work)


@bindable
def _dense_step(bound: Bound, t: int, reward: float, discount: float, first: bool) -> float:
    step, held, work, d = unbound(bound)
    x, rewards, discounts, x_next, firsts, _ = step
    rewards[0], discounts[0], firsts[0] = reward, discount, first
    norms = dense_differences(x, discounts, x_next, d, 0, x.shape[1])
    return _learn_and_read(x, d, norms, t, step, held, work)


@in_place
def _learn_and_read(
    x: Any, d: Any, norms: Matrix, t: int, step: Any, held: Any, work: Any
) -> float:
    """As the learner takes a block. Returns the value of x′ after that, or NaN if it diverged."""
    (_, reward, discount, x_next, first, rho), (k, plans, scalars, rows) = step, work
    memory, sketch, trace, system, touched, root, settings, c, pace, sums = held[:10]
    lazy, reached = held[10:], row_of(x_next, 0)
    z, h, turn, product, gain = rows[0:1], rows[1:2], rows[2:3], rows[3:4], rows[4]
    scalars_into(reward, discount, first, rho, norms, memory, scalars)
    row_product(row_of(x, 0), sketch, z)
    traces_into(z, scalars, settings[LAMBDA], trace, z)
    for j in range(k):
        z[0, j] *= plans[WEIGHT, t]
    add_between_reads(system, touched, row_of(d, 0), z, h, reached, product)
    advance_root_into(root, k, z, h, scalars, gain, turn, rows[5:7], rows[7])
    if accelerated_step(x, x_next, d, scalars, settings, (c, h, z, gain, turn, pace, sums), *lazy):
        return math.nan
    value = _value(reached, product, root, c, Lazy(WEIGHTS, *lazy), z)
    if len(pace):
        value += plans[SHARE, t] * (row_dot(reached, pace[AVERAGE]) - value)
    return value


@kernel
def _sparse_value(
    x: SparseParts, system: Matrix, root: Matrix, c: Matrix,
    vectors: Matrix, factors: Matrix, live: Columns, is_live: Mask,
) -> float:  # fmt: skip
    rows, u = aligned_empty(2, len(root)), Lazy(WEIGHTS, vectors, factors, live, is_live)
    row = x[0], x[1], x[2][0], x[3][0]
    row_product(row, system, rows[:1])
    return _value(row, rows[:1], root, c, u, rows[1:])


@in_place
def _value(x: Row, product: Matrix, root: Matrix, c: Matrix, u: Lazy, spare: Matrix) -> float:
    """xᵀ(u + MᵀFc), given the product Mx."""
    row_product((product[0], None, 0, len(root)), root, spare)
    return dot(u, x) + dot_rows(spare, 0, c, 0)
