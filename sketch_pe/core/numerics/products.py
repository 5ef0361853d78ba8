"""Products of feature rows with tall, narrow matrices: a row for each feature, about k columns.

At these shapes BLAS spends a third of its time repacking the tall matrix. Every matrix that is
loaded here has padded rows.
"""

import numpy as np
from scipy.linalg.blas import dgemm

from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix
from sketch_pe.core.numerics.dense import add_product, exchange, exchange_rounded, product
from sketch_pe.core.numerics.jit import Constant, in_place, kernel
from sketch_pe.core.numerics.simd import (
    LANES,
    LINE,
    aligned_empty,
    fma,
    load,
    pad,
    prefetch,
    staggered_empty,
    store,
    total,
    zeros,
)
from sketch_pe.core.numerics.threads import in_shares, summed
from sketch_pe.core.rows import Rows, SparseParts, SparseRows

# From this many columns on, the matrix is not narrow and BLAS is faster.
WIDE = 256
# Sparse entries between fetching a row and using it.
AHEAD = 16

# Vectors of a row that a tile keeps in registers, of which AVX-512 has twice as many.
# What is left of the row goes three vectors at a time, and then one at a time.
ROW_TILE = 7 if LANES == 8 else 4

Four = tuple[float, float, float, float]


def multiply(rows: Rows, matrix: Matrix) -> Matrix:
    """rows @ matrix, where both have the same precision."""
    assert matrix.shape[1] % LANES == 0, "whole vectors would overrun a matrix that is not padded"
    if isinstance(rows, SparseRows):
        return gather(rows.parts, matrix)
    return summed(product, len(rows), len(matrix), rows, matrix)


def add_outer(matrix: Matrix, touched: Mask, rows: Rows, right: Matrix) -> None:
    """matrix += rowsᵀ @ right, marking the rows of `matrix` that this touches."""
    assert matrix.shape[1] % LANES == 0
    assert right.shape[1] >= matrix.shape[1]
    if isinstance(rows, SparseRows):
        _scatter(matrix, touched, rows.parts, right)
        return
    touched[:] = True
    if matrix.shape[1] < WIDE:
        in_shares(add_product, len(right), len(matrix), matrix, rows.T, right)
    else:
        columns = right[:, : matrix.shape[1]].T
        dgemm(1.0, columns, rows[:, : len(matrix)], beta=1.0, c=matrix.T, overwrite_c=True)


@kernel
def take_padded(matrix: Matrix, rows: Indices) -> Matrix:
    """`matrix[rows]`, laid out for either side of `add_outer`."""
    width = matrix.shape[1]
    taken = staggered_empty(len(rows), width, matrix.dtype)
    for t in range(len(rows)):
        source, ahead = matrix[rows[t]], rows[min(t + 4, len(rows) - 1)]
        for j in range(0, width, LINE):
            prefetch(matrix, ahead, j)
        for j in range(width):
            taken[t, j] = source[j]
        for j in range(width, taken.shape[1]):
            taken[t, j] = 0.0
    return taken


def read_and_add_outer(matrix: Matrix, touched: Mask, rows: Rows, right: Matrix) -> Matrix:
    """As `add_outer`, also returning each row's product with the matrix just before it is added.

    A sparse row may not repeat an index, and dense rows must be padded. Given float32 rows it
    works in float32, and rounds the matrix to that.
    """
    if isinstance(rows, SparseRows):
        return gather_and_scatter(matrix, touched, rows.parts, right)
    touched[:] = True
    operands = (len(rows), len(matrix), matrix, rows, right)
    if rows.dtype == np.float32:
        return pad(summed(exchange_rounded, *operands)[:, : matrix.shape[1]])
    return summed(exchange, *operands)


@in_place
def tile_ends(width: int, tile: int) -> tuple[int, int]:
    """Where the whole tiles of a row end, and where the groups of three vectors after them do.

    A lone vector waits on its own sums, so tiles give way to threes if that leaves none.
    """
    wide = width - width % (tile * LANES)
    for end in range(wide, max(wide - 3 * tile * LANES, -1), -tile * LANES):
        if (width - end) % (3 * LANES) == 0:
            return end, width
    return wide, width - (width - wide) % (3 * LANES)


@in_place
def dot(a: Matrix, i: int, b: Matrix, j: int) -> float:
    """a[i] · b[j]."""
    partial = zeros(1)
    for column in range(0, a.shape[1], LANES):
        partial = fma(load(a, i, column, 1), load(b, j, column, 1), partial)
    return float(total(partial))


@in_place
def add_row(target: Matrix, i: int, factor: float, source: Matrix, j: int) -> None:
    """target[i] += factor · source[j]."""
    for column in range(0, target.shape[1], LANES):
        store(
            target, i, column, fma(factor, load(source, j, column, 1), load(target, i, column, 1))
        )


@in_place
def dot_four_rows(m: Matrix, j: int, other: Matrix, t: int, width: int) -> Four:
    """m[j : j + 4, :width] @ other[t, :width]."""
    a0, a1, a2, a3 = zeros(1), zeros(1), zeros(1), zeros(1)
    for at in range(0, width, LANES):
        v = load(other, t, at, 1)
        a0, a1 = fma(load(m, j, at, 1), v, a0), fma(load(m, j + 1, at, 1), v, a1)
        a2, a3 = fma(load(m, j + 2, at, 1), v, a2), fma(load(m, j + 3, at, 1), v, a3)
    return total(a0), total(a1), total(a2), total(a3)


@in_place
def _sparse_ends(width: int) -> tuple[int, int, int]:
    """Where tiles of seven, six and three vectors end. Each tile is a pass over the entries."""
    seven = width - width % (7 * LANES)
    six = width - (width - seven) % (6 * LANES)
    return seven, six, width - (width - six) % (3 * LANES)


@in_place
def _prefetch_tile(matrix: Matrix, indices: Columns, entry: int, at: int, n: int) -> None:
    """A few lines with each entry overlap the arithmetic. A whole step's at once would stall it."""
    row = indices[min(np.uint64(entry) + np.uint64(AHEAD), np.uint64(len(indices) - 1))]
    for column in range(0, n * LANES, LINE):
        prefetch(matrix, row, at + column)


@in_place
def _gather_tile(
    rows: SparseParts, matrix: Matrix, out: Matrix, t: int, at: int, n: Constant
) -> None:
    data, indices, start, stop = rows
    partial = zeros(n)
    for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
        _prefetch_tile(matrix, indices, entry, at, n)
        partial = fma(data[entry], load(matrix, indices[entry], at, n), partial)
    store(out, t, at, partial)


@kernel
def gather(rows: SparseParts, matrix: Matrix) -> Matrix:
    width = matrix.shape[1]
    products = aligned_empty(len(rows[2]), width, matrix.dtype)
    seven, six, three = _sparse_ends(width)
    for t in range(len(products)):
        for at in range(0, seven, 7 * LANES):
            _gather_tile(rows, matrix, products, t, at, 7)
        if six > seven:
            _gather_tile(rows, matrix, products, t, seven, 6)
        if three > six:
            _gather_tile(rows, matrix, products, t, six, 3)
        for at in range(three, width, LANES):
            _gather_tile(rows, matrix, products, t, at, 1)
    return products


@kernel
def _scatter(matrix: Matrix, touched: Mask, rows: SparseParts, right: Matrix) -> None:
    data, indices, start, stop = rows
    for t in range(len(start)):
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            touched[indices[entry]] = True
            add_row(matrix, indices[entry], data[entry], right, t)


@in_place
def _exchange_tile(
    matrix: Matrix, rows: SparseParts, right: Matrix, out: Matrix, t: int, at: int, n: Constant
) -> None:
    data, indices, start, stop = rows
    partial = zeros(n)
    for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
        _prefetch_tile(matrix, indices, entry, at, n)
        value, row = data[entry], load(matrix, indices[entry], at, n)
        partial = fma(value, row, partial)
        store(matrix, indices[entry], at, fma(value, load(right, t, at, n), row))
    store(out, t, at, partial)


@kernel
def gather_and_scatter(matrix: Matrix, touched: Mask, rows: SparseParts, right: Matrix) -> Matrix:
    _, indices, start, stop = rows
    products = aligned_empty(len(right), right.shape[1], right.dtype)
    width = matrix.shape[1]
    seven, six, three = _sparse_ends(width)
    for t in range(len(start)):
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            touched[indices[entry]] = True
        for at in range(0, seven, 7 * LANES):
            _exchange_tile(matrix, rows, right, products, t, at, 7)
        if six > seven:
            _exchange_tile(matrix, rows, right, products, t, seven, 6)
        if three > six:
            _exchange_tile(matrix, rows, right, products, t, six, 3)
        for at in range(three, width, LANES):
            _exchange_tile(matrix, rows, right, products, t, at, 1)
    return products
