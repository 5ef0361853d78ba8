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
from sketch_pe.core.state import Saved, State

Entry = TypeVar("Entry", bound=np.generic)


class Aside(NamedTuple):
    """A step rule's traces, for its compiled loop.

    Attributes:
        counts: How many of its row of `values` and of `columns` are each trace's entries.
        scalars: The one number that the rule carries beside each trace.
    """

    values: Matrix
    columns: Columns
    counts: Indices
    scalars: Vector


class StreamTraces:
    """All that each stream's step hands to its next, by name. Room is made as it is needed."""

    def __init__(self) -> None:
        self.n_streams = 0
        self._rows: dict[str, tuple[Matrix, int]] = {}
        self._asides: dict[str, Aside] = {}

    def turns(self, streams: Indices) -> "Turns":
        self.n_streams = max(self.n_streams, int(streams.max()) + 1)
        return Turns(streams, self)

    def rows(self, name: str, width: int) -> Matrix:
        """A padded row of `width` numbers for each stream, which begins as zeros."""
        old, old_width = self._rows.get(name, (_NO_TRACES.values, 0))
        if (len(old), old_width) != (self.n_streams, width):
            _require_room(self.n_streams, width)
            self._rows[name], kept = (
                (aligned_zeros(self.n_streams, width), width),
                min(width, old_width),
            )
            self._rows[name][0][: len(old), :kept] = old[:, :kept]
        return self._rows[name][0]

    def aside(self, name: str, streams: Indices, x: Rows) -> Aside:
        """With room for every entry that these rows can add to their streams' traces."""
        values, columns, counts, scalars = aside = self._asides.get(name, _NO_TRACES)
        n, width = self.n_streams, x.shape[1]
        if values.shape == (n, width):
            return aside
        if more := n - len(counts):
            counts, scalars = np.pad(counts, (0, more)), np.pad(scalars, (0, more))
        if isinstance(x, SparseRows):
            _, _, start, stop = x.parts
            width = min(int((counts + np.bincount(streams, stop - start, n)).max()), width)
        if more or width > values.shape[1]:
            width = min(max(2 * width, values.shape[1]), x.shape[1])
            _require_room(n, 1.5 * width)
            values, columns = _at_least(values, n, width), _at_least(columns, n, width)
        self._asides[name] = Aside(values, columns, counts, scalars)
        return self._asides[name]

    def export(self) -> State:
        asides = {}
        for name, (values, columns, counts, scalars) in self._asides.items():
            used = np.arange(values.shape[1]) < counts[:, None]
            asides[name] = Aside(values[used], columns[used], counts, scalars)._asdict()
        rows = {name: each[:, :width] for name, (each, width) in self._rows.items()}
        return {"dense": rows, "sparse": asides}

    def restore(self, saved: Saved, n_features: int) -> None:
        self.n_streams = n = len(saved.part("dense").array("episode", (None, 2)))
        for name in saved.value("dense", dict):
            rows = saved.part("dense").array(name, (n, None))
            self.rows(name, rows.shape[1])[:, : rows.shape[1]] = rows
        for name in saved.value("sparse", dict):
            self._asides[name] = _saved_aside(saved.part("sparse").part(name), n, n_features)


class Turns(NamedTuple):
    """The stream of each step of a block, and where their traces are."""

    streams: Indices
    held: StreamTraces


_NO_TRACES = Aside(
    np.zeros((0, 0)), np.zeros((0, 0), np.uint32), np.zeros(0, np.int64), np.zeros(0)
)


def _saved_aside(saved: Saved, n_streams: int, n_features: int) -> Aside:
    counts, entries = saved.array("counts", (n_streams,), np.int64), saved.array("values", (None,))
    places = saved.array("columns", entries.shape, np.uint32)
    if not ((counts >= 0) & (counts <= n_features)).all() or counts.sum() != len(entries):
        raise saved.error("counts", "does not match the traces' entries")
    keys = np.repeat(np.arange(n_streams) * n_features, counts) + places
    if (places >= n_features).any() or len(np.unique(keys)) < len(keys):
        raise saved.error("columns", "is out of range, or repeats a feature")
    _require_room(n_streams, 2 * counts.max(initial=0))
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    values, columns = np.zeros(used.shape), np.zeros(used.shape, np.uint32)
    values[used], columns[used] = entries, places
    return Aside(values, columns, counts, saved.array("scalars", (n_streams,)))


def _at_least(array: NDArray[Entry], n_rows: int, width: int) -> NDArray[Entry]:
    return np.pad(array, [(0, n_rows - len(array)), (0, width - array.shape[1])])


def _require_room(n_streams: int, numbers: float) -> None:
    what = f"A trace for each of {n_streams:,} sub-environments"
    require_memory(8 * n_streams * numbers, what, "Use fewer of them, or fewer features.")
