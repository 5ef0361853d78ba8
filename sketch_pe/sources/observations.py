"""Checking and copying observations as an env gives them, and how many fit in a buffer."""

import copy
from collections.abc import Callable
from math import isfinite, prod
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from numpy import ndarray
from numpy.typing import NDArray

from sketch_pe.core.spaces import ARRAY_SPACES, Space, as_batch, limits, subspaces

# Up to this many entries, an observation is checked and copied fastest as a Python list.
SHORT = 64
# What a buffer of steps may hold, and what a step takes beside its observation.
BUFFER_BYTES, STEP_BYTES = 2**23, 80


def is_short(space: Space) -> bool:
    shape = space.shape or ()
    return isinstance(space, ARRAY_SPACES) and len(shape) == 1 and 0 < shape[0] <= SHORT


def held_dtype(space: Space) -> np.dtype[Any]:
    """Of a batch from an array space, as `as_batch` has it: float64 for a Box, but for frames."""
    empty: NDArray[Any] = as_batch(space, np.zeros((0, *(space.shape or ())), space.dtype))
    return empty.dtype


def steps_that_fit(space: Space) -> int:
    return max(BUFFER_BYTES // (held_bytes(space) + STEP_BYTES), 1)


def held_bytes(space: Space) -> int:
    if isinstance(space, ARRAY_SPACES):
        return prod(space.shape or ()) * held_dtype(space).itemsize
    return sum(map(held_bytes, subspaces(space).values()))


class ObservationCheck:
    """Its quick tests only ever accept. Anything else goes to `as_batch`, which has the last word.

    Attributes:
        copy: Checks and copies one observation. A short array becomes a list.
    """

    def __init__(self, space: Space) -> None:
        self._space, self._shape = space, space.shape or ()
        self.copy: Callable[[object], Any] = self._any
        # The kinds of array that can pass the quick tests, and the range of a finite space.
        self._kinds, self._range = "", range(0)
        self._are_frames = isinstance(space, Box) and held_dtype(space) == np.uint8
        if isinstance(space, Box):
            self._kinds = "fiu"
            self.copy = self._short_box if is_short(space) else self._array
        elif isinstance(space, ARRAY_SPACES):
            low, high = limits(space)
            self._kinds, self._range = "iu", range(int(low.max()), int(high.min()) + 1)
            self.copy = self._index if isinstance(space, Discrete) else self._array
        elif isinstance(space, Tuple) and all(isinstance(part, Discrete) for part in space):
            pairs = zip(*limits(space), strict=True)
            self._ranges = [range(int(low), int(high) + 1) for low, high in pairs]
            self.copy = self._indices
        self._is_short = is_short(space)

    def passes(self, batch: object, n: int) -> bool:
        """Whether this is surely an array of `n` good observations."""
        return type(batch) is ndarray and batch.shape == (n, *self._shape) and self._is_good(batch)

    def _is_good(self, array: NDArray[Any]) -> bool:
        if self._are_frames:
            return bool(array.dtype == np.uint8)
        if array.dtype.kind not in self._kinds:
            return False
        if self._kinds == "fiu":
            return array.dtype.kind != "f" or isfinite(np.vdot(array, array))
        if 0 < array.size <= SHORT:
            entries = array.ravel().tolist()
            return min(entries) in self._range and max(entries) in self._range
        return int(array.min()) in self._range and int(array.max()) in self._range

    def _any(self, observation: object) -> object:
        checked = as_batch(self._space, [observation])[0]
        # Stacking has already copied the members of an array space.
        return checked if self._kinds else copy.deepcopy(checked)

    def _short_box(self, observation: object) -> object:
        if type(observation) is ndarray and observation.shape == self._shape:
            entries = observation.tolist()
            if observation.dtype.kind in "fiu" and isfinite(sum(entries)):
                return entries
        return self._any(observation)

    def _array(self, observation: object) -> object:
        if (
            type(observation) is ndarray
            and observation.shape == self._shape
            and self._is_good(observation)
        ):
            return observation.tolist() if self._is_short else observation.copy()
        return self._any(observation)

    def _index(self, observation: object) -> object:
        if type(observation) is int and observation in self._range:
            return observation
        if isinstance(observation, np.integer) and int(observation) in self._range:
            return observation
        return self._any(observation)

    def _indices(self, observation: object) -> object:
        if type(observation) is tuple and len(observation) == len(self._ranges):
            pairs = zip(observation, self._ranges, strict=True)
            if all(type(each) is int and each in allowed for each, allowed in pairs):
                return observation
        return self._any(observation)
