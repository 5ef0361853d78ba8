"""Steps as an env gave them, and the one place where episode ends become numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.rows import Rows
from sketch_pe.core.transitions import Chunk

# The age of an episode whose reset was not seen. It stays negative however long that goes on.
UNKNOWN_AGE = -(2**62)


@dataclass(slots=True, eq=False)
class Experience:
    """T checked steps. Step t goes from `observations[source[t]]` to the observation after it.

    Attributes:
        observations: Each is held once, so that it is encoded once. An array with one
            observation a row, or a list where the space is a Tuple or a Dict.
        reward: One number a step, or a row of two or more signals.
        first: Where no trace may carry in: at an episode's start, after a gap, and wherever
            the steps pass from one sub-environment to another.
        episode: Tells apart all the episodes of a source, in whichever sub-environment.
        age: The steps since the reset, so 0 at a start state. Negative where it is not known.
        probability: The behaviour's probability of each action, where a log holds it.
        rho: Importance ratios, on the steps of another policy than the one that is scored.
        stream: Which sub-environment took each step, on a vector env.
        tick: Which step of the vector env each was part of, counted from 0.
        weight: How much each step of a log counts, if they do not count alike.
        duration: How long each step of a log took, if they did not take one unit of time each.
        outcomes: A log's further rewards, after the one that is scored, with a column for each.
        row: The place of each step's row in the table that it came from.
        unlinked: Marks a cut episode's last row, of which the reward is known but not the next
            observation. A copy of its own stands in for that.
    """

    observations: Any
    source: Indices
    reward: Vector
    terminated: Mask
    truncated: Mask
    first: Mask
    episode: Indices
    age: Indices
    actions: NDArray[Any] | None = None
    probability: Vector | None = None
    rho: Vector | None = None
    stream: Indices | None = None
    tick: Indices | None = None
    weight: Vector | None = None
    duration: Vector | None = None
    outcomes: Matrix | None = None
    row: Indices | None = None
    unlinked: Mask | None = None

    @staticmethod
    def of_episode(
        number: int, observations: Any, reward: Vector, terminated: Mask, truncated: Mask
    ) -> "Experience":
        """One logged episode, which has an observation more than it has steps."""
        steps = np.arange(len(reward))
        first = np.append(True, (terminated | truncated)[:-1])
        episode = np.full(len(steps), number)
        return Experience(observations, steps, reward, terminated, truncated, first, episode, steps)

    @staticmethod
    def concatenate(parts: Sequence["Experience"]) -> "Experience":
        batches = [part.observations for part in parts]
        joined = np.concatenate(batches) if type(batches[0]) is np.ndarray else [*chain(*batches)]
        offsets = np.cumsum([0, *map(len, batches[:-1])])
        sources = [part.source for part in parts]
        source = np.concatenate(sources) + np.repeat(offsets, [*map(len, sources)])
        columns = zip(*map(step_columns, parts), strict=True)
        stacked: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return Experience(joined, source, *stacked)

    def between(self, start: int, stop: int) -> "Experience":
        """Steps `start` to `stop`, of which there must be at least one."""
        if start == 0 and stop >= len(self.reward):
            return self
        source = self.source[start:stop]
        columns: list[Any] = [
            None if each is None else each[start:stop] for each in step_columns(self)
        ]
        return Experience(
            self.observations[source[0] : source[-1] + 2], source - source[0], *columns
        )

    def last(self, steps: int) -> "Experience":
        return self.between(max(self.steps - steps, 0), self.steps)

    def blocks(self, size: int) -> Iterator["Experience"]:
        return (self.between(start, start + size) for start in range(0, self.steps, size))

    @property
    def steps(self) -> int:
        return len(self.reward)

    @property
    def n_signals(self) -> int:
        return 1 if self.reward.ndim == 1 else self.reward.shape[1]

    def origins(self, steps: slice | Indices | Mask = slice(None)) -> Any:
        """The observations that these steps left, as a batch."""
        return picked(self.observations, self.source[steps])

    def starts(self) -> Any:
        """The observations that followed a reset, as a batch."""
        return self.origins(self.age == 0)

    @property
    def rewards(self) -> Matrix:
        """A column for the reward, and one for each further outcome."""
        if self.outcomes is None:
            return self.reward.reshape(self.steps, -1)
        return np.column_stack([self.reward, self.outcomes])

    def discount(self, gamma: float) -> Vector:
        """0 on termination and γ for each unit of time otherwise, so that a time-out bootstraps."""
        onward = gamma if self.duration is None else gamma**self.duration
        return np.where(self.terminated, 0.0, onward)

    def chunk(self, rows: Rows, gamma: float) -> Chunk:
        """These steps for a learner, given the features of every one of `observations`."""
        return self.indexed(rows, gamma).between(0, self.steps)

    def indexed(self, rows: Rows, gamma: float) -> "IndexedChunk":
        """As `chunk`, but without copying dense rows until a part of them is asked for."""
        rho = np.ones(self.steps) if self.rho is None else self.rho
        return IndexedChunk(rows, self.source, self.reward, self.discount(gamma), self.first, rho)


# The fields after `source`, which have an entry for each step.
step_columns = attrgetter(*Experience.__match_args__[2:])


def picked(observations: Any, which: slice | Indices) -> Any:
    if isinstance(observations, np.ndarray) or isinstance(which, slice):
        return observations[which]
    return [observations[index] for index in which]


def first_steps(experiences: Iterable[Experience], steps: int) -> Iterator[Experience]:
    """The first `steps` steps of a stream. No more of it is read than they need."""
    for experience in experiences:
        if experience.steps:
            yield experience.between(0, steps)
        if (steps := steps - experience.steps) <= 0:
            return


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
