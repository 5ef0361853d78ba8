"""Solving with a dense or a sparse matrix, and with its transpose, from one factorisation."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgWarning, lu_factor, lu_solve
from scipy.sparse.linalg import splu

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.evaluation.ope.basis import DenseOrSparse, is_sparse


class Factors:
    """The LU factors of a matrix with a ridge. If that is singular, no solution is finite.

    Args:
        order: That in which a sparse matrix's unknowns are eliminated. By default SuperLU chooses.
        kept: The unknowns of a dense matrix that are solved for. The others are 0.
    """

    def __init__(
        self,
        matrix: DenseOrSparse,
        ridge: Vector,
        *,
        order: Indices | None = None,
        kept: Indices | None = None,
    ) -> None:
        self._dense = None
        # SciPy's stubs lack the transposed solve.
        self._sparse: Any = None
        chosen = order if is_sparse(matrix) else kept
        self._at = at = np.arange(len(ridge)) if chosen is None else chosen
        if is_sparse(matrix):
            ordered = sparse.csr_array(matrix + sparse.diags_array(ridge))[at][:, at].tocsc()
            with suppress(RuntimeError):
                if order is None:
                    self._sparse = splu(ordered, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-6)
                else:
                    self._sparse = splu(ordered, "NATURAL", diag_pivot_thresh=0)
        else:
            ridged = np.array(matrix if kept is None else matrix[np.ix_(at, at)], float, order="F")
            ridged[np.diag_indices(len(at))] += ridge[at]
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                self._dense = lu_factor(ridged, overwrite_a=True, check_finite=False)

    def solve(self, right: Matrix, transposed: bool = False) -> Matrix:
        solution, given = np.zeros(right.shape), right[self._at].astype(float)
        if self._dense is not None:
            solution[self._at] = lu_solve(
                self._dense, given, 1 if transposed else 0, check_finite=False
            )
        elif self._sparse is not None:
            solution[self._at] = self._sparse.solve(given, "T" if transposed else "N")
        else:
            solution[:] = np.nan
        return solution
