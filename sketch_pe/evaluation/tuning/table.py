"""The features of a whole run: held if they fit, and otherwise encoded whenever they are read."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.numerics.products import multiply
from sketch_pe.core.numerics.simd import pad
from sketch_pe.core.rows import Rows, SparseRows, dense_rows, public_rows, visited_columns
from sketch_pe.core.spaces import Batch


def pieces(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(at, min(at + size, stop)) for at in range(start, stop, size))


def mean_row(encode: Callable[[Batch], Rows], observations: Batch, block: int) -> Vector:
    parts = pieces(0, len(observations), block)
    total: Any = sum(public_rows(encode(observations[part])).sum(axis=0) for part in parts)
    return np.asarray(total / len(observations))


class RunRows:
    """One row for each observation, indexed as `Rows` are, and best read `block` rows at a time."""

    def __init__(self, encode: Callable[[Batch], Any], observations: Batch, block: int) -> None:
        self.encode: Callable[[Batch], Rows] = encode
        self._observations, self.block = observations, block
        self._held: Rows | None = None

    def __len__(self) -> int:
        return len(self._observations)

    def __getitem__(self, which: slice | Indices) -> Rows:
        if self._held is not None:
            return self._held[which]
        return self.encode(picked(self._observations, which))

    @cached_property
    def _first(self) -> Rows:
        return self[:1]

    @property
    def n_features(self) -> int:
        return int(self._first.shape[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self._first, SparseRows)

    @property
    def is_rough(self) -> bool:
        """Whether the rows are in single precision."""
        return getattr(self._first, "dtype", None) == np.float32

    def visited(self) -> Indices:
        """The features that may be non-zero. There is always one."""
        visited = () if self._held is None else visited_columns(self._held)
        return np.asarray(visited) if len(visited) else np.arange(self.n_features)

    def hold(self) -> Rows:
        """Encode every row, once and for all."""
        if self._held is None:
            parts = list(pieces(0, len(self), self.block))
            if self.is_sparse:
                self._held = _stacked([self[part] for part in parts])
            else:
                rows = np.empty(
                    (len(self), self.n_features), np.float32 if self.is_rough else float
                )
                for part in parts:
                    rows[part] = dense_rows(self[part])
                self._held = rows
        return self._held

    def rotated(self, basis: Matrix) -> "RunRows":
        """The rows times `basis`."""
        padded, k = pad(basis), basis.shape[1]

        def encode(observations: Batch) -> Rows:
            rows = self.encode(observations)
            product = multiply(rows, padded) if isinstance(rows, SparseRows) else rows @ padded
            return np.ascontiguousarray(product[:, :k])

        return RunRows(encode, self._observations, self.block)


def _stacked(blocks: list[Any]) -> SparseRows:
    data, columns, start, stop = zip(*(rows.parts for rows in blocks), strict=True)
    offsets = np.repeat(np.cumsum([0, *map(len, data[:-1])]), [len(each) for each in start])
    starts, stops = (np.concatenate(each) + offsets for each in (start, stop))
    entries = np.concatenate(data), np.concatenate(columns)
    return SparseRows(*entries, starts, stops, blocks[0].shape[1])
