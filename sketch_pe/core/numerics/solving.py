"""Ridge solutions of one linear system for many ξ, from one factorisation."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, lstsq, svd

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import kernel

EPSILON = np.finfo(float).eps
# From this many ridges on, one Hessenberg reduction is cheaper than an LU for each.
MANY_RIDGES = 6


def solve_square(matrix: Matrix, target: Vector, xis: Sequence[float]) -> Matrix:
    """(A + I/ξ)⁻¹b for each ξ and each column b, or the least-norm solution if that is singular."""
    columns = target.reshape(len(target), -1)
    solutions = np.zeros((len(target), len(xis) * columns.shape[1]))
    # An equation that no step has touched says that its weight is zero.
    used = np.flatnonzero(matrix.any(axis=1) | columns.any(axis=1))
    matrix, target = matrix.T[used].take(used, axis=1).T, target[used]
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return solutions + np.nan
    if len(xis) >= MANY_RIDGES and len(used) > 2 and target.ndim == 1:
        solutions[used] = _solve_by_hessenberg(matrix, target, xis)
    elif len(used):
        solutions[used] = np.column_stack([_solve_by_lu(matrix, target, xi) for xi in xis])
    return solutions


def solve_rectangular(matrix: Matrix, target: Vector, xis: Sequence[float]) -> Matrix:
    """The w that minimises ‖Aw − b‖² + ‖w‖²/ξ, in one column for each ξ."""
    if not np.isfinite(matrix).all():
        return np.full((matrix.shape[1], len(xis)), np.nan)
    left, values, right = svd(matrix, full_matrices=False, check_finite=False)
    values = np.where(values > EPSILON * len(values) * values[0], values, 0.0)[:, None]
    return np.asarray(
        right.T @ (values / (values**2 + 1 / np.array(xis)) * (target @ left)[:, None])
    )


def _solve_by_lu(matrix: Matrix, target: Vector, xi: float) -> Vector:
    def shifted() -> Matrix:
        result = matrix.copy(order="F")
        result[np.diag_indices(len(result))] += 1 / xi
        return result

    factors, pivots, _ = lapack.dgetrf(shifted(), overwrite_a=True)
    diagonal = np.abs(factors.diagonal())
    if diagonal.min() > EPSILON * len(target) * diagonal.max():
        return np.asarray(lapack.dgetrs(factors, pivots, target)[0])
    return np.asarray(lstsq(shifted(), target, cond=EPSILON * len(target), overwrite_a=True)[0])


def _solve_by_hessenberg(matrix: Matrix, target: Vector, xis: Sequence[float]) -> Matrix:
    work = 64 * (len(target) + 128)
    packed, scales, _ = lapack.dgehrd(matrix, lwork=work, overwrite_a=True)
    reflectors = np.asfortranarray(packed[1:, :-1])

    def rotate(columns: Matrix, transpose: str) -> Matrix:
        rest = lapack.dormqr("L", transpose, reflectors, scales, columns[1:], work)[0]
        return np.vstack([columns[:1], rest])

    rotated = rotate(target[:, None], "T")[:, 0].copy()
    return rotate(np.column_stack([_solve_shifted(packed.T, rotated, 1 / xi) for xi in xis]), "N")


@kernel
def _solve_shifted(columns: Matrix, target: Vector, shift: float) -> Vector:
    """Solve (H + shift·I)x = b for upper Hessenberg H, by rotating its columns. O(n²)."""
    n = len(target)
    x, carried = target.copy(), columns[n - 1].copy()
    cosines, sines = np.empty(n), np.empty(n)
    carried[n - 1] += shift
    for j in range(n - 1, 0, -1):
        column = columns[j - 1]
        pivot = math.hypot(carried[j], column[j])
        cos, sin = carried[j] / pivot, column[j] / pivot
        cosines[j], sines[j] = cos, sin
        x[j] = known = x[j] / pivot
        for i in range(j):
            x[i] -= known * (cos * carried[i] + sin * column[i])
            carried[i] = cos * column[i] - sin * carried[i]
        x[j - 1] -= known * sin * shift
        carried[j - 1] += cos * shift
    x[0] /= carried[0]
    for j in range(1, n):
        cos, sin = cosines[j], sines[j]
        x[j - 1], x[j] = cos * x[j - 1] + sin * x[j], cos * x[j] - sin * x[j - 1]
    return x
