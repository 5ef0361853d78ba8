"""A trace for each of many streams, whose steps come to one learner in any order.

Between blocks the traces are all held here, and none by the learner.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Columns, Indices, Matrix, Vector
from sketch_pe.core.checks import require_memory
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows, SparseRows

Entry = TypeVar("Entry", bound=np.generic)


class Aside(NamedTuple):
    """A step rule's traces, for its compiled loop.

    Attributes:
        streams: The stream of each step.
        counts: How many of its row of `values` and of `columns` are each trace's entries.
        scalars: The one number that the rule carries beside each trace.
    """

    streams: Indices
    values: Matrix
    columns: Columns
    counts: Indices
    scalars: Vector


class StreamTraces:
    """All that each stream's step hands to its next. Room is made as it is needed."""

    def __init__(self) -> None:
        none, empty = np.zeros(0, np.int64), np.zeros((0, 0))
        self._memory, self._sketched = np.zeros((0, 2)), empty
        self._aside = Aside(none, empty, empty.astype(np.uint32), none, np.zeros(0))

    def memory(self, streams: Indices) -> Matrix:
        """A row for each stream, as `Stream.carried` holds one's."""
        self._memory = _at_least(self._memory, streams.max() + 1, 2)
        return self._memory

    def sketched(self, width: int) -> Matrix:
        """A row for each stream that `memory` has, of a sketched trace."""
        if self._sketched.shape != (len(self._memory), width):
            _require_room(len(self._memory), width)
            old, self._sketched = self._sketched, aligned_zeros(len(self._memory), width)
            self._sketched[: len(old), : old.shape[1]] = old
        return self._sketched

    def aside(self, streams: Indices, x: Rows) -> Aside:
        """With room for every entry that these rows can add to their streams' traces."""
        _, values, columns, counts, scalars = self._aside
        n, width = len(self._memory), x.shape[1]
        if len(counts) < n:
            more = 0, n - len(counts)
            counts, scalars = np.pad(counts, more), np.pad(scalars, more)
        if isinstance(x, SparseRows):
            _, _, start, stop = x.parts
            width = min(int((counts + np.bincount(streams, stop - start, n)).max()), width)
        if n > len(values) or width > values.shape[1]:
            width = min(max(2 * width, values.shape[1]), x.shape[1])
            _require_room(n, 1.5 * width)
            values, columns = _at_least(values, n, width), _at_least(columns, n, width)
        self._aside = Aside(streams, values, columns, counts, scalars)
        return self._aside


def _at_least(array: NDArray[Entry], n_rows: int, width: int) -> NDArray[Entry]:
    more = max(n_rows - len(array), 0), max(width - array.shape[1], 0)
    return np.pad(array, [(0, each) for each in more]) if any(more) else array


def _require_room(n_streams: int, numbers: float) -> None:
    what = f"A trace for each of {n_streams:,} sub-environments"
    require_memory(8 * n_streams * numbers, what, "Use fewer of them, or fewer features.")
