"""One feature for each state."""

import math
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices
from sketch_pe.core.rows import MAX_FEATURES, Rows
from sketch_pe.core.spaces import Space, limits, n_states, points, require_whole
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features, indicator_rows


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
    _n_active = 1
    _value_range = (0, 1)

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
        self._strides = size // np.cumprod(self._high - self._low + 1)

    def _numbers(self, observations: Any) -> Indices:
        at = points(self.space, observations)
        # Checked even here, as an index past the end would send a learner out of bounds.
        require_whole(at, self._low, self._high)
        return np.asarray((at - self._low) @ self._strides, np.int64)

    def _encode(self, observations: Any) -> Rows:
        columns = self._numbers(observations).astype(np.uint32)
        return indicator_rows(columns, len(columns), 1, self.n_features)

    def _state(self) -> State:
        return {}

    def _restore(self, saved: Saved) -> None:
        self._number_states()
