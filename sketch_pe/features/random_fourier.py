"""Random Fourier features (Rahimi & Recht, 2007)."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.checks import count, finite_array, positive, require_memory
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space, limits, n_dimensions
from sketch_pe.features.base import require_room
from sketch_pe.features.cosines import Cosines
from sketch_pe.features.inputs import SmoothInputs
from sketch_pe.features.scaling import one_or_each


class RandomFourier(Cosines):
    """A constant ½, then cosines whose inner products approach exp(−‖u − u′‖²/2ℓ²): dense rows.

    Here u = (s − mean)/scale. A `Discrete` part of up to 256 values has no order, so it enters as
    a one-hot vector. The number of features does not grow with the dimension.

    Args:
        space: The observation space.
        n_features: The number of features, the constant included.
        length_scale: ℓ. By default it grows with the dimension, as distances do.
        mean: One value or one for each dimension. By default the middle of the bounds, or 0.
        scale: Likewise. By default the standard deviation of a uniform draw from the bounds, or 1.
        seed: Draws the frequencies and phases.

    Example:
        >>> spe.RandomFourier(gym.spaces.Box(0, 1, (20,)), n_features=64)(np.zeros((3, 20))).shape
        (3, 64)
    """

    kind = "random-fourier"

    def __init__(
        self,
        space: Space,
        *,
        n_features: int = 1024,
        length_scale: float | None = None,
        mean: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        seed: int | None = 0,
    ) -> None:
        self.space, n, d = space, n_dimensions(space), count("n_features", n_features, least=2)
        inputs = self._inputs
        require_room(d, "random Fourier features", "Lower n_features.")
        require_memory(16 * len(inputs) * d, "The frequencies", "Lower n_features.")
        length = default_length_scale(space) if length_scale is None else length_scale
        low, high = np.where(np.isfinite(limits(space)).all(axis=0), limits(space), 0.0)
        mean = (low + high) / 2 if mean is None else mean
        scale = np.where(high > low, (high - low) / math.sqrt(12), 1) if scale is None else scale
        origin = np.array(one_or_each("mean", mean, n, finite_array))[inputs.dimension]
        spread = np.array(one_or_each("scale", scale, n, positive))[inputs.dimension]
        # Half a unit, so that two categories are as far apart as the ends of an ordered range.
        origin[inputs.is_category], spread[inputs.is_category] = 0.0, 0.5

        rng = generator(seed, "random fourier")
        frequency = rng.normal(size=(len(origin), d)) / spread[:, None]
        frequency /= math.tau * positive("length_scale", length)
        phase, amplitude = rng.random(d), np.full(d, math.sqrt(2 / (d - 1)))
        frequency[:, 0], phase[0], amplitude[0] = 0.0, 0.0, 0.5
        self._hold(origin, frequency, phase, amplitude)

    @cached_property
    def _inputs(self) -> SmoothInputs:
        return SmoothInputs(self.space)


def default_length_scale(space: Space) -> float:
    return length_scale_for(n_dimensions(space))


def length_scale_for(n_inputs: float) -> float:
    return float(0.5 * n_inputs**0.8)
