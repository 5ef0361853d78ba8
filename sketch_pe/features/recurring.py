"""A table of the states that a log holds, whatever their type."""

import numpy as np

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.keys import fingerprints
from sketch_pe.core.rows import SparseRows, indicator_rows
from sketch_pe.core.spaces import Batch, Space, points
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features
from sketch_pe.features.columns import places_in
from sketch_pe.features.landmarks import Landmarks


def state_keys(space: Space, observations: Batch) -> Vector:
    """Each state's fingerprint, in the precision of its space."""
    at = points(space, observations)
    return fingerprints(at.astype(np.float32) if space.dtype == np.float32 else at)


class RecurringStates(Features):
    """One feature for each known state, and a last one for all others: sparse rows.

    States are known by their fingerprints alone. Where they are amounts, any other counts as the
    known state by the nearest of some landmarks.
    """

    kind = "recurring-states"
    n_active = 1
    value_range = (0, 1)

    def __init__(
        self, space: Space, keys: Vector, nearby: tuple[Landmarks, Vector] | None = None
    ) -> None:
        """`keys` rise. `nearby` has the key of a known state for each of the landmarks' centres."""
        self.space, self._keys, self._nearby = space, keys, nearby
        self.n_features = len(keys) + 1

    def state_numbers(self, observations: Batch) -> Indices:
        keys = state_keys(self.space, observations)
        if self._nearby and (unknown := places_in(self._keys, keys) < 0).any():
            landmarks, known = self._nearby
            others = points(self.space, observations)[unknown]
            keys[unknown] = known[landmarks.squared_distances(others).argmin(axis=1)]
        return places_in(self._keys, keys) % self.n_features

    def encode(self, observations: Batch) -> SparseRows:
        columns = self.state_numbers(observations).astype(np.uint32)
        return indicator_rows(columns, len(columns), 1, self.n_features)

    def _state(self) -> State:
        nearby = self._nearby and {"landmarks": self._nearby[0].export(), "keys": self._nearby[1]}
        return {"keys": self._keys, "nearby": nearby}

    def _restore(self, saved: Saved) -> None:
        keys, nearby = saved.array("keys", (None,)), None
        if not (len(keys) and (np.diff(keys) > 0).all()):
            raise saved.error("keys", "does not rise")
        if saved.has("nearby"):
            landmarks = Landmarks.rebuild((own := saved.part("nearby")).part("landmarks"))
            nearby = landmarks, own.array("keys", (landmarks.n_features - 1,))
        RecurringStates.__init__(self, self.space, keys, nearby)
