"""A user's own feature map, checked on every call."""

import copy
from collections.abc import Callable
from typing import cast

import numpy as np
from gymnasium.spaces import Tuple
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import count
from sketch_pe.core.rows import Rows, RowsLike, SparseRows, as_rows
from sketch_pe.core.spaces import ARRAY_SPACES, Batch, Space, as_batch, unflattened
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features


class CustomFeatures(Features):
    """Any callable on a batch. It gets an array of the space's type, or a list of observations."""

    kind = "custom"

    def __init__(self, space: Space, function: Callable[[Batch], RowsLike]) -> None:
        self.space, self.function = space, function
        self._entries: int | None = None
        if hasattr(function, "n_features"):
            self.n_features = count("The feature map's n_features", function.n_features)
        else:
            self.n_features = self._measure()

    def _measure(self) -> int:
        """Try the function on two drawn observations. Only the shape of its answer matters."""
        space = copy.deepcopy(self.space)
        space.seed(0)
        with np.errstate(all="ignore"):
            shape = np.shape(
                cast(ArrayLike, self._call(as_batch(space, [space.sample(), space.sample()])))
            )
        if len(shape) != 2 or shape[0] != 2 or not shape[1]:
            raise ValueError(
                f"For a batch of 2 observations the features have shape {shape}, not (2, d). "
                "A feature map takes a whole batch, and returns one row for each observation."
            )
        return int(shape[1])

    def _call(self, batch: Batch) -> RowsLike:
        if isinstance(self.space, ARRAY_SPACES):
            return self.function(np.array(batch, dtype=self.space.dtype))
        if isinstance(self.space, Tuple) and isinstance(batch, np.ndarray):
            return self.function(unflattened(self.space, batch))
        return self.function(batch)

    @property
    def row_entries(self) -> int:
        return self._entries or self.n_features

    def encode(self, observations: Batch) -> Rows:
        if not len(observations):
            return np.empty((0, self.n_features))
        rows = as_rows("The feature map's result", self._call(observations))
        if rows.shape != (len(observations), self.n_features):
            raise ValueError(
                f"The feature map's result has shape {rows.shape}, but must have shape "
                f"{(len(observations), self.n_features)}: one row for each observation."
            )
        if self._entries is None and isinstance(rows, SparseRows):
            # Now that the rows are known to be sparse, they can come in larger blocks.
            self._entries = max(1, len(rows.parts[0]) // len(rows))
            vars(self).pop("block_rows", None)
        return rows

    def encoding(self, at: Matrix) -> None:
        """The function may give rows of any kind and length, or fail, on any call."""

    def _state(self) -> State:
        return {"n_features": self.n_features}

    def _restore(self, saved: Saved) -> None:
        self.n_features, self._entries = count("n_features", saved.value("n_features")), None
