"""Features that are looked up, as the small built-in envs define theirs."""

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import count, finite_array, require_memory
from sketch_pe.core.rows import Rows
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Batch, Space
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features
from sketch_pe.features.one_hot import OneHot


class Lookup(Features):
    """A row for each Discrete state: given as `rows`, or else drawn with `active` ones in it."""

    kind = "table"

    def __init__(
        self,
        space: Space,
        *,
        rows: ArrayLike | None = None,
        n_features: int = 6,
        active: int = 3,
        seed: int | None = 0,
    ) -> None:
        if not isinstance(space, Discrete):
            raise ValueError(f"A table of features needs Discrete observations, not {space}.")
        if rows is None:
            shape = int(space.n), count("n_features", n_features)
            if count("active", active) > shape[1]:
                raise ValueError(f"active is {active}, but there are only {n_features} features.")
            require_memory(17.0 * shape[0] * shape[1], "This table", "Lower n_features.")
            rows = generator(seed, "table").random(shape).argsort(axis=1) < active
        self.space = space
        self._hold(finite_array("rows", rows).copy())

    def _hold(self, rows: Matrix) -> None:
        self._states = OneHot(self.space)
        if rows.ndim != 2 or len(rows) != self._states.n_features or not rows.size:
            raise ValueError(
                f"rows must have a row for each state of {self.space}, but has shape {rows.shape}."
            )
        self._rows, self.n_features = rows, rows.shape[1]
        self.value_range = rows.min(), rows.max()

    def encode(self, observations: Batch) -> Rows:
        return np.take(self._rows, self._states.state_numbers(observations), axis=0)

    def _state(self) -> State:
        return {"rows": self._rows}

    def _restore(self, saved: Saved) -> None:
        self._hold(saved.array("rows", (None, None)))
