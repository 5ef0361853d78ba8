"""A square root F of the inverse of G = I/ξ + MMᵀ, kept current as M gains z dᵀ.

With G⁻¹ = FFᵀ, p = Fᵀz, q = FᵀMd and s = ‖d‖² − q·q ≥ 0, the new Gram matrix is
F⁻ᵀ(I + pvᵀ)(I + vpᵀ)F⁻¹, where v = q + τp and τ solves τ²(p·p) + 2τ(1 + p·q) = s.
So F changes by rank one, for 4k² multiply-adds. That is the cost of a rank-two update of G⁻¹
itself, but the condition number is the square root of G's, and the divisor
±√((1 + p·q)² + (p·p)s) has no difference in it to cancel.
"""

import math

import numpy as np
from scipy.linalg import qr, solve_triangular

from sketch_pe.agents.engine.stream import DIFFERENCE_NORM
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import Constant, in_place, kernel
from sketch_pe.core.numerics.products import ROW_TILE, add_row, dot_four_rows, tile_ends
from sketch_pe.core.numerics.simd import (
    LANES,
    aligned_empty,
    fma,
    load,
    pad,
    padded,
    store,
    total,
    zeros,
)

ROWS_AT_ONCE = 8192


def triangle(matrix: Matrix, rows: Indices, k: int) -> Matrix:
    """R with RᵀR = MMᵀ, from these rows of Mᵀ, a piece at a time so that M is never copied."""
    result = np.zeros((0, k))
    for start in range(0, len(rows), ROWS_AT_ONCE):
        result = _triangle(result, matrix[rows[start : start + ROWS_AT_ONCE], :k])
    return result


def inverse_root(system_triangle: Matrix, xi: float) -> Matrix:
    """F, padded to a square, by a QR that never squares the condition number."""
    identity = np.eye(system_triangle.shape[1])
    root = _triangle(system_triangle, identity / math.sqrt(xi))
    return pad(solve_triangular(root, identity, check_finite=False), padded(len(identity)))


def _triangle(top: Matrix, bottom: Matrix) -> Matrix:
    _, result = qr(np.vstack([top, bottom]), mode="raw", overwrite_a=True, check_finite=False)
    return np.asarray(result)


@in_place
def _sweep_tile(
    root: Matrix, change: Vector, z: Matrix, h: Matrix, t: int, pair: Matrix, at: int, n: Constant
) -> None:
    """F += change·pᵀ for the last step's p, and in the same pass find p and q for step t."""
    last, p, q = load(pair, 0, at, n), zeros(n), zeros(n)
    for j in range(len(change)):
        row, where = fma(change[j], last, load(root, j, at, n)), (np.uint64(t), np.uint64(j))
        store(root, j, at, row)
        p, q = fma(z[where], row, p), fma(h[where], row, q)
    store(pair, 0, at, p)
    store(pair, 1, at, q)


@in_place
def _overlaps(pair: Matrix) -> tuple[float, float, float]:
    pp, pq, qq = zeros(1), zeros(1), zeros(1)
    for at in range(0, pair.shape[1], LANES):
        p, q = load(pair, 0, at, 1), load(pair, 1, at, 1)
        pp, pq, qq = fma(p, p, pp), fma(p, q, pq), fma(q, q, qq)
    return total(pp), total(pq), total(qq)


@kernel
def advance_root(
    root: Matrix, k: int, z: Matrix, h: Matrix, scalars: Matrix
) -> tuple[Vector, Matrix]:
    """Take in each step's z and h = Md, which are overwritten with p and q.

    Returns the gain and turn that keep w = u + MᵀFc still while M and F change, and add δMᵀG⁻¹z.
    """
    steps, width = z.shape
    gain, turn, room = (
        np.empty(steps),
        aligned_empty(steps, width, z.dtype),
        aligned_empty(3, width, z.dtype),
    )
    advance_root_into(root, k, z, h, scalars, gain, turn, room[:2], room[2])
    return gain, turn


@in_place
def advance_root_into(
    root: Matrix, k: int, z: Matrix, h: Matrix, scalars: Matrix,
    gain: Vector, turn: Matrix, pair: Matrix, change: Vector,
) -> None:  # fmt: skip
    """Fills `gain` and `turn`. The last two are room for three more rows like z."""
    steps, width = z.shape
    for j in range(width):
        pair[0, j] = change[j] = 0.0
    wide, narrow = tile_ends(width, ROW_TILE)
    used = change[:k]
    for t in range(steps):
        for at in range(0, wide, ROW_TILE * LANES):
            _sweep_tile(root, used, z, h, t, pair, at, ROW_TILE)
        for at in range(wide, narrow, 3 * LANES):
            _sweep_tile(root, used, z, h, t, pair, at, 3)
        for at in range(narrow, width, LANES):
            _sweep_tile(root, used, z, h, t, pair, at, 1)
        pp, pq, qq = _overlaps(pair)
        slack = max(scalars[t, DIFFERENCE_NORM] - qq, 0.0)
        divisor = math.copysign(math.sqrt((1 + pq) ** 2 + pp * slack), 1 + pq)
        gain[t], tau = 1 / divisor, slack / (1 + pq + divisor)
        for at in range(0, width, LANES):
            p, q = load(pair, 0, at, 1), load(pair, 1, at, 1)
            store(z, t, at, p)
            store(h, t, at, q)
            store(turn, t, at, fma(tau, p, q))
        step = -gain[t]
        for j in range(0, k, 4):
            a0, a1, a2, a3 = dot_four_rows(root, j, turn, t, width)
            change[j], change[j + 1], change[j + 2], change[j + 3] = (
                step * a0,
                step * a1,
                step * a2,
                step * a3,
            )
    for j in range(k):
        add_row(root, j, change[j], pair, 0)
