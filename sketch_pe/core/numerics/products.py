"""Products of feature rows with tall, narrow matrices: a row for each feature, about k columns.

At these shapes BLAS spends a third of its time repacking the tall matrix. Every matrix that is
loaded here has padded rows.
"""

import numpy as np
from scipy.linalg.blas import dgemm

from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.core.numerics.simd import (
    LANES,
    aligned_empty,
    fma,
    load,
    prefetch,
    staggered_empty,
    store,
    total,
    zeros,
)
from sketch_pe.core.rows import Rows, SparseParts, SparseRows

# Rows of the tall matrix that stay in the first-level cache while a block of steps passes them.
DEPTH = 48
# From this many columns on, the matrix is not narrow and BLAS is faster.
WIDE = 256
# Numbers in a cache line, and sparse entries between fetching a row and using it.
LINE, AHEAD = 8, 16

# Vectors of a row that each kind of tile keeps in registers, of which AVX-512 has twice as many.
# What is left of the row goes three vectors at a time, and then one at a time.
PRODUCT_TILE, EXCHANGE_TILE, ROW_TILE = (4, 4, 7) if LANES == 8 else (3, 2, 4)
SPARSE_TILE = 7

Four = tuple[float, float, float, float]


def multiply(rows: Rows, matrix: Matrix) -> Matrix:
    """rows @ matrix."""
    assert matrix.shape[1] % LANES == 0, "whole vectors would overrun a matrix that is not padded"
    if isinstance(rows, SparseRows):
        return gather(rows.parts, matrix)
    return _product(rows, matrix)


def add_outer(matrix: Matrix, touched: Mask, rows: Rows, right: Matrix) -> None:
    """matrix += rowsᵀ @ right, marking the rows of `matrix` that this touches."""
    assert matrix.shape[1] % LANES == 0
    assert right.shape[1] >= matrix.shape[1]
    if isinstance(rows, SparseRows):
        _scatter(matrix, touched, rows.parts, right)
        return
    touched[:] = True
    if matrix.shape[1] < WIDE:
        add_product(matrix, rows.T, right)
    else:
        columns = right[:, : matrix.shape[1]].T
        dgemm(1.0, columns, rows[:, : len(matrix)], beta=1.0, c=matrix.T, overwrite_c=True)


@kernel
def take_padded(matrix: Matrix, rows: Indices) -> Matrix:
    """`matrix[rows]`, laid out for either side of `add_outer`."""
    width = matrix.shape[1]
    taken = staggered_empty(len(rows), width)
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

    A sparse row may not repeat an index, and dense rows must be padded.
    """
    if isinstance(rows, SparseRows):
        return gather_and_scatter(matrix, touched, rows.parts, right)
    touched[:] = True
    return _read_and_add_dense(matrix, rows, right)


@inline
def tile_ends(width: int, tile: int) -> tuple[int, int]:
    """Where the whole tiles of a row end, and where the groups of three vectors after them do."""
    wide = width - width % (tile * LANES)
    return wide, width - (width - wide) % (3 * LANES)


@inline
def dot(a: Matrix, i: int, b: Matrix, j: int) -> float:
    """a[i] · b[j]."""
    partial = zeros(1)
    for column in range(0, a.shape[1], LANES):
        partial = fma(load(a, i, column, 1), load(b, j, column, 1), partial)
    return float(total(partial))


@inline
def add_row(target: Matrix, i: int, factor: float, source: Matrix, j: int) -> None:
    """target[i] += factor · source[j]."""
    for column in range(0, target.shape[1], LANES):
        store(
            target, i, column, fma(factor, load(source, j, column, 1), load(target, i, column, 1))
        )


@inline
def dot_four_rows(m: Matrix, j: int, other: Matrix, t: int, width: int) -> Four:
    """m[j : j + 4, :width] @ other[t, :width]."""
    a0, a1, a2, a3 = zeros(1), zeros(1), zeros(1), zeros(1)
    for at in range(0, width, LANES):
        v = load(other, t, at, 1)
        a0, a1 = fma(load(m, j, at, 1), v, a0), fma(load(m, j + 1, at, 1), v, a1)
        a2, a3 = fma(load(m, j + 2, at, 1), v, a2), fma(load(m, j + 3, at, 1), v, a3)
    return total(a0), total(a1), total(a2), total(a3)


@inline
def _four_rows(c: Matrix, a: Matrix, b: Matrix, i: int, depth: range, at: int, n: int) -> None:
    c0, c1 = load(c, i, at, n), load(c, i + 1, at, n)
    c2, c3 = load(c, i + 2, at, n), load(c, i + 3, at, n)
    for j in depth:
        row, k = load(b, j, at, n), np.uint64(j)
        c0, c1 = fma(a[np.uint64(i), k], row, c0), fma(a[np.uint64(i + 1), k], row, c1)
        c2, c3 = fma(a[np.uint64(i + 2), k], row, c2), fma(a[np.uint64(i + 3), k], row, c3)
    store(c, i, at, c0)
    store(c, i + 1, at, c1)
    store(c, i + 2, at, c2)
    store(c, i + 3, at, c3)


@kernel
def add_product(c: Matrix, a: Matrix, b: Matrix) -> None:
    """c += a @ b, where `a` may be a transposed view, and larger than is needed."""
    rows, width = c.shape
    tiled_rows, (wide, narrow) = rows - rows % 4, tile_ends(width, PRODUCT_TILE)
    for start in range(0, len(b), DEPTH):
        depth = range(start, min(start + DEPTH, len(b)))
        for i in range(0, tiled_rows, 4):
            for j in range(start + DEPTH, start + 2 * DEPTH, LINE):
                for row in range(i, i + 4):
                    prefetch(a, row, j)
            for at in range(0, wide, PRODUCT_TILE * LANES):
                _four_rows(c, a, b, i, depth, at, PRODUCT_TILE)
            for at in range(wide, narrow, 3 * LANES):
                _four_rows(c, a, b, i, depth, at, 3)
            for at in range(narrow, width, LANES):
                _four_rows(c, a, b, i, depth, at, 1)
        for i in range(tiled_rows, rows):
            for j in depth:
                add_row(c, i, a[i, j], b, j)


@kernel
def _product(a: Matrix, b: Matrix) -> Matrix:
    product = aligned_empty(len(a), b.shape[1])
    product.fill(0)
    add_product(product, a, b)
    return product


@inline
def _four_features(
    m: Matrix, rows: Matrix, right: Matrix, out: Matrix, j: int, at: int, n: int
) -> None:
    m0, m1 = load(m, j, at, n), load(m, j + 1, at, n)
    m2, m3 = load(m, j + 2, at, n), load(m, j + 3, at, n)
    for t in range(len(rows)):
        z, h = load(right, t, at, n), load(out, t, at, n)
        prefetch(rows, t, j + 2 * LINE)
        value = rows[t, np.uint64(j)]
        h, m0 = fma(value, m0, h), fma(value, z, m0)
        value = rows[t, np.uint64(j + 1)]
        h, m1 = fma(value, m1, h), fma(value, z, m1)
        value = rows[t, np.uint64(j + 2)]
        h, m2 = fma(value, m2, h), fma(value, z, m2)
        value = rows[t, np.uint64(j + 3)]
        h, m3 = fma(value, m3, h), fma(value, z, m3)
        store(out, t, at, h)
    store(m, j, at, m0)
    store(m, j + 1, at, m1)
    store(m, j + 2, at, m2)
    store(m, j + 3, at, m3)


@kernel
def _read_and_add_dense(matrix: Matrix, rows: Matrix, right: Matrix) -> Matrix:
    """Each tile of the matrix stays in registers while the whole block of steps passes over it."""
    products = aligned_empty(*right.shape)
    products.fill(0)
    width = matrix.shape[1]
    wide, narrow = tile_ends(width, EXCHANGE_TILE)
    for j in range(0, len(matrix), 4):
        for ahead in range(j + 4, j + 8):
            for at in range(0, width, LINE):
                prefetch(matrix, ahead, at)
        for at in range(0, wide, EXCHANGE_TILE * LANES):
            _four_features(matrix, rows, right, products, j, at, EXCHANGE_TILE)
        for at in range(wide, narrow, 3 * LANES):
            _four_features(matrix, rows, right, products, j, at, 3)
        for at in range(narrow, width, LANES):
            _four_features(matrix, rows, right, products, j, at, 1)
    return products


@inline
def _prefetch_tile(matrix: Matrix, indices: Columns, entry: int, at: int, n: int) -> None:
    """A few lines with each entry overlap the arithmetic. A whole step's at once would stall it."""
    row = indices[min(np.uint64(entry) + np.uint64(AHEAD), np.uint64(len(indices) - 1))]
    for column in range(0, n * LANES, LINE):
        prefetch(matrix, row, at + column)


@inline
def _gather_tile(rows: SparseParts, matrix: Matrix, out: Matrix, t: int, at: int, n: int) -> None:
    data, indices, start, stop = rows
    partial = zeros(n)
    for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
        _prefetch_tile(matrix, indices, entry, at, n)
        partial = fma(data[entry], load(matrix, indices[entry], at, n), partial)
    store(out, t, at, partial)


@kernel
def gather(rows: SparseParts, matrix: Matrix) -> Matrix:
    width = matrix.shape[1]
    products = aligned_empty(len(rows[2]), width)
    wide, narrow = tile_ends(width, SPARSE_TILE)
    for t in range(len(products)):
        for at in range(0, wide, SPARSE_TILE * LANES):
            _gather_tile(rows, matrix, products, t, at, SPARSE_TILE)
        for at in range(wide, narrow, 3 * LANES):
            _gather_tile(rows, matrix, products, t, at, 3)
        for at in range(narrow, width, LANES):
            _gather_tile(rows, matrix, products, t, at, 1)
    return products


@kernel
def _scatter(matrix: Matrix, touched: Mask, rows: SparseParts, right: Matrix) -> None:
    data, indices, start, stop = rows
    for t in range(len(start)):
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            touched[indices[entry]] = True
            add_row(matrix, indices[entry], data[entry], right, t)


@inline
def _exchange_tile(
    matrix: Matrix, rows: SparseParts, right: Matrix, out: Matrix, t: int, at: int, n: int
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
    products = aligned_empty(*right.shape)
    width = matrix.shape[1]
    wide, narrow = tile_ends(width, SPARSE_TILE)
    for t in range(len(start)):
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            touched[indices[entry]] = True
        for at in range(0, wide, SPARSE_TILE * LANES):
            _exchange_tile(matrix, rows, right, products, t, at, SPARSE_TILE)
        for at in range(wide, narrow, 3 * LANES):
            _exchange_tile(matrix, rows, right, products, t, at, 3)
        for at in range(narrow, width, LANES):
            _exchange_tile(matrix, rows, right, products, t, at, 1)
    return products
