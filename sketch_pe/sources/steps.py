"""Checked steps as Python holds them most cheaply, until there are enough to make arrays of."""

from itertools import chain, compress, pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.observations import held_dtype, is_short

N_FIELDS = 9


class Steps:
    """Steps that wait to be drained into an `Experience`. One thread may take as another adds.

    Attributes:
        waiting: For each, (origin, reached, reward, terminated, truncated, first, episode, age,
            action).
    """

    def __init__(self, space: Space, keeps_actions: bool = False) -> None:
        self.space, self._keeps_actions = space, keeps_actions
        self._is_short, self._stacks = is_short(space), isinstance(space, ARRAY_SPACES)
        self._dtype = held_dtype(space) if self._stacks else None
        self._is_bytes = isinstance(space, Box) and self._dtype == np.uint8
        self.waiting: list[tuple[Any, ...]] = []

    @property
    def steps(self) -> int:
        return len(self.waiting)

    def drain(self) -> Experience:
        """Hand over the steps so far. The next step follows on from the last of them."""
        steps, array = self.waiting[:], np.array
        del self.waiting[: len(steps)]
        # Turning them with zip would make an object for each, and set off the garbage collector.
        entries = [*chain.from_iterable(steps)]
        columns = (entries[field::N_FIELDS] for field in range(N_FIELDS))
        origin, reached, reward, terminated, truncated, first, episode, age, action = columns
        observations: list[Any] = []
        source: list[int] = []
        # Between these, each step leaves from where the last arrived.
        cuts = [0, *compress(range(1, len(first)), first[1:]), len(first)] if steps else []
        for start, stop in pairwise(cuts):
            source += range(len(observations), len(observations) + stop - start)
            observations.append(origin[start])
            observations += reached[start:stop]
        has_actions = self._keeps_actions and steps and action[0] is not None
        return Experience(
            self._batch(observations),
            array(source, np.int64),
            array(reward, np.float64),
            array(terminated, np.bool_),
            array(truncated, np.bool_),
            array(first, np.bool_),
            array(episode, np.int64),
            array(age, np.int64),
            array(action) if has_actions else None,
        )

    def segments(self) -> list[Experience]:
        return [self.drain()] if self.waiting else []

    def _batch(self, observations: list[Any]) -> Any:
        if self._is_short and len(observations) > 2:
            # NumPy takes twice as long over nested lists.
            flat = np.fromiter(chain.from_iterable(observations), self._dtype)
            return flat.reshape(len(observations), -1)
        if not self._stacks:
            return observations
        # Frames stay bytes only where the env has given nothing else.
        return np.array(observations, None if self._is_bytes else self._dtype)
