"""A whole step of ATD-L, and the value of where it led, in one compiled call that makes no array.

On one row, entering each kernel from Python and making its arrays would far outweigh its work.
"""

import math
from typing import Any

from sketch_pe.agents.engine.curvature import accelerated_step
from sketch_pe.agents.engine.curvature_signals import accelerated_signals_step
from sketch_pe.agents.engine.gram import advance_root_into
from sketch_pe.agents.engine.lazy import OFFSET, TRACE, WEIGHTS, Row, RowParts, column_of, row_of
from sketch_pe.agents.engine.one_row import add_between_reads, row_dot, row_product
from sketch_pe.agents.engine.rules import LAMBDA
from sketch_pe.agents.engine.signals import OFFSETS, SignalWeights
from sketch_pe.agents.engine.step_schedule import AVERAGE
from sketch_pe.agents.engine.stream import (
    advance_trace,
    dense_differences,
    merge_into,
    scalars_into,
    sparse_differences_into,
)
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.binding import Bound, bindable, unbound
from sketch_pe.core.numerics.jit import in_place, kernel
from sketch_pe.core.numerics.products import add_row, dot
from sketch_pe.core.numerics.simd import aligned_empty
from sketch_pe.core.rows import SparseParts

# Rows of the plans: what each step counts for in M, and the average's share in its value.
WEIGHT, SHARE = range(2)
# A step works in this many rows of k numbers.
WORK_ROWS = 8


@bindable
def sparse_step(bound: Bound, t: int, reward: float, discount: float, first: bool) -> float:
    """Take step t of the plans. Returns the value of x′ after that, or NaN if it diverged."""
    x, x_next, (own_x, d, norms, scratch), learning = unbound(bound)
    rewards, discounts, firsts, _ = learning[0]
    rewards[0], discounts[0], firsts[0] = reward, discount, first
    sparse_differences_into(x, discounts, x_next, scratch, d, norms)
    merge_into(x, scratch, own_x)
    return _learn_and_read(own_x, x_next, d, norms, t, *learning)


@bindable
def dense_step(bound: Bound, t: int, reward: float, discount: float, first: bool) -> float:
    x, x_next, d, learning = unbound(bound)
    rewards, discounts, firsts, _ = learning[0]
    rewards[0], discounts[0], firsts[0] = reward, discount, first
    norms = dense_differences(x, discounts, x_next, d, 0, x.shape[1])
    return _learn_and_read(x, x_next, d, norms, t, *learning)


@in_place
def _learn_and_read(
    x: RowParts, x_next: RowParts, d: RowParts, norms: Matrix, t: int,
    numbers: Any, held: Any, work: Any, signals: Any,
) -> float:  # fmt: skip
    """As the learner takes a block. With `signals`, it leaves their values there and sums them."""
    (reward, discount, first, rho), (k, plans, scalars, rows) = numbers, work
    memory, sketch, trace, system, touched, root, settings, c, schedule, sums = held[:10]
    lazy, reached = held[10:], row_of(x_next, 0)
    z, h, turn, product, gain = rows[0:1], rows[1:2], rows[2:3], rows[3:4], rows[4]
    if signals is not None:
        # Runaway weights are judged against the signals' total size.
        u, targets, averages, values = (
            SignalWeights(*signals[0]),
            signals[1],
            signals[2],
            signals[3],
        )
        for each in u.rewards[0]:
            reward[0] += abs(each)
    scalars_into(reward, discount, first, rho, norms, memory, scalars)
    row_product(row_of(x, 0), sketch, z)
    advance_trace(z, 0, scalars, settings[LAMBDA], trace, 0, z)
    for j in range(k):
        z[0, j] *= plans[WEIGHT, t]
    add_between_reads(system, touched, row_of(d, 0), z, h, reached, product)
    advance_root_into(root, k, z, h, scalars, gain, turn, rows[5:7], rows[7])
    curvature, basis, share = (c, h, z, gain, turn, schedule, sums), rows[5:6], plans[SHARE, t]
    row_product((product[0], None, 0, k), root, basis)
    if signals is None:
        if accelerated_step(x, x_next, d, scalars, settings, curvature, None, None, *lazy):
            return math.nan
        value = _value(reached, basis, c, lazy[0], lazy[1])
        return (
            value + share * (row_dot(reached, schedule[AVERAGE]) - value)
            if len(schedule)
            else value
        )
    own = u, (*curvature, targets)
    if accelerated_signals_step(x, x_next, d, scalars, settings, own, None, None, *lazy):
        return math.nan
    return _signal_values(reached, basis[0, :k], c, u, lazy[0][TRACE], averages, share, values)


@in_place
def _value(x: Row, basis: Matrix, c: Matrix, vectors: Matrix, factors: Matrix) -> float:
    """xᵀ(u + oy + MᵀFc), where `basis` is FᵀMx."""
    riding = factors[WEIGHTS, OFFSET] * row_dot(x, vectors[TRACE])
    return float(row_dot(x, vectors[WEIGHTS]) + riding + dot(basis, 0, c, 0))


@in_place
def _signal_values(
    x: Row, basis: Vector, c: Matrix, u: SignalWeights, y: Vector,
    averages: Matrix, share: float, values: Matrix,
) -> float:  # fmt: skip
    """The same for each signal, mixed with any `averages`, in the first of two rows of `values`."""
    row_product(x, u.stored, values[:1])
    row_product((basis, None, 0, len(basis)), c, values[1:])
    add_row(values, 0, 1.0, values, 1)
    add_row(values, 0, row_dot(x, y), u.work, OFFSETS)
    if len(averages):
        mixed = values[0]
        for signal in range(len(mixed)):
            mixed[signal] *= 1 - share
        for entry in range(x[2], x[3]):
            average, weight = averages[column_of(x[1], entry)], share * x[0][entry]
            for signal in range(len(average)):
                mixed[signal] += weight * average[signal]
    return float(values[0].sum())


@kernel
def sparse_value(
    x: SparseParts, system: Matrix, root: Matrix, c: Matrix, vectors: Matrix, factors: Matrix
) -> float:
    """The value of one row under the latest weights."""
    row, rows = (x[0], x[1], x[2][0], x[3][0]), aligned_empty(2, len(root), root.dtype)
    row_product(row, system, rows[:1])
    row_product((rows[0], None, 0, len(root)), root, rows[1:])
    return _value(row, rows[1:], c, vectors, factors)


@kernel
def copy_rows(
    x: SparseParts, x_next: SparseParts, scratch: Vector, own: SparseParts, own_next: SparseParts
) -> bool:
    """Say whether there was room."""
    if x[3][0] - x[2][0] > len(own[0]) or x_next[3][0] - x_next[2][0] > len(own_next[0]):
        return False
    merge_into(x, scratch, own)
    merge_into(x_next, scratch, own_next)
    return True
