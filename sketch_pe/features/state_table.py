"""A table whose entries are differences from a mean."""

import numpy as np

from sketch_pe.core.arrays import Indices
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.spaces import Batch, Space
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features
from sketch_pe.features.one_hot import OneHot


class StateTable(Features):
    """One feature for each of some states of a finite space, and then a constant: sparse rows.

    A ridge then pulls a state that is seldom seen towards the others, and not towards zero.
    """

    kind = "state-table"

    def __init__(self, space: Space, states: Indices, constant: float) -> None:
        """`states` rise, and are numbered as by `OneHot`. Any other has the constant alone."""
        self.space, self._one_hot = space, OneHot(space)
        self._states, self._constant, self.n_features = states, constant, len(states) + 1

    @property
    def row_entries(self) -> int:
        return 2

    def encode(self, observations: Batch) -> Rows:
        state = self._one_hot.state_numbers(observations)
        found = np.minimum(np.searchsorted(self._states, state), len(self._states) - 1)
        data, columns = np.empty((len(state), 2)), np.empty((len(state), 2), np.uint32)
        data[:, 0], data[:, 1] = self._states[found] == state, self._constant
        columns[:, 0], columns[:, 1] = found, len(self._states)
        bounds = np.arange(0, data.size + 1, 2)
        return SparseRows(data.ravel(), columns.ravel(), bounds[:-1], bounds[1:], self.n_features)

    def _state(self) -> State:
        return {"states": self._states, "constant": self._constant}

    def _restore(self, saved: Saved) -> None:
        states = saved.array("states", (None,), np.int64)
        if not (len(states) and (np.diff(states) > 0).all()):
            raise saved.error("states", "does not rise")
        StateTable.__init__(self, self.space, states, saved.number("constant"))
