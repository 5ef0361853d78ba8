"""ψ(a): the functions of an action by which a state's features are multiplied."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.spaces import ARRAY_SPACES, Space, export_space, limits, rebuild_space
from sketch_pe.core.state import Saved, State
from sketch_pe.features.columns import places_in

MOST_TERMS, MOST_PAIRS = 2048, 256
# A smaller scale is a stronger ridge: an action's effect is expected to be less than a state's.
# The last is for the indicators of values that have shown no effect of their own.
MAIN_SCALE, FINE_SCALE, SMOOTH_SCALE = 0.4, 0.2, 0.15
# The orders of the cosines that one or two continuous actions get, for what is not quadratic.
COSINES = {1: (3, 4, 5, 6), 2: (3, 4)}
# In standard deviations: continuous actions this close are alike, and this close are the same.
ALIKE, SAME = 0.1, 1e-5


class ActionTerms:
    """An action's numbers, read as codes, as amounts, or in both ways.

    As codes, the main terms are an indicator of each level of each dimension. As amounts, they are
    z and z² for a standardised z. The fine terms after them are products of two dimensions, and
    cosines. In both ways, the indicators come last, as the coded terms.

    Attributes:
        levels: For each dimension, the values that have an indicator, in rising order.
        is_continuous: Whether the main terms are those of amounts.
        is_smooth: For each dimension, whether a whole number is like the levels around it.
        indicators: Where the indicators are among the terms.
        scales: Of each term.
    """

    def __init__(
        self,
        space: Space,
        moments: tuple[Vector, Vector],
        levels: Sequence[Vector],
        is_continuous: bool,
        is_smooth: Mask,
    ) -> None:
        self.space, (self._mean, self._scale), n = space, moments, len(levels)
        self.levels, self.is_continuous, self.is_smooth = levels, is_continuous, is_smooth
        self._sizes = sizes = np.array([len(each) for each in levels])
        # The dimension of the action that each first-order term belongs to.
        self._dimension = np.repeat(np.arange(n), 1 if is_continuous else sizes)
        left, right = np.nonzero(self._dimension[:, None] < self._dimension)
        self._pairs = (left, right) if len(left) <= MOST_PAIRS else (left[:0], right[:0])
        self._orders = np.array(COSINES.get(n, ()) if is_continuous else ())
        self.n_main = len(self._dimension) * (1 + is_continuous)
        self.n_fine = len(self._pairs[0]) + len(self._orders) * n
        self.n_coded = int(sizes.sum()) * is_continuous
        self.indicators = (
            slice(len(self) - self.n_coded, None) if is_continuous else slice(self.n_main)
        )
        coded = np.repeat(np.where(is_smooth, SMOOTH_SCALE, MAIN_SCALE), sizes * is_continuous)
        self.scales = np.append(
            np.repeat([MAIN_SCALE, FINE_SCALE], [self.n_main, self.n_fine]), coded
        )

    @classmethod
    def of_space(cls, space: Space, moments: tuple[Vector, Vector]) -> Self:
        """Amounts in a Box, and else a code for each value that the space has."""
        low, high = limits(space)
        if isinstance(space, Box):
            return cls(space, moments, [np.zeros(0)] * len(low), True, np.ones(len(low), bool))
        require_few(space, (high - low + 1).sum())
        levels = [np.arange(least, most + 1) for least, most in zip(low, high, strict=True)]
        return cls(space, moments, levels, False, np.zeros(len(low), bool))

    def __len__(self) -> int:
        return self.n_main + self.n_fine + self.n_coded

    def __call__(self, actions: Matrix) -> Matrix:
        """A row of terms for each row of numbers. A code that is unknown has no indicator."""
        coded = [
            _indicators(levels, actions[:, at], bool(self.is_smooth[at]))
            for at, levels in enumerate(self.levels)
            if len(levels)
        ]
        if not self.is_continuous:
            first = np.hstack(coded)
            return np.hstack([first, first[:, self._pairs[0]] * first[:, self._pairs[1]]])
        z = (actions - self._mean) / self._scale
        angles = np.pi / 2 * (1 + np.tanh(z / 2))[:, :, None] * self._orders
        fine = [z[:, self._pairs[0]] * z[:, self._pairs[1]], np.cos(angles).reshape(len(z), -1)]
        return np.hstack([z, (z * z - 1) / math.sqrt(2), *fine, *coded])

    @property
    def are_exact(self) -> bool:
        """Whether each action has a main term of its own, so that none is confused with another."""
        return len(self.levels) == 1 and not self.is_continuous

    def in_use(self, terms: Matrix) -> Mask:
        """Which first-order terms are not 0: a code, or a departure from the mean."""
        return np.asarray(abs(terms[:, : len(self._dimension)]) > SAME)

    def untried(self, means: Matrix, tried: Mask) -> Vector:
        """The probability of an action with a term that was never in use, from the terms' means."""
        if not self.is_continuous:
            return np.asarray(1 - self._by_dimension(means[:, self.indicators] * tried).min(axis=1))
        unknown = 1 - self._by_dimension(means[:, self.indicators])
        as_codes = unknown[:, ~self.is_smooth[self._sizes > 0]].max(axis=1, initial=0)
        return np.asarray(np.maximum((self.in_use(means) & ~tried).any(axis=1), as_codes))

    def likeness(self, means: Matrix, others: Matrix) -> Vector:
        """About the probability that two actions are alike, from their rows of mean terms."""
        if not self.is_continuous:
            return np.asarray(self._by_dimension((means * others)[:, self.indicators]).prod(axis=1))
        n = len(self.levels)
        squares = math.sqrt(2) * (means + others)[:, n : 2 * n] + 2
        distances = (squares - 2 * (means * others)[:, :n]).sum(axis=1, dtype=float)
        return np.asarray(np.exp(-np.maximum(distances, 0) / (2 * ALIKE**2)))

    def _by_dimension(self, indicators: Matrix) -> Matrix:
        """Their sum in each dimension that has any."""
        firsts: Indices = (np.cumsum(self._sizes) - self._sizes)[self._sizes > 0]
        return np.asarray(np.add.reduceat(indicators, firsts, axis=1, dtype=float))

    def holds(self, actions: Matrix) -> Mask:
        """Which rows can be valued: members of the space, and amounts wherever they lie."""
        low, high = limits(self.space)
        inside = (actions >= low) & (actions <= high) & (actions == np.floor(actions))
        is_amount = self.is_smooth | isinstance(self.space, Box)
        return np.asarray(np.where(is_amount, np.isfinite(actions), inside).all(axis=1))

    def export(self) -> State:
        return {
            "space": export_space(self.space),
            "mean": self._mean,
            "scale": self._scale,
            "levels": np.concatenate(self.levels),
            "sizes": self._sizes.astype(np.int64),
            "is_continuous": self.is_continuous,
            "is_smooth": self.is_smooth,
        }

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        space = rebuild_space(saved.part("space"))
        shape = (len(limits(space)[0]),)
        moments = saved.array("mean", shape), saved.array("scale", shape)
        if not moments[1].all():
            raise saved.error("scale", "holds 0")
        if not saved.has("levels"):
            # In version 1, the space alone said how actions were read.
            return cls.of_space(space, moments)
        sizes, is_continuous = (
            saved.array("sizes", shape, np.int64),
            saved.value("is_continuous", bool),
        )
        if sizes.min() < (0 if is_continuous else 1) or sizes.sum() > MOST_TERMS:
            raise saved.error("sizes", "is out of range")
        levels = np.split(saved.array("levels", (int(sizes.sum()),)), np.cumsum(sizes)[:-1])
        return cls(space, moments, levels, is_continuous, saved.array("is_smooth", shape, bool))


def require_arrays(space: Space) -> None:
    if not isinstance(space, ARRAY_SPACES):
        raise ValueError(
            "Scoring one policy from another's steps needs Discrete, MultiDiscrete or Box "
            f"actions, not {space}. gymnasium.spaces.flatten_space makes a Box of others."
        )


def require_few(space: Space, n_levels: float) -> None:
    if n_levels > MOST_TERMS:
        raise ValueError(
            f"{space} has over {MOST_TERMS:,} actions, too many to tell apart. Put them into "
            "fewer classes, or if they are amounts, give them a Box space."
        )


def moments_of(actions: Matrix) -> tuple[Vector, Vector]:
    """The mean and the scale that standardise each dimension."""
    mean, deviation = actions.mean(axis=0), actions.std(axis=0)
    return mean, np.where(deviation > 1e-6 * abs(mean), deviation, np.where(mean, abs(mean), 1.0))


def _indicators(levels: Vector, values: Vector, is_smooth: bool) -> Matrix:
    """A value between levels is read off the parabola through the nearest three, if it may be.

    A fraction may always be, since no code is one.
    """
    rows, places = np.zeros((len(values), len(levels))), places_in(levels, values)
    rows[np.arange(len(values)), places] = places >= 0
    if len(levels) < 3:
        return rows
    first, last = 1.5 * levels[0] - 0.5 * levels[1], 1.5 * levels[-1] - 0.5 * levels[-2]
    is_amount = is_smooth | (values != np.floor(values))
    between = np.flatnonzero((places < 0) & is_amount & (values >= first) & (values <= last))
    at = values[between]
    middle = np.clip(np.searchsorted((levels[1:] + levels[:-1]) / 2, at), 1, len(levels) - 2)
    three = [middle - 1, middle, middle + 1]
    for own in range(3):
        a, b, c = (levels[three[(own + other) % 3]] for other in range(3))
        rows[between, three[own]] = (at - b) * (at - c) / ((a - b) * (a - c))
    return rows
