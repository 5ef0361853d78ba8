"""Feature rows that are kept as they arrive, dense or sparse."""

from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, SparseParts, SparseRows, as_rows, dense_rows, public_rows
from sketch_pe.core.state import State


class Growing:
    """An array that can be appended to in amortised constant time."""

    def __init__(self, dtype: DTypeLike, *shape: int) -> None:
        self.array: NDArray[Any] = np.empty((0, *shape), dtype)
        self._room = self.array

    def __len__(self) -> int:
        return len(self.array)

    def append(self, more: NDArray[Any]) -> None:
        used, needed = len(self.array), len(self.array) + len(more)
        if needed > len(self._room):
            self._room = np.empty((2 * needed, *self.array.shape[1:]), self.array.dtype)
            self._room[:used] = self.array
        self._room[used:needed] = more
        self.array = self._room[:needed]

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the spare room behind."""
        return {"array": self.array, "_room": self.array}


class DenseTable:
    def __init__(self, n_features: int) -> None:
        self._rows, self.visited = Growing(np.float64, n_features), np.arange(n_features)

    @property
    def rows(self) -> Matrix:
        return self._rows.array

    @property
    def n_entries(self) -> int:
        return self.rows.size

    def extend(self, rows: Rows) -> None:
        self._rows.append(dense_rows(rows))

    def add(self, x: Rows, x_next: Rows) -> Mask:
        """Append each x and then its x′, leaving out an x that repeats the row before it."""
        x, x_next, fresh = dense_rows(x), dense_rows(x_next), np.ones(len(x), bool)
        fresh[0] = len(self.rows) == 0 or (x[0] != self.rows[-1]).any()
        fresh[1:] = (x[1:] != x_next[:-1]).any(axis=1)
        start = 0
        for t in np.flatnonzero(fresh):
            self._rows.append(x_next[start:t])
            self._rows.append(x[t : t + 1])
            start = int(t)
        self._rows.append(x_next[start:])
        return fresh

    def export(self) -> State:
        return {"dense": self.rows}


class SparseTable:
    """Features are renumbered in the order of their first visit, so no work grows with d."""

    def __init__(self, n_features: int) -> None:
        self._data, self._columns = Growing(np.float64), Growing(np.uint32)
        self._bounds, self._visited = Growing(np.int64), Growing(np.uint32)
        self._bounds.append(np.zeros(1))
        # One more than each feature's new number, and 0 before its first visit.
        self._numbers = np.zeros(n_features, np.uint32)

    @property
    def visited(self) -> Columns:
        return self._visited.array

    @property
    def rows(self) -> SparseRows:
        bounds, width = self._bounds.array, len(self.visited)
        return SparseRows(self._data.array, self._columns.array, bounds[:-1], bounds[1:], width)

    @property
    def n_entries(self) -> int:
        return len(self._data)

    def extend(self, rows: Rows) -> None:
        csr = sparse.csr_array(public_rows(rows))
        self._append(csr.data, csr.indices.astype(np.uint32), csr.indptr[1:].astype(np.int64))

    def add(self, x: Rows, x_next: Rows) -> Mask:
        """Append each x and then its x′, leaving out an x that repeats the row before it."""
        data, columns, bounds = self._data.array, self._columns.array, self._bounds.array
        last = bounds[-2] if len(bounds) > 1 else 0
        previous = (data[last:], self.visited[columns[last:]])
        added = _interleave(_sparse(x).parts, _sparse(x_next).parts, *previous, len(bounds) == 1)
        self._append(*added[:3])
        return added[3]

    def _append(self, data: Vector, columns: Columns, stops: Indices) -> None:
        self._visited.append(_renumber(columns, self._numbers, len(self.visited)))
        self._bounds.append(stops + self.n_entries)
        self._data.append(data)
        self._columns.append(columns)

    def export(self) -> State:
        indices = self.visited[self._columns.array]
        return {"data": self._data.array, "indices": indices, "indptr": self._bounds.array}


def _sparse(rows: Rows) -> SparseRows:
    if isinstance(rows, SparseRows):
        return rows
    return cast(SparseRows, as_rows("x", sparse.csr_array(rows)))


@kernel
def _interleave(
    x: SparseParts, x_next: SparseParts, last_data: Vector, last_columns: Columns, empty: bool
) -> tuple[Vector, Columns, Indices, Mask]:
    steps, size = len(x[2]), 0
    for t in range(steps):
        size += x[3][t] - x[2][t] + x_next[3][t] - x_next[2][t]
    data, columns = np.empty(size), np.empty(size, np.uint32)
    stops, fresh = np.empty(2 * steps, np.int64), np.empty(steps, np.bool_)
    filled = n_rows = 0
    for t in range(steps):
        for side, (values, indices, start, stop) in enumerate((x, x_next)):
            row_data, row_columns = values[start[t] : stop[t]], indices[start[t] : stop[t]]
            if side == 0:
                differs = (empty and t == 0) or len(row_data) != len(last_data)
                for i in range(0 if differs else len(row_data)):
                    differs |= (row_data[i] != last_data[i]) | (row_columns[i] != last_columns[i])
                fresh[t] = differs
                if not differs:
                    continue
            for i in range(len(row_data)):
                data[filled + i], columns[filled + i] = row_data[i], row_columns[i]
            filled += len(row_data)
            stops[n_rows], last_data, last_columns = filled, row_data, row_columns
            n_rows += 1
    return data[:filled], columns[:filled], stops[:n_rows], fresh


@kernel
def _renumber(columns: Columns, numbers: Columns, n_visited: int) -> Columns:
    """Renumber `columns` in place, and return the features that were visited for the first time."""
    new, n_new = np.empty(len(columns), np.uint32), 0
    for entry in range(len(columns)):
        feature = columns[entry]
        if numbers[feature] == 0:
            new[n_new], numbers[feature] = feature, n_visited + n_new + 1
            n_new += 1
        columns[entry] = numbers[feature] - 1
    return new[:n_new]
