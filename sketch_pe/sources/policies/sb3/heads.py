"""From a network's outputs to actions, with noise that we draw, so that torch's RNG is not used.

Each `act` takes one row of outputs and of noise, or a batch of them. Zero noise gives the mode.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from scipy.special import log_expit, log_ndtr, log_softmax, softmax

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.spaces import Space

Rng = np.random.Generator
Numbers = NDArray[Any]

# Two networks agree if their outputs differ by less than this share: more than float32 explains.
AGREEMENT = 1e-4


class Head:
    # The method of a generator that draws the noise.
    distribution: ClassVar[str]

    def __init__(self, space: Any, width: int) -> None:
        """`width` is how many noise values an action takes."""
        self.space, self.width = space, width

    def noise(self, rng: Rng, n: int) -> Matrix:
        return np.asarray(getattr(rng, self.distribution)(size=(n, self.width)))

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        raise NotImplementedError

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        """Of each of a batch of actions, given as rows."""
        raise NotImplementedError

    def mode(self, outputs: Matrix) -> Any:
        return self.act(outputs, np.zeros(self.width))

    def has_modes(self, outputs: Matrix, actions: Numbers) -> bool:
        """Whether these are the likeliest actions, but for ties and rounding."""
        rows = (np.reshape(each, (len(outputs), -1)) for each in (self.mode(outputs), actions))
        best, given = (self.log_probabilities(outputs, each) for each in rows)
        return bool((best - given <= AGREEMENT * abs(outputs).max(axis=1)).all())

    def _shaped(self, actions: Numbers) -> Numbers:
        if len(shape := self.space.shape) != 1:
            actions = actions.reshape(*actions.shape[:-1], *shape)
        return actions.astype(self.space.dtype)


class Categorical(Head):
    """A draw from softmax(outputs), as the largest of the outputs plus Gumbel noise."""

    distribution = "gumbel"

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        return (outputs + noise).argmax(axis=-1)

    def probabilities(self, outputs: Matrix) -> Matrix:
        return np.asarray(softmax(outputs, axis=-1))

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        return _chosen(log_softmax(outputs, axis=1), actions[:, 0])

    def greedy(self, outputs: Matrix) -> Matrix:
        return np.asarray(outputs.argmax(axis=-1)[:, None] == np.arange(self.width), np.float64)


class EpsilonGreedy(Categorical):
    """With probability ε, the noise is infinite on a uniformly chosen action."""

    def __init__(self, space: "Discrete[Any]", epsilon: float) -> None:
        super().__init__(space, int(space.n))
        self.epsilon = epsilon

    def noise(self, rng: Rng, n: int) -> Matrix:
        explores, chosen = rng.random((n, 1)) < self.epsilon, rng.integers(self.width, size=(n, 1))
        return np.where(explores & (chosen == np.arange(self.width)), np.inf, 0.0)

    def probabilities(self, outputs: Matrix) -> Matrix:
        return (1 - self.epsilon) * self.greedy(outputs) + self.epsilon / self.width

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        with np.errstate(divide="ignore"):
            return np.log(_chosen(self.probabilities(outputs), actions[:, 0]))

    def has_modes(self, outputs: Matrix, actions: Numbers) -> bool:
        return Categorical(self.space, self.width).has_modes(outputs, actions)


class MultiCategorical(Head):
    """A `Categorical` for each part of a MultiDiscrete action."""

    distribution = "gumbel"

    def __init__(self, space: Space, sizes: Sequence[int] | Numbers) -> None:
        super().__init__(space, int(np.sum(sizes)))
        self._cuts = np.cumsum(sizes)[:-1]

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        parts = np.split(outputs + noise, self._cuts, axis=-1)
        return self._shaped(np.stack([part.argmax(axis=-1) for part in parts], axis=-1))

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        parts = zip(np.split(outputs, self._cuts, axis=1), actions.T, strict=True)
        return np.asarray(sum(_chosen(log_softmax(part, axis=1), taken) for part, taken in parts))


class Bits(Head):
    """Each bit is set with probability sigmoid(output)."""

    distribution = "logistic"

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        return self._shaped(outputs + noise > 0)

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        return np.asarray(log_expit(np.where(actions, outputs, -outputs)).sum(axis=1))


class Squashed(Head):
    """The outputs are the action, scaled to [−1, 1]. It ignores the noise."""

    distribution = "standard_normal"

    def __init__(self, space: Box) -> None:
        super().__init__(space, space.low.size)
        self.low, self.high = space.low.ravel().astype(float), space.high.ravel().astype(float)

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        return self._clipped(self.low + (outputs + 1) * ((self.high - self.low) / 2))

    def has_modes(self, outputs: Matrix, actions: Numbers) -> bool:
        slack = AGREEMENT * (1 + abs(outputs[:, : self.width]).max(axis=1, keepdims=True))
        return bool((abs(self.mode(outputs) - actions).reshape(len(outputs), -1) <= slack).all())

    def _clipped(self, actions: Numbers) -> Numbers:
        return self._shaped(np.minimum(np.maximum(actions, self.low), self.high))


class Clipped(Squashed):
    """The outputs are the action, once they are brought within its bounds."""

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        return self._clipped(outputs)


class Gaussian(Squashed):
    """The outputs are means, then log deviations. A draw is squashed by tanh, or else clipped."""

    def __init__(self, space: Box, squash: bool, log_limits: tuple[float, float] | None) -> None:
        super().__init__(space)
        self.squash, self.log_limits = squash, log_limits

    def act(self, outputs: Numbers, noise: Numbers) -> Any:
        mean, log_deviation = self._parameters(outputs)
        drawn = mean + np.exp(log_deviation) * noise
        return super().act(np.tanh(drawn), noise) if self.squash else self._clipped(drawn)

    def log_probabilities(self, outputs: Matrix, actions: Numbers) -> Vector:
        """A coordinate on a bound has the mass of all the draws that are clipped or round to it."""
        (mean, log_deviation), low, high = self._parameters(outputs), self.low, self.high
        # So that a bound is still the bound after a trip through float64 or a text file.
        actions = actions.astype(self.space.dtype).astype(float)
        drawn, log_slope = actions, 0.0
        if self.squash:
            ends = np.array([low, high], self.space.dtype)
            gaps = abs(np.nextafter(ends, ends[::-1]) - ends).astype(float)
            least, most = np.maximum(gaps / 2, np.spacing(high - low))
            above, below = np.maximum(actions - low, least), np.maximum(high - actions, most)
            # The inverse of the squashing, and its slope, in forms that are exact near a bound.
            drawn, log_slope = np.log(above / below) / 2, np.log((high - low) / (2 * above * below))
        z = (drawn - mean) / np.exp(log_deviation)
        inside = log_slope - log_deviation - (z * z + np.log(2 * np.pi)) / 2
        cases = [(actions < low) | (actions > high), actions == low, actions == high]
        return np.asarray(
            np.select(cases, [-np.inf, log_ndtr(z), log_ndtr(-z)], inside).sum(axis=1)
        )

    def _parameters(self, outputs: Numbers) -> tuple[Numbers, Numbers]:
        mean, log_deviation = outputs[..., : self.width], outputs[..., self.width :]
        if self.log_limits:
            least, most = self.log_limits
            log_deviation = np.minimum(np.maximum(log_deviation, least), most)
        return mean, log_deviation


def _chosen(table: Matrix, actions: Numbers) -> Vector:
    return np.asarray(table[np.arange(len(table)), actions.astype(int)])
