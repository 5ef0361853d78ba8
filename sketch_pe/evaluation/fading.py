"""What a half-life leaves of the past, for checks that must forget as their learner does."""

import math
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.types import Values

# In half-lives: the steps that the values are judged by, those that show whether the values lag,
# and the age at which a step has no weight left to speak of.
RECENT, LATEST, FORGOTTEN = 3.0, 0.5, 10.0
FEWEST_STEPS = 64
# Rewards have shifted if the last few of these batches differ by this many standard errors.
BATCHES, LAST_BATCHES, SHIFTED = 24, 4, 3.0


class Fading(NamedTuple):
    """A step's weight halves in `half_life` steps. By default it never does."""

    half_life: float = math.inf

    @property
    def forgets(self) -> bool:
        return self.half_life < math.inf

    def kept(self, age: Values) -> Values:
        """The weight of what happened `age` steps ago."""
        return 0.5 ** (age / self.half_life)

    def remembered(self, steps: int) -> float:
        """Kish's (Σw)²/Σw² over the weights of so many steps. It tends to 2.9 half-lives."""
        rate = math.log(2) / self.half_life / 2
        return math.tanh(rate * steps) / math.tanh(rate) if self.forgets else steps

    def steps_in(self, half_lives: float, most: int) -> int:
        return int(min(max(half_lives * self.half_life, FEWEST_STEPS), most))


def have_shifted(rewards: Vector) -> list[bool]:
    """For each signal, whether its mean has lately moved. That shows well before any return does.

    The noise is read from successive differences, which one jump hardly raises.
    """
    if len(rewards) < BATCHES:
        return [False] * np.size(rewards[0])
    means = np.array([batch.mean(axis=0) for batch in np.array_split(rewards, BATCHES)])
    shift = means[-LAST_BATCHES:].mean(axis=0) - means[:-LAST_BATCHES].mean(axis=0)
    variance = np.square(np.diff(means, axis=0)).mean(axis=0) / 2
    stderr = np.sqrt(variance * (1 / LAST_BATCHES + 1 / (BATCHES - LAST_BATCHES)))
    return [*map(bool, np.ravel(abs(shift) > SHIFTED * stderr + 1e-9 * abs(means[-1])))]
