"""Feature rows, dense or sparse, in the form that kernels take."""

import functools
import math
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sketch_pe.core.arrays import Columns, Indices, Matrix, Vector
from sketch_pe.core.checks import finite_array, float_array
from sketch_pe.core.numerics.dense import squared_norm
from sketch_pe.core.numerics.jit import kernel

MAX_FEATURES = 2**31 - 1
# Dense rows of this many numbers come from memory, where a kernel scans them faster than NumPy.
LARGE = 2**20
FEW_ONES = 4096
FLOAT32_STEPS, FLOAT32_FEATURES = 24, 512

SparseParts: TypeAlias = tuple[Vector, Columns, Indices, Indices]
RowsLike: TypeAlias = "ArrayLike | sparse.sparray | sparse.spmatrix"
PublicRows: TypeAlias = "Matrix | sparse.csr_array[np.float64]"


class SparseRows:
    """Row t has the entries `data[start[t]:stop[t]]` in the columns `indices[start[t]:stop[t]]`.

    Unlike SciPy's CSR this is built in under a microsecond, and selecting rows copies no entries.
    It trusts its caller: `as_rows` is the checked way in. Repeated indices add.
    """

    __slots__ = ("parts", "shape")

    def __init__(
        self, data: Vector, indices: Columns, start: Indices, stop: Indices, n_features: int
    ) -> None:
        self.parts: SparseParts = (data, indices, start, stop)
        self.shape = (len(start), n_features)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Indices) -> "SparseRows":
        """Select rows by an index array, or by a slice with no step."""
        data, indices, start, stop = self.parts
        return SparseRows(data, indices, start[rows], stop[rows], self.shape[1])

    def __matmul__(self, other: Vector) -> Vector:
        """The product with a vector or matrix that has one row for each feature."""
        if len(other) != self.shape[1]:
            raise ValueError(f"Rows of {self.shape[1]} features cannot multiply {other.shape}.")
        if other.ndim == 1:
            return _times_vector(self.parts, np.ascontiguousarray(other))
        return _times_matrix(self.parts, np.ascontiguousarray(other))

    def tocsr(self) -> "sparse.csr_array[np.float64]":
        data, indices, start, stop = self.parts
        bounds = np.append(0, np.cumsum(stop - start))
        entries: slice | Indices
        if len(start) and (start[1:] == stop[:-1]).all():
            entries = slice(start[0], stop[-1])
        else:
            entries = np.arange(bounds[-1]) + np.repeat(start - bounds[:-1], stop - start)
        packed = data[entries], indices[entries].view(np.int32), bounds
        return sparse.csr_array(packed, shape=self.shape, copy=True)


Rows: TypeAlias = Matrix | SparseRows


def as_rows(name: str, rows: object) -> Rows:
    """Check a user's dense or SciPy sparse rows. A single row may come as a vector."""
    if isinstance(rows, SparseRows):
        return rows
    if sparse.issparse(rows):
        return _checked_sparse(name, rows)
    dense = np.atleast_2d(float_array(name, rows))
    if not (dense.size >= LARGE and math.isfinite(squared_norm(dense))):
        finite_array(name, dense)
    if dense.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, features), but has shape {dense.shape}.")
    return dense


def are_indices(rows: object, n_features: int) -> bool:
    """Whether these are active indices: integers, and too few to be the features themselves."""
    if type(rows) is not np.ndarray and sparse.issparse(rows):
        return False
    try:
        array = np.asarray(rows)
    except ValueError:
        return False
    return array.dtype.kind in "iu" and array.ndim in (1, 2) and 0 < array.shape[-1] < n_features


def index_rows(name: str, indices: RowsLike, n_features: int) -> SparseRows:
    """Rows that are 1 at each of their `indices`, which are checked here."""
    table = np.asarray(indices)
    active = table.shape[-1]
    least, most = (table.min(), table.max()) if table.size else (0, n_features - 1)
    # No tile coder gives three indices that are all 0 or 1, so those are features, but too few.
    if least < 0 or most >= n_features or (active > 2 and most <= 1):
        raise ValueError(
            f"{name} has rows of {active} integers from {least} to {most}, but the agent has "
            f"{n_features} features. Give that many, or the indices of the active ones, and build "
            "the agent with the feature map's n_features."
        )
    columns = table.astype(np.uint32).reshape(-1)
    return indicator_rows(columns, table.size // active, active, n_features)


def indicator_rows(columns: Columns, n_rows: int, active: int, n_features: int) -> SparseRows:
    """Rows of ones, in `active` of `columns` each."""
    data, start, stop = (_few_ones if n_rows * active <= FEW_ONES else _ones)(n_rows, active)
    return SparseRows(data, columns, start, stop, n_features)


def _ones(n_rows: int, active: int) -> tuple[Vector, Indices, Indices]:
    bounds = np.arange(0, (n_rows + 1) * active, active, dtype=np.int64)
    return np.ones(n_rows * active), bounds[:-1], bounds[1:]


# Online use encodes a few rows at a time, where making these would be most of the cost.
_few_ones = functools.lru_cache(maxsize=32)(_ones)


def is_float32(rows: object) -> TypeGuard[Matrix]:
    return isinstance(rows, np.ndarray) and rows.dtype == np.float32


def may_stay_float32(rows: object) -> bool:
    """Whether a user's rows are sound float32 that kernels can take, and enough to gain by it."""
    if not (is_float32(rows) and rows.ndim == 2 and rows.flags.carray):
        return False
    enough = len(rows) >= FLOAT32_STEPS and rows.shape[1] >= FLOAT32_FEATURES
    return enough and math.isfinite(squared_norm(np.asarray(rows)))


def _checked_sparse(name: str, rows: Any) -> SparseRows:
    csr = (rows if rows.ndim == 2 else rows.reshape((1, -1))).tocsr()
    n_rows, n_features = csr.shape
    if n_features > MAX_FEATURES:
        raise ValueError(f"{name} has {n_features:,} features. Hash them into {MAX_FEATURES:,}.")
    # Copies, so that nothing the caller does later can send a kernel out of bounds.
    bounds = csr.indptr.astype(np.int64)
    n_entries = min(len(csr.data), len(csr.indices))
    in_order = (bounds[1:] >= bounds[:-1]).all()
    if len(bounds) != n_rows + 1 or bounds[0] != 0 or bounds[-1] > n_entries or not in_order:
        raise ValueError(f"{name} is not valid CSR: indptr must rise from 0 to {n_entries}.")
    data, indices = float_array(name, csr.data[: bounds[-1]]), csr.indices[: bounds[-1]]
    columns = np.empty(len(indices), np.uint32)
    if not _copy_and_check(data, np.ascontiguousarray(indices), n_features, columns):
        entry = np.argmax((indices < 0) | (indices >= n_features) | ~np.isfinite(data))
        raise ValueError(
            f"{name} holds {data[entry]} at index {indices[entry]} in row "
            f"{np.searchsorted(bounds, entry, side='right') - 1}. "
            f"Values must be finite, and indices must be from 0 to {n_features - 1}."
        )
    return SparseRows(data, columns, bounds[:-1], bounds[1:], n_features)


@kernel
def _copy_and_check(data: Vector, indices: Indices, n_features: int, columns: Columns) -> bool:
    """Whether every entry is sound, in one pass through memory where NumPy would make five."""
    sound = True
    for entry in range(len(columns)):
        columns[entry] = column = indices[entry]
        sound &= (column >= 0) & (column < n_features) & (abs(data[entry]) < np.inf)
    return sound


def public_rows(rows: Rows) -> PublicRows:
    return rows.tocsr() if isinstance(rows, SparseRows) else rows


def dense_rows(rows: Rows) -> Matrix:
    return rows.tocsr().toarray() if isinstance(rows, SparseRows) else rows


def visited_columns(*tables: Rows) -> Indices:
    """The columns that these rows may use, in order. Dense rows use them all."""
    is_visited = np.zeros(tables[0].shape[1], bool)
    for rows in tables:
        is_visited[rows.parts[1] if isinstance(rows, SparseRows) else slice(None)] = True
    return np.flatnonzero(is_visited)


def take_columns(rows: Rows, columns: Indices) -> Rows:
    """`rows[:, columns]` for rising columns, so that no work grows with those left out."""
    if not isinstance(rows, SparseRows):
        return rows if len(columns) == rows.shape[1] else rows.take(columns, axis=1)
    data, indices, start, stop = rows.parts
    numbers = np.full(rows.shape[1], len(columns), np.uint32)
    numbers[columns] = np.arange(len(columns))
    indices = numbers[indices]
    if not (kept := indices < len(columns)).all():
        before = np.append(0, kept.cumsum())
        data, indices, start, stop = data[kept], indices[kept], before[start], before[stop]
    return SparseRows(data, indices, start, stop, len(columns))


@kernel
def _times_vector(rows: SparseParts, vector: Vector) -> Vector:
    data, indices, start, stop = rows
    product = np.empty(len(start))
    for t in range(len(start)):
        total = 0.0
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            total += data[entry] * vector[indices[entry]]
        product[t] = total
    return product


@kernel
def _times_matrix(rows: SparseParts, matrix: Matrix) -> Matrix:
    data, indices, start, stop = rows
    product = np.zeros((len(start), matrix.shape[1]))
    for t in range(len(start)):
        for entry in range(start[t], stop[t]):
            value, column = data[entry], indices[entry]
            for j in range(matrix.shape[1]):
                product[t, j] += value * matrix[column, j]
    return product
