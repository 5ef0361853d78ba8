"""Observations as the numbers that a smooth feature map takes, and their robust scales."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.spaces import Batch, Space, leaves, limits, n_dimensions, points

MAX_CATEGORIES = 256
# A reading is wild if it lies this many times the width of the bulk outside the bulk.
WILD = 3


class SmoothInputs:
    """A `Discrete` part of up to 256 values has no order, so it enters as a one-hot vector.

    Attributes:
        dimension: The dimension of the observation that each input comes from.
        is_category: Whether each input indicates one value of that dimension.
    """

    def __init__(self, space: Space, most_categories: int = MAX_CATEGORIES) -> None:
        values: list[NDArray[np.int64] | Vector] = []
        for leaf in leaves(space):
            if isinstance(leaf, Discrete) and leaf.n <= most_categories:
                values.append(leaf.start + np.arange(leaf.n))
            else:
                values += [np.array([np.nan])] * n_dimensions(leaf)
        self.dimension: Indices = np.repeat(np.arange(len(values)), [len(v) for v in values])
        self._space, self._category = space, np.concatenate(values, dtype=float)
        self.is_category = ~np.isnan(self._category)
        self._has_categories = bool(self.is_category.any())

    def __len__(self) -> int:
        return len(self.dimension)

    def __call__(self, observations: Batch) -> Matrix:
        at = points(self._space, observations)
        if not self._has_categories:
            return at
        at = np.take(at, self.dimension, axis=1)
        return np.where(self.is_category, at == self._category, at)


def tamed(sample: Matrix) -> tuple[Matrix, Vector]:
    """The sample with its wild readings pulled in, and the width of each dimension's bulk.

    The bulk is the middle 90%. Where that is one value, it is the middle 98%, and else all.
    """
    lows, highs = np.quantile(sample, [[0.05, 0.01, 0], [0.95, 0.99, 1]], axis=0)
    moves = highs - lows > 1e-9 * np.maximum(abs(lows), abs(highs))
    level, each = moves.argmax(axis=0), np.arange(sample.shape[1])
    low, high = lows[level, each], highs[level, each]
    width = np.where(moves.any(axis=0), high - low, 0.0)
    return np.clip(sample, low - WILD * width, high + WILD * width), width


def moments(space: Space, sample: Batch | None) -> dict[str, Any]:
    """The `mean` and `scale` that standardise a batch of observations."""
    if sample is None:
        return {}
    at, _ = tamed(points(space, sample))
    mean, deviation = at.mean(axis=0), at.std(axis=0)
    low, high = limits(space)
    # A dimension that has not moved yet may do so later, and then by a share of its range.
    resting = np.where(np.isfinite(high - low) & (high > low), (high - low) / 2, 1.0)
    moved = deviation > 1e-9 * np.abs(mean)
    return {"mean": mean, "scale": np.where(moved, deviation, resting)}
