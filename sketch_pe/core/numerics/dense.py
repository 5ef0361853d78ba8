"""Kernels on dense rows, in float64 or float32. Each takes a share, from `start` to `stop`.

A panel of the tall matrix stays in the first-level cache while a block of steps passes it, a few
steps at a time in registers. Between blocks even a dot product avoids BLAS, which would leave its
threads spinning on the cores that ours need.
"""

from typing import Any

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import Constant, allocating, in_place, kernel
from sketch_pe.core.numerics.simd import (
    LANES,
    LINE,
    aligned_empty,
    copy_vector,
    fma,
    lanes,
    load,
    load_tile,
    prefetch,
    spread,
    store,
)
from sketch_pe.core.numerics.threads import summed

# Rows in a panel, and steps between fetching one and using it.
DEPTH, AHEAD = 64, 8


def squared_norm(matrix: Matrix) -> float:
    return summed(_sum_of_squares, 1, matrix.size, matrix.reshape(-1))


def weighted_sum(weights: Vector, terms: Vector) -> Any:
    """weights @ terms, for a vector or matrix of terms."""
    return np.einsum("j,j", weights, terms) if terms.ndim == 1 else weights @ terms


def times_columns(matrix: Matrix, columns: Matrix) -> Matrix:
    """matrix @ columns."""
    if columns.shape[1] > 1:
        return matrix @ columns
    return _times_vector(matrix, np.ascontiguousarray(columns[:, 0]))[:, None]


@kernel
def _times_vector(matrix: Matrix, vector: Vector) -> Vector:
    result = np.empty(len(matrix))
    for j in range(len(matrix)):
        total = 0.0
        for i in range(len(vector)):
            total += matrix[j, i] * vector[i]
        result[j] = total
    return result


@kernel
def _sum_of_squares(values: Vector, start: int, stop: int) -> float:
    """Memory delivers four streams half as fast again as one."""
    n = (stop - start) // 4
    a, b = values[start:], values[start + n :]
    c, d = values[start + 2 * n :], values[start + 3 * n :]
    total = values.dtype.type(0)
    for j in range(n):
        total += a[j] * a[j] + b[j] * b[j] + c[j] * c[j] + d[j] * d[j]
    for j in range(start + 4 * n, stop):
        total += values[j] * values[j]
    return float(total)


@in_place
def _fetch(rows: Matrix, t: int, count: int, matrix: Matrix, first: int) -> None:
    """While `count` steps pass a panel, ask for as many later steps, and rows of the next panel."""
    for each in range(t, t + count):
        step, start = each + AHEAD, first
        if step >= len(rows):
            step, start = step - len(rows), first + DEPTH
        for column in range(0, DEPTH, LINE * lanes(rows) // LANES):
            prefetch(rows, step, start + column)
        if each < DEPTH:
            for column in range(0, matrix.shape[1], LINE * lanes(matrix) // LANES):
                prefetch(matrix, first + DEPTH + each, column)


@in_place
def _product_tile(
    c: Matrix, a: Matrix, b: Matrix, i: int, depth: range, at: int, n: Constant
) -> None:
    tile = load_tile(c, i, at, 4, n)
    for j in depth:
        tile = fma(spread(a, i, j, 4), load(b, j, at, n), tile)
    store(c, i, at, tile)


@in_place
def _add_product(c: Matrix, a: Matrix, b: Matrix, rows: range, inner: range) -> None:
    width, step = c.shape[1], lanes(c)
    # A lone vector would wait on its own sums, so rows go in threes and then up to two pairs.
    threes = width - 2 * (-width % (3 * step))
    for first in range(inner.start, inner.stop, DEPTH):
        depth = range(first, min(first + DEPTH, inner.stop))
        for i in range(rows.start, rows.stop, 4):
            _fetch(a, i, 4, b, first)
            if width == step:
                _product_tile(c, a, b, i, depth, 0, 1)
                continue
            for at in range(0, threes, 3 * step):
                _product_tile(c, a, b, i, depth, at, 3)
            for at in range(threes, width, 2 * step):
                _product_tile(c, a, b, i, depth, at, 2)


@kernel
def product(a: Matrix, b: Matrix, start: int, stop: int) -> Matrix:
    """a[:, start:stop] @ b[start:stop]."""
    c = aligned_empty(len(a), b.shape[1], b.dtype)
    c.fill(0)
    _add_product(c, a, b, range(len(c)), range(start, stop))
    return c


@kernel
def add_product(c: Matrix, a: Matrix, b: Matrix, start: int, stop: int) -> None:
    """c[start:stop] += a[start:stop] @ b. `a` may be transposed, and larger than is needed."""
    _add_product(c, a, b, range(start, stop), range(len(b)))


@in_place
def _exchange_tile(
    panel: Matrix,
    rows: Matrix,
    first: int,
    right: Matrix,
    out: Matrix,
    t: int,
    at: int,
    n: Constant,
) -> None:
    z0, z1, z2 = load(right, t, at, n), load(right, t + 1, at, n), load(right, t + 2, at, n)
    h0, h1, h2 = load(out, t, at, n), load(out, t + 1, at, n), load(out, t + 2, at, n)
    # Steps past the last have zeros on the right, so any row will do for them.
    t1, t2 = min(t + 1, len(rows) - 1), min(t + 2, len(rows) - 1)
    for j in range(len(panel)):
        m, value = load(panel, j, at, n), spread(rows, t, first + j, 1)
        h0, m = fma(value, m, h0), fma(value, z0, m)
        value = spread(rows, t1, first + j, 1)
        h1, m = fma(value, m, h1), fma(value, z1, m)
        value = spread(rows, t2, first + j, 1)
        h2, m = fma(value, m, h2), fma(value, z2, m)
        store(panel, j, at, m)
    store(out, t, at, h0)
    store(out, t + 1, at, h1)
    store(out, t + 2, at, h2)


@in_place
def _exchange_panel(
    matrix: Matrix, panel: Matrix, rows: Matrix, first: int, right: Matrix, out: Matrix
) -> None:
    width, step = panel.shape[1], lanes(panel)
    # Pairs of vectors just fit the registers. An odd row begins with three.
    odd = 3 * (width % (2 * step))
    for t in range(0, len(rows), 3):
        _fetch(rows, t, 3, matrix, first)
        if width == step:
            _exchange_tile(panel, rows, first, right, out, t, 0, 1)
        elif odd:
            _exchange_tile(panel, rows, first, right, out, t, 0, 3)
        for at in range(odd, width, 2 * step):
            _exchange_tile(panel, rows, first, right, out, t, at, 2)


@allocating
def _in_threes(right: Matrix, rows: Matrix) -> tuple[Matrix, Matrix]:
    """`right` in the rows' precision and padded to whole tiles, and as many zeros."""
    steps, width = right.shape
    height = (steps + 2) // 3 * 3
    both = aligned_empty(2 * height, width + -width % lanes(rows), rows.dtype)
    both.fill(0)
    for t in range(steps):
        for j in range(width):
            both[t, j] = right[t, j]
    return both[:height], both[height:]


@kernel
def exchange(matrix: Matrix, rows: Matrix, right: Matrix, start: int, stop: int) -> Matrix:
    """For each step, read rows[t] @ matrix and then add the outer product of rows[t], right[t]."""
    right, products = _in_threes(right, rows)
    for first in range(start, stop, DEPTH):
        _exchange_panel(
            matrix, matrix[first : min(first + DEPTH, stop)], rows, first, right, products
        )
    return products[: len(rows)]


@kernel
def exchange_rounded(matrix: Matrix, rows: Matrix, right: Matrix, start: int, stop: int) -> Matrix:
    """The same for float32 rows, on a float32 copy of each panel in turn."""
    right, products = _in_threes(right, rows)
    panel = aligned_empty(DEPTH, right.shape[1], right.dtype)
    panel.fill(0)
    for first in range(start, stop, DEPTH):
        original = matrix[first : min(first + DEPTH, stop)]
        for j in range(len(original)):
            for at in range(0, matrix.shape[1], LANES):
                copy_vector(original, panel, j, at)
        _exchange_panel(matrix, panel[: len(original)], rows, first, right, products)
        for j in range(len(original)):
            for at in range(0, matrix.shape[1], LANES):
                copy_vector(panel, original, j, at)
    return products[: len(rows)]
