"""The vectors that step rules work on, at a cost of O(active features) for each operation.

The trace is held as e = σy, and the weights and secondary weights as τu + oy, each with its own
τ, u and o. So scaling a vector, or adding the trace to it, changes one number.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from sketch_pe.agents.engine.interleaved import Aside
from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import UNCOUNTED, in_place
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows, SparseParts, SparseRows

# Rows of `vectors` and of `factors`.
TRACE, WEIGHTS, SECONDARY, BOOKS = range(4)
# A vector's factors: σ or τ, o, and for eᵀh the running yᵀy or yᵀh.
SCALE, OFFSET, OVERLAP = range(3)
# The last row: the length of `live`, or ALL after dense rows, and the size of a trace's rounding.
N_LIVE, FLOOR, ALL = 0, 1, -1
# σ stays within this factor of 1, which bounds the digits that u + oy loses. τ loses none.
SCALE_RANGE, LEAST_SCALE = 1e4, 1e-150

# Values, their columns (None in a dense row), and the first and last position.
Row = tuple[Vector, Columns | None, int, int]
# Dense rows, or the parts of sparse ones.
RowParts: TypeAlias = Matrix | SparseParts


def staggered(length: int) -> int:
    """As wide as a block's dense differences: an odd number of cache lines."""
    return ((length + 7) // 8 | 1) * 8


class Lazy(NamedTuple):
    """One of the vectors. `live` lists the entries of y that may not be zero."""

    which: int
    vectors: Matrix
    factors: Matrix
    live: Columns
    is_live: Mask


class LazyVectors:
    """The arrays behind each `Lazy`, as Python sees them."""

    def __init__(self, n_features: int, count: int) -> None:
        self.vectors = aligned_zeros(count, staggered(n_features))
        self.factors = np.array([[1.0, 0.0, 0.0]] * BOOKS + [[0.0] * 3])
        self._live, self._is_live = np.empty(n_features + 1, np.uint32), np.zeros(n_features, bool)

    def _stored(self, which: int) -> Vector:
        return self.vectors[which, : len(self._is_live)]

    def __getitem__(self, which: int) -> Vector:
        scale, offset, _ = self.factors[which].tolist()
        return np.asarray(scale * self._stored(which) + offset * self._stored(TRACE))

    def __setitem__(self, which: int, vector: Vector) -> None:
        """Set the trace before the others, which ride on it."""
        self._stored(which)[:] = vector
        self.factors[which] = 1.0, 0.0, self._stored(TRACE) @ vector
        if which == TRACE:
            self.factors[BOOKS, N_LIVE] = ALL

    def values(self, rows: Rows) -> Vector:
        offset: float = self.factors.item(WEIGHTS, OFFSET)
        return rows @ self._stored(WEIGHTS) + offset * (rows @ self._stored(TRACE))

    def _live_entries(self) -> Indices:
        n_live = int(self.factors[BOOKS, N_LIVE])
        if n_live == ALL:
            return np.flatnonzero(self._stored(TRACE))
        return self._live[:n_live].astype(np.int64)

    def settled_weights(self) -> Vector:
        """A view of the weights, which may be changed in place until the next step."""
        self._unhitch(self._live_entries())
        return self._stored(WEIGHTS)

    def _unhitch(self, live: Indices) -> None:
        """Move each oy into its u."""
        for which in range(WEIGHTS, len(self.vectors)):
            scale, offset, _ = self.factors[which].tolist()
            self.vectors[which, live] += offset / scale * self.vectors[TRACE, live]
            self.factors[which, OFFSET] = 0.0

    def parts(self, rows: Rows) -> tuple[Matrix, Matrix, Columns, Mask]:
        """The arrays, for a kernel that will learn from these rows."""
        if not isinstance(rows, SparseRows):
            self.factors[BOOKS, N_LIVE] = ALL
        elif self.factors.item(BOOKS, N_LIVE) == ALL:
            self._is_live = self._stored(TRACE) != 0
            live = np.flatnonzero(self._is_live)
            self._live[: len(live)], self.factors[BOOKS, N_LIVE] = live, len(live)
        return self.vectors, self.factors, self._live, self._is_live


def row_of(rows: RowParts, t: int) -> Row:
    """In an `in_place` function only, row t of a matrix or of the parts of sparse rows."""
    raise NotImplementedError


@overload(row_of, jit_options=UNCOUNTED)
def _row_of(rows, t):  # type: ignore[no-untyped-def]
    if isinstance(rows, types.Array):
        return lambda rows, t: (rows[t], None, 0, rows.shape[1])
    return lambda rows, t: (rows[0], rows[1], rows[2][t], rows[3][t])


@in_place
def column_of(columns: Columns | None, entry: Any) -> Any:
    return entry if columns is None else columns[entry]


@in_place
def dot(v: Lazy, x: Row) -> float:
    """vᵀx."""
    (values, columns, start, stop), (scale, offset, _) = x, v.factors[v.which]
    total = 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        j = column_of(columns, entry)
        total += values[entry] * (scale * v.vectors[v.which, j] + offset * v.vectors[TRACE, j])
    return total


@in_place
def add(v: Lazy, factor: float, x: Row) -> None:
    """v += factor·x, for weights or secondary weights."""
    values, columns, start, stop = x
    weight, overlap = factor / v.factors[v.which, SCALE], 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        j = column_of(columns, entry)
        v.vectors[v.which, j] += weight * values[entry]
        overlap += values[entry] * v.vectors[TRACE, j]
    if v.which == SECONDARY:
        v.factors[SECONDARY, OVERLAP] += factor * overlap


@in_place
def add_trace(v: Lazy, factor: float) -> None:
    """v += factor·e."""
    change = factor * v.factors[TRACE, SCALE]
    v.factors[v.which, OFFSET] += change
    v.factors[v.which, OVERLAP] += change * v.factors[TRACE, OVERLAP]


@in_place
def trace_size(e: Lazy) -> float:
    """‖e‖."""
    return float(e.factors[TRACE, SCALE] * np.sqrt(abs(e.factors[TRACE, OVERLAP])))


@in_place
def dot_trace(h: Lazy) -> float:
    """hᵀe, for the secondary weights."""
    return float(h.factors[TRACE, SCALE] * h.factors[SECONDARY, OVERLAP])


@in_place
def shrink(h: Lazy, factor: float) -> None:
    """h ← factor·h, for the secondary weights."""
    scale, offset, overlap = h.factors[SECONDARY]
    h.factors[SECONDARY, SCALE] = scale = factor * scale
    h.factors[SECONDARY, OFFSET], h.factors[SECONDARY, OVERLAP] = factor * offset, factor * overlap
    if abs(scale) < LEAST_SCALE:
        for j in range(h.vectors.shape[1]):
            h.vectors[SECONDARY, j] *= scale
        h.factors[SECONDARY, SCALE] = 1.0


@in_place
def excess(x: Row, decay: float, e: Lazy) -> None:
    """x ← max(decay·e, x) − decay·e, where the larger is the one further from zero."""
    (values, columns, start, stop), scale = x, decay * e.factors[TRACE, SCALE]
    for entry in range(np.uint64(start), np.uint64(stop)):
        kept = scale * e.vectors[TRACE, column_of(columns, entry)]
        values[entry] = values[entry] - kept if abs(values[entry]) >= abs(kept) else 0.0


@in_place
def in_range(scale: float) -> bool:
    """Whether σ may take this value."""
    return 1 / SCALE_RANGE < scale < SCALE_RANGE


@in_place
def accumulate(e: Lazy, decay: float, factor: float, x: Row) -> None:
    """e ← decay·e + factor·x."""
    (_, vectors, factors, live, is_live), (values, columns, start, stop) = e, x
    _decay(e, columns, decay)
    weight, offset = factor / factors[TRACE, SCALE], factors[WEIGHTS, OFFSET]
    (tau, p, y_h), y_y = factors[SECONDARY], factors[TRACE, OVERLAP]
    n_live, p_over_tau = int(factors[BOOKS, N_LIVE]), p / tau
    for entry in range(np.uint64(start), np.uint64(stop)):
        j, change = column_of(columns, entry), weight * values[entry]
        y = vectors[TRACE, j]
        vectors[TRACE, j] = y + change
        vectors[WEIGHTS, j] -= offset * change
        y_y += change * (2 * y + change)
        if len(vectors) > SECONDARY:
            y_h += change * (tau * vectors[SECONDARY, j] + p * y)
            vectors[SECONDARY, j] -= p_over_tau * change
        if columns is not None:
            # New tiles would keep mispredicting a branch, so this always writes, to a spare slot.
            live[np.uint64(n_live)] = j
            n_live += not is_live[j]
            is_live[j] = True
    factors[TRACE, OVERLAP], factors[SECONDARY, OVERLAP], factors[BOOKS, N_LIVE] = y_y, y_h, n_live


@in_place
def read_and_move(w: Lazy, along: float, d: Row, decay: float, factor: float, x: Row) -> float:
    """wᵀd, and then w += along·d and e ← decay·e + factor·x. No index of d may repeat."""
    return _read_and_move(w, along, d, d[1], decay, factor, x)


@in_place
def _read_and_move(
    w: Lazy, along: float, d: Row, columns: Columns | None, decay: float, factor: float, x: Row
) -> float:
    """Dense rows take one pass for all three, since each would wait on the same memory."""
    (values, _, start, stop), (_, vectors, factors, _, _), total = d, w, 0.0
    if columns is None:
        _decay(w, columns, decay)
        weight, offset, y_y = factor / factors[TRACE, SCALE], factors[WEIGHTS, OFFSET], 0.0
        for j in range(np.uint64(x[3])):
            u, y, feature, value = vectors[WEIGHTS, j], vectors[TRACE, j], x[0][j], values[j]
            total += value * (u + offset * y)
            vectors[WEIGHTS, j] = u + along * value - offset * weight * feature
            vectors[TRACE, j] = y = y + weight * feature
            y_y += y * y
        factors[TRACE, OVERLAP] = y_y
    if columns is not None:
        offset = factors[WEIGHTS, OFFSET]
        for entry in range(np.uint64(start), np.uint64(stop)):
            j, value = columns[entry], values[entry]
            total += value * (vectors[WEIGHTS, j] + offset * vectors[TRACE, j])
            vectors[WEIGHTS, j] += along * value
        accumulate(w, decay, factor, x)
    return total


@in_place
def _decay(e: Lazy, columns: Columns | None, decay: float) -> None:
    e.factors[TRACE, SCALE] *= decay
    if not in_range(e.factors[TRACE, SCALE]):
        _rescale(e, columns)


@in_place
def _rescale(e: Lazy, columns: Columns | None) -> None:
    """Make σ = 1 and each o = 0, and forget the entries of the trace that are below rounding.

    `columns` are any row's. Where it has none, the rows are dense and every entry is live.
    """
    (_, vectors, factors, live, is_live), kept = e, 0
    count = vectors.shape[1] if columns is None else int(factors[BOOKS, N_LIVE])
    scale, floor = factors[TRACE, SCALE], factors[BOOKS, FLOOR]
    offset, p_over_tau = (
        factors[WEIGHTS, OFFSET],
        factors[SECONDARY, OFFSET] / factors[SECONDARY, SCALE],
    )
    for entry in range(np.uint64(count)):
        j = entry if columns is None else live[entry]
        y = vectors[TRACE, j]
        matters = abs(scale * y) > floor
        vectors[TRACE, j] = scale * y if matters else 0.0
        vectors[WEIGHTS, j] += offset * y
        if len(vectors) > SECONDARY:
            vectors[SECONDARY, j] += p_over_tau * y
        if columns is not None:
            live[np.uint64(kept)], is_live[j] = j, matters
            kept += matters
    for which in range(WEIGHTS, len(vectors)):
        factors[which, OFFSET], factors[which, OVERLAP] = 0.0, scale * factors[which, OVERLAP]
    factors[TRACE, SCALE], factors[TRACE, OVERLAP] = 1.0, scale**2 * factors[TRACE, OVERLAP]
    factors[BOOKS, N_LIVE] = ALL if columns is None else kept


@in_place
def exchange_trace(
    e: Lazy, of_row: Columns | None, scalar: Vector, aside: Aside, old: int, new: int
) -> None:
    """Put the trace and its `scalar` aside as stream `old`'s, and take up those of `new`.

    Where either is negative, the trace is dropped, or is left clear.
    `of_row` is any row's columns, as `_rescale` takes them.
    """
    (_, vectors, factors, live, is_live), (values, columns, counts, scalars) = e, aside
    _rescale(e, of_row)
    is_dense, count = of_row is None, 0
    n_live = len(is_live) if is_dense else int(factors[BOOKS, N_LIVE])
    for entry in range(n_live):
        j = np.uint32(entry) if is_dense else live[entry]
        if old >= 0 and vectors[TRACE, j] != 0:
            values[old, count], columns[old, count] = vectors[TRACE, j], j
            count += 1
        vectors[TRACE, j], is_live[j] = 0.0, False
    if old >= 0:
        counts[old], scalars[old] = count, scalar[0] if len(scalar) else 0.0
    count, y_y, y_h = counts[new] if new >= 0 else 0, 0.0, 0.0
    for entry in range(count):
        j, y = columns[new, entry], values[new, entry]
        vectors[TRACE, j], live[entry], is_live[j] = y, j, True
        y_y += y * y
        if len(vectors) > SECONDARY:
            y_h += y * vectors[SECONDARY, j]
    factors[TRACE, OVERLAP], factors[SECONDARY, OVERLAP] = y_y, factors[SECONDARY, SCALE] * y_h
    factors[BOOKS, N_LIVE] = ALL if is_dense else count
    if len(scalar):
        scalar[0] = scalars[new] if new >= 0 else 0.0
