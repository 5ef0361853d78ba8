"""A whole step of LSTD-L, and the value of where it led, in one compiled call."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sketch_pe.agents.engine.gram import advance_root_into
from sketch_pe.agents.engine.lazy import RowParts, row_of
from sketch_pe.agents.engine.one_row import add_between_reads, row_product
from sketch_pe.agents.engine.sketching import DenseSketch
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import (
    N_SCALARS,
    advance_trace,
    dense_differences,
    empty_sparse_row,
    scalars_into,
    sparse_differences_into,
)
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.numerics.jit import in_place
from sketch_pe.core.numerics.products import add_row, dot
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows, SparseRows

if TYPE_CHECKING:
    from sketch_pe.agents.lstd_l import LeftSketchedLSTD


class SummingStepper(Stepper):
    """For a learner that has a dense sketch and a ridge, and that does not forget."""

    _learner: "LeftSketchedLSTD"

    def __init__(self, learner: "LeftSketchedLSTD", x: Rows, x_next: Rows, target: Vector):
        """`target` is the learner's own Sb."""
        super().__init__(learner, x, x_next)
        system, (_, reward, discount, _, first, rho) = learner.system, self._step
        self._rewards, self._values = reward.reshape(-1), np.zeros(reward.size)
        self._target, self._has_signals = (
            target.reshape(len(target), -1),
            bool(learner.signal_shape),
        )
        # FᵀSb with a row for each signal, and the F and the step that it is current for.
        self._turned = aligned_zeros(reward.size, system.k)
        self._root: Matrix | None = None
        self._next = -1
        sketch, memory = cast(DenseSketch, system.left).columns, learner.stream.memory
        rows: tuple[object, ...]
        if isinstance(x, SparseRows) and isinstance(x_next, SparseRows):
            d, scratch = empty_sparse_row(2 * len(x.parts[0]) + 1), np.zeros(learner.n_features)
            self._kernel, rows = _sparse_step, (x.parts, x_next.parts, d, scratch, np.empty((1, 2)))
        else:
            self._kernel, rows = _dense_step, (x, x_next, aligned_zeros(1, learner.n_features))
        self._arguments = (
            rows,
            (self._rewards, self._values),
            (np.zeros(1), discount, first, rho, memory, np.empty((1, N_SCALARS))),
            (sketch, system.trace, system.transposed, system.is_touched),
            (system.k, learner.lambda_, self._target, self._turned),
            aligned_zeros(8, system.k),
        )

    def advance(self, reward: float | Vector, discount: float, first: bool) -> float | Vector:
        now, root = self._learner.stream.steps, self._learner.root_for_step()
        if root is not self._root or now != self._next:
            np.matmul(self._target.T, root, out=self._turned)
        if root is not self._root:
            self._call = bind(self._kernel, (*self._arguments, root), 0.0, 0.0, False)
            self._root = root
        self._next = now + 1
        if self._has_signals:
            self._rewards[:], reward = reward, 0.0
        total: float = self._call(reward, discount, first)
        if not math.isfinite(total):
            raise self._learner.divergence()
        return self._values.copy() if self._has_signals else total


@bindable
def _dense_step(bound: Bound, reward: float, discount: float, first: bool) -> float:
    arguments = unbound(bound)
    (x, x_next, d), discounts = arguments[0], arguments[2][1]
    discounts[0] = discount
    norms = dense_differences(x, discounts, x_next, d, 0, x.shape[1])
    return _learn_and_read(x, x_next, d, norms, reward, first, arguments[1:])


@bindable
def _sparse_step(bound: Bound, reward: float, discount: float, first: bool) -> float:
    arguments = unbound(bound)
    (x, x_next, d, scratch, norms), discounts = arguments[0], arguments[2][1]
    discounts[0] = discount
    sparse_differences_into(x, discounts, x_next, scratch, d, norms)
    return _learn_and_read(x, x_next, d, norms, reward, first, arguments[1:])


@in_place
def _learn_and_read(
    x: RowParts, x_next: RowParts, d: RowParts, norms: Matrix, reward: float, first: bool, held: Any
) -> float:
    """Leaves each signal's x′ᵀMᵀFFᵀSb in `values`, and returns their sum."""
    (rewards, values), numbers, (sketch, trace, system, touched), sums, rows, root = held
    k, lambda_, target, turned = sums
    sizes, discounts, firsts, rho, memory, scalars = numbers
    sizes[0], firsts[0] = reward, first
    if len(rewards) == 1:
        rewards[0] = reward
    scalars_into(sizes, discounts, firsts, rho, norms, memory, scalars)
    z, h, turn, product, gain = rows[0:1], rows[1:2], rows[2:3], rows[3:4], rows[4]
    row_product(row_of(x, 0), sketch, z)
    advance_trace(z, 0, scalars, lambda_, trace, 0, z)
    for j in range(k):
        for signal in range(len(rewards)):
            target[j, signal] += z[0, j] * rewards[signal]
    add_between_reads(system, touched, row_of(d, 0), z, h, row_of(x_next, 0), product)
    advance_root_into(root, k, z, h, scalars, gain, turn, rows[5:7], rows[7])
    row_product((product[0], None, 0, k), root, turn)
    # F has gained change·pᵀ, and z now holds p = Fᵀz, so FᵀSb moves along p alone.
    for signal in range(len(values)):
        values[signal] = rewards[signal]
    for j in range(k):
        for signal in range(len(values)):
            values[signal] += rows[7, j] * target[j, signal]
    for signal in range(len(values)):
        add_row(turned, signal, values[signal], z, 0)
        values[signal] = dot(turned, signal, turn, 0)
    return float(values.sum())
