"""ψ(a): the functions of an action by which a state's features are multiplied."""

import math
from typing import Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.spaces import ARRAY_SPACES, Space, export_space, limits, rebuild_space
from sketch_pe.core.state import Saved, State

MOST_TERMS, MOST_PAIRS = 2048, 256
# The orders of the cosines that one or two continuous actions get, for what is not quadratic.
COSINES = {1: (3, 4, 5, 6), 2: (3, 4)}
# In standard deviations: continuous actions this close are alike, and this close are the same.
ALIKE, SAME = 0.1, 1e-5


class ActionTerms:
    """The main terms are one-hot in each discrete dimension, or z and z² for a standardised z.

    The fine terms after them are products of two dimensions, and cosines.
    """

    def __init__(self, space: Space, mean: Vector, scale: Vector) -> None:
        self.space, self._mean, self._scale = space, mean, scale
        self.is_continuous = isinstance(space, Box)
        self.low, self.high = limits(space)
        sizes = np.ones(len(mean), int) if self.is_continuous else self.high - self.low + 1
        if sizes.sum() > MOST_TERMS:
            raise ValueError(f"{space} has over {MOST_TERMS:,} actions, too many to tell apart.")
        # The dimension of the action that each first-order term belongs to, and its value there.
        self.dimension = np.repeat(np.arange(len(mean)), sizes.astype(int))
        self._values = np.concatenate([np.arange(size) for size in sizes])
        left, right = np.nonzero(self.dimension[:, None] < self.dimension)
        self._pairs = (left, right) if len(left) <= MOST_PAIRS else (left[:0], right[:0])
        self._orders = np.array(COSINES.get(len(mean), ()) if self.is_continuous else ())
        self.n_main = len(self.dimension) * (1 + self.is_continuous)
        self.n_fine = len(self._pairs[0]) + len(self._orders) * len(mean)

    @classmethod
    def fitted(cls, space: Space, actions: NDArray[np.generic] | None) -> Self:
        if not isinstance(space, ARRAY_SPACES) or actions is None:
            raise ValueError(
                "Scoring one policy from another's steps needs Discrete, MultiDiscrete or Box "
                f"actions, not {space}. gymnasium.spaces.flatten_space makes a Box of others."
            )
        taken = np.asarray(actions, float).reshape(len(actions), -1)
        mean, deviation = taken.mean(axis=0), taken.std(axis=0)
        size = np.where(mean != 0, abs(mean), 1.0)
        return cls(space, mean, np.where(deviation > 1e-6 * abs(mean), deviation, size))

    def __len__(self) -> int:
        return self.n_main + self.n_fine

    def __call__(self, actions: Matrix) -> Matrix:
        """A row of terms for each row of numbers. A discrete action that is unknown has none."""
        if not self.is_continuous:
            first = ((actions - self.low)[:, self.dimension] == self._values).astype(float)
            return np.hstack([first, first[:, self._pairs[0]] * first[:, self._pairs[1]]])
        z = (actions - self._mean) / self._scale
        angles = np.pi / 2 * (1 + np.tanh(z / 2))[:, :, None] * self._orders
        fine = [z[:, self._pairs[0]] * z[:, self._pairs[1]], np.cos(angles).reshape(len(z), -1)]
        return np.hstack([z, (z * z - 1) / math.sqrt(2), *fine])

    def in_use(self, terms: Matrix) -> Mask:
        """Which first-order terms are not 0: a discrete value, or a departure from the mean."""
        return np.asarray(abs(terms[:, : len(self.dimension)]) > SAME)

    def untried(self, means: Matrix, tried: Mask) -> Vector:
        """The probability of an action with a term that was never in use, from the terms' means."""
        if self.is_continuous:
            return np.asarray((self.in_use(means) & ~tried).any(axis=1), float)
        return np.asarray(1 - self._by_dimension(means[:, : self.n_main] * tried).min(axis=1))

    def likeness(self, means: Matrix, others: Matrix) -> Vector:
        """About the probability that two actions are alike, from their rows of mean terms."""
        if not self.is_continuous:
            return np.asarray(self._by_dimension((means * others)[:, : self.n_main]).prod(axis=1))
        n = len(self.dimension)
        squares = math.sqrt(2) * (means + others)[:, n : 2 * n] + 2
        distances = (squares - 2 * (means * others)[:, :n]).sum(axis=1, dtype=float)
        return np.asarray(np.exp(-np.maximum(distances, 0) / (2 * ALIKE**2)))

    def _by_dimension(self, terms: Matrix) -> Matrix:
        firsts = np.searchsorted(self.dimension, np.arange(len(self.low)))
        return np.asarray(np.add.reduceat(terms, firsts, axis=1, dtype=float))

    def holds(self, actions: Matrix) -> Mask:
        """Which rows are actions of the space. A Box's bounds are left to the env."""
        inside = (actions >= self.low) & (actions <= self.high) & (actions == np.floor(actions))
        return np.asarray((np.isfinite(actions) if self.is_continuous else inside).all(axis=1))

    def export(self) -> State:
        return {"space": export_space(self.space), "mean": self._mean, "scale": self._scale}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        space = rebuild_space(saved.part("space"))
        shape = (len(limits(space)[0]),)
        if not (scale := saved.array("scale", shape)).all():
            raise saved.error("scale", "holds 0")
        return cls(space, saved.array("mean", shape), scale)
