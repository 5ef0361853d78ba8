"""A vector env's checked batches, and the arithmetic that links them into steps."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.observations import held_dtype

# How a sub-environment came to an observation. A step is SKIPPED if its reward is bad or only
# fills in for a reset, and LOST if not even its observation is known. From RESET on, an episode
# opens, and from RESUMED on, its age is not known.
STEPPED, SKIPPED, SKIPPED_TO_END, RESET, RESUMED, LOST = range(6)


class Round(NamedTuple):
    """What one call showed of some sub-environments. The last four are of those that STEPPED."""

    tick: int
    streams: Indices
    kinds: NDArray[np.int8]
    observations: NDArray[Any]
    reward: Vector | None = None
    terminated: Mask | None = None
    truncated: Mask | None = None
    actions: NDArray[Any] | None = None


class Rounds:
    """Rounds that wait to be drained into an `Experience`. One thread may take as another adds."""

    def __init__(self, space: Space, n: int) -> None:
        self.waiting: list[Round] = []
        self._space, self._n, self._episodes = space, n, 0
        is_array = isinstance(space, ARRAY_SPACES)
        shape = (n, *(space.shape or ())) if is_array else n
        # Where the last drain left each sub-environment, as a round that comes before the rest.
        blank = np.zeros(shape, held_dtype(space) if is_array else object)
        self._last = Round(0, np.arange(n), np.full(n, LOST, np.int8), blank)
        self._episode, self._age = np.full(n, -1), np.full(n, UNKNOWN_AGE)

    @property
    def steps(self) -> int:
        rounds = [self._last, *self.waiting]
        return int(np.count_nonzero(_Rows.of(rounds).is_step))

    def drain(self) -> Experience | None:
        """Each sub-environment's steps in turn, the first of which is marked `first`."""
        rounds = self.waiting[:]
        del self.waiting[: len(rounds)]
        if not rounds:
            return None
        rounds.insert(0, self._last)
        rows = _Rows.of(rounds)
        order, is_step = rows.order, rows.is_step
        episode, age = self._clocks(rows)
        seen = np.concatenate([each.observations for each in rounds])

        last = np.bincount(rows.streams).cumsum() - 1
        kinds = np.where(rows.is_origin[last], SKIPPED, LOST).astype(np.int8)
        self._last = Round(0, self._last.streams, kinds, seen[order[last]])
        self._episode, self._age = episode[last], age[last]

        (origins,) = is_step[1:].nonzero()
        if not len(origins):
            return None
        is_held = is_step.copy()
        is_held[origins] = True
        reached = order[origins + 1]
        among_stepped = (rows.kinds == STEPPED).cumsum()[reached] - 1
        actions = [each.actions for each in rounds if each.actions is not None]
        ticks = np.repeat([each.tick for each in rounds], [len(each.kinds) for each in rounds])
        reward = np.concatenate([each.reward for each in rounds if each.reward is not None])
        return Experience(
            self._batch(seen[order[is_held]]),
            is_held.cumsum()[origins] - 1,
            reward[among_stepped].astype(np.float64, copy=False),
            rows.terminated[among_stepped],
            rows.truncated[among_stepped],
            ~is_step[origins],
            episode[origins],
            age[origins],
            np.concatenate(actions)[among_stepped] if actions else None,
            stream=rows.streams[reached],
            tick=ticks[reached],
        )

    def _clocks(self, rows: "_Rows") -> tuple[Indices, Indices]:
        """The episode and the age of each row's sub-environment after it, in `rows.order`."""
        n, kinds = self._n, rows.kinds
        opens = rows.ended | (kinds >= RESET)
        opens[:n] = False
        episode = opens.cumsum() + (self._episodes - 1)
        self._episodes = episode.item(-1) + 1
        # An env that resets itself takes one step more to reach its next start state.
        age = np.where(kinds >= RESUMED, UNKNOWN_AGE, -rows.ended.astype(np.int64))
        opens[:n], episode[:n], age[:n] = True, self._episode, self._age
        places = np.arange(len(kinds))
        opened = np.maximum.accumulate(places * opens[rows.order])
        opener = rows.order[opened]
        return episode[opener], age[opener] + (places - opened)

    def _batch(self, seen: NDArray[Any]) -> Any:
        if not isinstance(self._space, ARRAY_SPACES):
            return seen.tolist()
        return seen if isinstance(self._space, Box) else seen.astype(self._space.dtype, copy=False)


class _Rows(NamedTuple):
    """A row for each observation of some rounds, in the order of time.

    Attributes:
        terminated, truncated: Of the rows that STEPPED.
        order: Puts each sub-environment's rows together. The two that follow are in that order.
        is_origin: Whether a step can leave from the row.
        is_step: Whether a step led to it from the row before.
    """

    streams: Indices
    kinds: NDArray[np.int8]
    ended: Mask
    terminated: Mask
    truncated: Mask
    order: Indices
    is_origin: Mask
    is_step: Mask

    @staticmethod
    def of(rounds: list[Round]) -> "_Rows":
        _, streams, kinds, _, _, *flags, _ = zip(*rounds, strict=True)
        streams, kinds = np.concatenate(streams), np.concatenate(kinds)
        terminated, truncated = (
            np.concatenate([_NO_FLAGS, *(each for each in column if each is not None)])
            for column in flags
        )
        stepped, ended = kinds == STEPPED, kinds == SKIPPED_TO_END
        ended[stepped] = terminated | truncated
        order = streams.argsort(kind="stable")
        is_origin, is_step = (~ended & (kinds != LOST))[order], stepped[order]
        is_step[1:] &= is_origin[:-1]
        return _Rows(streams, kinds, ended, terminated, truncated, order, is_origin, is_step)


_NO_FLAGS = np.zeros(0, bool)
