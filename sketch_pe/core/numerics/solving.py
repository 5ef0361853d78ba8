"""Ridge solutions of one linear system, for many ξ."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, lstsq, svd

from sketch_pe.core.arrays import Matrix, Vector

EPSILON = np.finfo(float).eps


def solve_square(matrix: Matrix, target: Vector, xis: Sequence[float]) -> Matrix:
    """(A + I/ξ)⁻¹b for each ξ and each column b, or the least-norm solution if that is singular."""
    columns = target.reshape(len(target), -1)
    solutions = np.zeros((len(target), len(xis) * columns.shape[1]))
    # An equation that no step has touched says that its weight is zero.
    used = np.flatnonzero(matrix.any(axis=1) | columns.any(axis=1))
    matrix, target = matrix.T[used].take(used, axis=1).T, target[used]
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return solutions + np.nan
    if len(used):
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
