"""From a network's outputs to actions, with noise that we draw, so that torch's RNG is not used.

Each `act` takes one row of outputs and of noise, or a batch of them. Zero noise gives the mode.
"""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from scipy.special import softmax

from sketch_pe.core.arrays import Matrix

Rng = np.random.Generator


class Head:
    # The method of a generator that draws the noise.
    distribution: ClassVar[str]

    def __init__(self, space: Any, width: int) -> None:
        """`width` is how many noise values an action takes."""
        self.space, self.width = space, width

    def noise(self, rng: Rng, n: int) -> Matrix:
        return np.asarray(getattr(rng, self.distribution)(size=(n, self.width)))

    def act(self, outputs: Any, noise: Any) -> Any:
        raise NotImplementedError

    def _shaped(self, actions: Any) -> Any:
        return actions.reshape(*actions.shape[:-1], *self.space.shape).astype(self.space.dtype)


class Categorical(Head):
    """A draw from softmax(outputs), as the largest of the outputs plus Gumbel noise."""

    distribution = "gumbel"

    def act(self, outputs: Any, noise: Any) -> Any:
        return (outputs + noise).argmax(axis=-1)

    def probabilities(self, outputs: Matrix) -> Matrix:
        return np.asarray(softmax(outputs, axis=-1))

    def greedy(self, outputs: Matrix) -> Matrix:
        return np.asarray(outputs.argmax(axis=-1)[:, None] == np.arange(self.width), np.float64)


class EpsilonGreedy(Categorical):
    """With chance ε, the noise is infinite on a uniformly chosen action."""

    def __init__(self, space: Any, epsilon: float) -> None:
        super().__init__(space, int(space.n))
        self.epsilon = epsilon

    def noise(self, rng: Rng, n: int) -> Matrix:
        explores, chosen = rng.random((n, 1)) < self.epsilon, rng.integers(self.width, size=(n, 1))
        return np.where(explores & (chosen == np.arange(self.width)), np.inf, 0.0)

    def probabilities(self, outputs: Matrix) -> Matrix:
        return (1 - self.epsilon) * self.greedy(outputs) + self.epsilon / self.width


class MultiCategorical(Head):
    """A `Categorical` for each part of a MultiDiscrete action."""

    distribution = "gumbel"

    def act(self, outputs: Any, noise: Any) -> Any:
        parts = np.split(outputs + noise, np.cumsum(self.space.nvec)[:-1], axis=-1)
        return self._shaped(np.stack([part.argmax(axis=-1) for part in parts], axis=-1))


class Bits(Head):
    """Each bit is set with chance sigmoid(output)."""

    distribution = "logistic"

    def act(self, outputs: Any, noise: Any) -> Any:
        return self._shaped(outputs + noise > 0)


class Squashed(Head):
    """The outputs are the action, scaled to [−1, 1]. It ignores the noise."""

    distribution = "standard_normal"

    def __init__(self, space: Box) -> None:
        super().__init__(space, space.low.size)
        self.low, self.high = space.low.ravel().astype(float), space.high.ravel().astype(float)

    def act(self, outputs: Any, noise: Any) -> Any:
        return self._clipped(self.low + (outputs + 1) * ((self.high - self.low) / 2))

    def _clipped(self, actions: Any) -> Any:
        return self._shaped(np.minimum(np.maximum(actions, self.low), self.high))


class Gaussian(Squashed):
    """The outputs are means, then log deviations. A draw is squashed by tanh, or else clipped."""

    def __init__(self, space: Box, squash: bool, log_limits: tuple[float, float] | None) -> None:
        super().__init__(space)
        self.squash, self.log_limits = squash, log_limits

    def act(self, outputs: Any, noise: Any) -> Any:
        mean, log_deviation = outputs[..., : self.width], outputs[..., self.width :]
        if self.log_limits:
            least, most = self.log_limits
            log_deviation = np.minimum(np.maximum(log_deviation, least), most)
        drawn = mean + np.exp(log_deviation) * noise
        return super().act(np.tanh(drawn), noise) if self.squash else self._clipped(drawn)
