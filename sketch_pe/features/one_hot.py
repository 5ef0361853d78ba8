"""One feature for each state."""

import math
from collections.abc import Callable

import numpy as np

from sketch_pe.core.arrays import Columns, Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import MAX_FEATURES, SparseRows, indicator_rows
from sketch_pe.core.spaces import Batch, Space, limits, n_states, points, require_whole
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features


class OneHot(Features):
    """A table: one feature for each observation of a finite space, as sparse rows.

    States are numbered from 0, with the last dimension varying fastest.

    Args:
        space: The observation space.

    Example:
        >>> spe.OneHot(gym.spaces.Discrete(3))([2]).toarray()
        array([[0., 0., 1.]])
    """

    kind = "one-hot"
    n_active = 1
    value_range = (0, 1)

    def __init__(self, space: Space) -> None:
        self.space = space
        self._number_states()

    def _number_states(self) -> None:
        size = n_states(self.space)
        if size > MAX_FEATURES:
            many = "infinitely many" if math.isinf(size) else f"{size:.3g}"
            raise ValueError(
                f"OneHot takes at most {MAX_FEATURES:,} states, but {self.space} has {many}. "
                "Use RandomFourier or TileCoder."
            )
        self.n_features = int(size)
        self._low, self._high = limits(self.space)
        self._strides = np.asarray(size // np.cumprod(self._high - self._low + 1), np.float64)

    def state_numbers(self, observations: Batch) -> Indices:
        return self.encode(observations).parts[1].astype(np.int64)

    def encode(self, observations: Batch) -> SparseRows:
        rows, fill = self.encoding(points(self.space, observations))
        fill()
        return rows

    def encoding(self, at: Matrix) -> tuple[SparseRows, Callable[[], None]]:
        columns = np.empty(len(at), np.uint32)

        def fill() -> None:
            # Checked even here, as an index past the end would send a learner out of bounds.
            if not _find_states(at, self._low, self._high, self._strides, columns):
                require_whole(at, self._low, self._high)

        return indicator_rows(columns, len(at), 1, self.n_features), fill

    def _state(self) -> State:
        return {}

    def _restore(self, saved: Saved) -> None:
        self._number_states()


@kernel
def _find_states(at: Matrix, low: Vector, high: Vector, strides: Vector, columns: Columns) -> bool:
    """Say whether every point was a state."""
    for t in range(len(at)):
        number = 0.0
        for j in range(len(low)):
            if not (low[j] <= at[t, j] <= high[j] and at[t, j] == np.floor(at[t, j])):
                return False
            number += (at[t, j] - low[j]) * strides[j]
        columns[t] = number
    return True
