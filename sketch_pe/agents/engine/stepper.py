"""Learning a step at a time, from rows that the caller fills again for each."""

from typing import TYPE_CHECKING

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import Rows
from sketch_pe.core.transitions import Chunk

if TYPE_CHECKING:
    from sketch_pe.agents.base import Learner


class Stepper:
    """Serves any learner. One that can take a step for less has a subclass as its `stepper`."""

    def __init__(self, learner: "Learner", x: Rows, x_next: Rows) -> None:
        reward, first = np.zeros((1, *learner.signal_shape)), np.zeros(1, bool)
        self._learner = learner
        self._step = Chunk(x, reward, np.zeros(1), x_next, first, np.ones(1))

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Whoever is copied with one makes another."""
        return type(None), ()

    def advance(self, reward: float | Vector, discount: float, first: bool) -> float | Vector:
        """Learn the step between the rows, and return the value of x′ after that.

        The caller holds the learner's lock.
        """
        step = self._step
        step.reward[0], step.discount[0], step.first[0] = reward, discount, first
        self._learner.learn(step)
        values = self._learner.predict_rows(step.x_next)
        return values.item() if values.ndim == 1 else values[0]
