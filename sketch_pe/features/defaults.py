"""Features for an env that brings none."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.spaces import Batch, Space, leaves, limits, n_states, points
from sketch_pe.features.base import Features
from sketch_pe.features.inputs import tamed
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.random_fourier import RandomFourier

MAX_TABLE_STATES = 4096
# An image of more numbers than this has no default features.
MAX_IMAGE_ENTRIES = 2048


def needs_sample(space: Space) -> bool:
    """Whether the default features are scaled from a sample. Refuses a space that has none."""
    for leaf in leaves(space):
        if _is_image(leaf):
            raise ValueError(
                f"Observations of shape {leaf.shape} look like images, too large for default "
                "features. Pass as features= a function from a batch of observations to an (n, d) "
                "array, such as a trained network's last hidden layer."
            )
    return not (isinstance(space, Discrete) or n_states(space) <= MAX_TABLE_STATES)


def _is_image(space: Space) -> bool:
    if not isinstance(space, Box) or space.low.size <= MAX_IMAGE_ENTRIES:
        return False
    return len(space.shape) >= 3 or (len(space.shape) == 2 and space.dtype == np.uint8)


def default_features(space: Space, sample: Batch | None, *, seed: int | None) -> Features:
    """One-hot on a small space, else random Fourier features standardised by the batch `sample`."""
    if not needs_sample(space):
        return OneHot(space)
    return RandomFourier(space, seed=seed, **moments(space, sample))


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
