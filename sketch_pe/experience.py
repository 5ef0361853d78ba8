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
        return self.indexed(rows, gamma).between(0, self.steps)

    def indexed(self, rows: Rows, gamma: float) -> "IndexedChunk":
        """As `chunk`, but without copying dense rows until a part of them is asked for."""
        rho = np.ones(self.steps) if self.rho is None else self.rho
        return IndexedChunk(rows, self.source, self.reward, self.discount(gamma), self.first, rho)


class IndexedChunk(NamedTuple):
    """Step t goes from `rows[source[t]]` to the row after it. `source` must rise."""

    rows: Rows
    source: Indices
    reward: Vector
    discount: Vector
    first: Mask
    rho: Vector

    @property
    def steps(self) -> int:
        return len(self.reward)

    def between(self, start: int, stop: int) -> Chunk:
        rows, source, reward, discount, first, rho = self
        if start > 0 or stop < len(source):
            part = slice(start, stop)
            source, reward, discount = source[part], reward[part], discount[part]
            first, rho = first[part], rho[part]
        steps = len(source)
        low = source.item(0) if steps else 0
        if steps and source.item(-1) == low + steps - 1:
            x, x_next = rows[low : low + steps], rows[low + 1 : low + steps + 1]
        else:
            x, x_next = rows[source], rows[source + 1]
        return Chunk(x, reward, discount, x_next, first, rho)
