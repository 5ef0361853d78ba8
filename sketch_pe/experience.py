"""Steps as an env gave them, and the one place where episode ends become numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketch_pe.arrays import Indices, Mask, Vector
from sketch_pe.rows import Rows
from sketch_pe.transitions import Chunk


class Experience(NamedTuple):
    """T checked steps. Step t goes from `observations[source[t]]` to the observation after it.

    Each observation is held once, so that it is encoded once. `observations` is an array with one
    observation a row, or a list where the space is a Tuple or a Dict.
    """

    observations: Any
    source: Indices
    reward: Vector
    terminated: Mask
    first: Mask
    actions: NDArray[Any] | None = None
    rho: Vector | None = None

    @property
    def steps(self) -> int:
        return len(self.reward)

    def discount(self, gamma: float) -> Vector:
        """0 on termination and γ otherwise, so that a time-out bootstraps."""
        return np.where(self.terminated, 0.0, gamma)

    def chunk(self, rows: Rows, gamma: float) -> Chunk:
        """These steps for a learner, given the features of every one of `observations`."""
        steps = self.steps
        if len(rows) == steps + 1:
            x, x_next = rows[:steps], rows[1:]
        else:
            x, x_next = rows[self.source], rows[self.source + 1]
        rho = np.ones(steps) if self.rho is None else self.rho
        return Chunk(x, self.reward, self.discount(gamma), x_next, self.first, rho)
