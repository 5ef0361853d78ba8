"""Products of one row, dense or sparse, with a tall and narrow matrix.

With no block of steps to share the matrix, the cost is that of fetching it. So these read it once
and in order, four of its rows at a time.
"""

import numpy as np

from sketch_pe.agents.engine.lazy import Row, column_of
from sketch_pe.core.arrays import Columns, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import in_place
from sketch_pe.core.numerics.simd import LANES, Registers, fma, load, store, zeros

Places = tuple[int, int, int, int]
Factors = tuple[float, float, float, float]
Tile = tuple[Registers, Registers, Registers, Registers]


@in_place
def row_dot(x: Row, vector: Vector) -> float:
    """xᵀ·vector."""
    (values, columns, start, stop), total = x, 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        total += values[entry] * vector[column_of(columns, entry)]
    return total


@in_place
def row_product(x: Row, matrix: Matrix, out: Matrix) -> None:
    """out ← xᵀ·matrix."""
    _clear(out)
    for entry in range(x[2], x[3], 4):
        places, factors = _four_entries(x, entry)
        for at in range(0, out.shape[1], LANES):
            _add_to(out, at, factors, _four_rows(matrix, places, at))


@in_place
def add_between_reads(
    matrix: Matrix, touched: Mask, d: Row, z: Matrix, before: Matrix, x: Row, after: Matrix
) -> None:
    """before ← dᵀ·matrix, then matrix += d·z, then after ← xᵀ·matrix. No index of d may repeat."""
    # A dense d is padded further than the matrix is.
    d = d[0], d[1], d[2], min(d[3], d[2] + len(matrix))
    _add_between_reads(matrix, touched, d, z, before, x, x[1], after)


@in_place
def _add_between_reads(
    matrix: Matrix, touched: Mask, d: Row, z: Matrix, before: Matrix,
    x: Row, columns: Columns | None, after: Matrix,
) -> None:  # fmt: skip
    """Dense rows, which have no `columns`, both meet the whole matrix, so they share the pass."""
    _clear(before)
    _clear(after)
    for entry in range(d[2], d[3], 4):
        places, changes = _four_entries(d, entry)
        factors = _four_entries(x, entry)[1] if columns is None else changes
        for place in places:
            touched[place] = True
        for at in range(0, z.shape[1], LANES):
            old, right = _four_rows(matrix, places, at), load(z, 0, at, 1)
            new = (
                fma(changes[0], right, old[0]), fma(changes[1], right, old[1]),
                fma(changes[2], right, old[2]), fma(changes[3], right, old[3]),
            )  # fmt: skip
            _add_to(before, at, changes, old)
            if columns is None:
                _add_to(after, at, factors, new)
            # Backwards, so that the row which stands in past the end is left with its own change.
            store(matrix, places[3], at, new[3])
            store(matrix, places[2], at, new[2])
            store(matrix, places[1], at, new[1])
            store(matrix, places[0], at, new[0])
    if columns is not None:
        row_product(x, matrix, after)


@in_place
def _entry(x: Row, entry: int) -> tuple[int, float]:
    """A column and its value. Past the end, the last column stands in, with a zero."""
    values, columns, _, stop = x
    last = np.uint64(min(entry, stop - 1))
    return column_of(columns, last), values[last] if entry < stop else 0.0


@in_place
def _four_entries(x: Row, entry: int) -> tuple[Places, Factors]:
    (i, a), (j, b) = _entry(x, entry), _entry(x, entry + 1)
    (m, c), (n, d) = _entry(x, entry + 2), _entry(x, entry + 3)
    return (i, j, m, n), (a, b, c, d)


@in_place
def _four_rows(matrix: Matrix, places: Places, at: int) -> Tile:
    i, j, m, n = places
    return (
        load(matrix, i, at, 1), load(matrix, j, at, 1),
        load(matrix, m, at, 1), load(matrix, n, at, 1),
    )  # fmt: skip


@in_place
def _add_to(out: Matrix, at: int, factors: Factors, rows: Tile) -> None:
    (a, b, c, d), (p, q, r, s) = factors, rows
    store(out, 0, at, fma(d, s, fma(c, r, fma(b, q, fma(a, p, load(out, 0, at, 1))))))


@in_place
def _clear(out: Matrix) -> None:
    for at in range(0, out.shape[1], LANES):
        store(out, 0, at, zeros(1))
