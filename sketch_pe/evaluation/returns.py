"""The returns that a run showed, kept in bounded memory, to set against whatever was learned."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, SparseRows, public_rows
from sketch_pe.core.state import Saved, State

# Steps wait until there are this many, so that learning from one at a time stays cheap.
BATCH_STEPS = 256
# The latest steps and episodes are kept whole: this many, or as many as hold this many numbers.
RECENT_STEPS, RECENT_EPISODES, RECENT_ENTRIES = 2**13, 2**9, 2**21
FEWEST_KEPT = 64
# The rewards of older episodes are summed in this many groups, whose spread shows rare outcomes.
GROUPS = 64
# Off-policy, a return is completed by the learned value once its ratios multiply to this.
MAX_WEIGHT = 8.0


@dataclass(slots=True)
class Episode:
    """Its return so far is `reward` + `weight`·V(`last`). The weight is 0 once it has ended."""

    start: Any
    last: Any = None
    reward: float = 0.0
    weight: float = 1.0
    steps: int = 0


class EpisodeSums(NamedTuple):
    """Some episodes' number, and their sums of x(start), weight·x(last), reward and weight."""

    n_episodes: int = 0
    start_row: Any = 0.0
    last_row: Any = 0.0
    reward: float = 0.0
    weight: float = 0.0

    def plus(self, other: "EpisodeSums") -> "EpisodeSums":
        sums: list[Any] = [mine + theirs for mine, theirs in zip(self, other, strict=True)]
        return EpisodeSums(*sums)


class ObservedReturns:
    """Takes a run's steps in any pieces, from any number of sub-environments.

    Attributes:
        least, most: The range of the rewards, and of 0.
        endings: How many episodes have terminated.
        older: The sums of the episodes that are no longer kept whole.
        groups: Those episodes again: a row of counts, and a row of summed rewards.
    """

    def __init__(self, encode: Callable[[Any], Rows], block_rows: int, gamma: float) -> None:
        self._encode, self._block_rows, self.gamma = encode, block_rows, gamma
        self.least, self.most, self.endings, self.is_sparse = 0.0, 0.0, 0, False
        self.older, self.groups = EpisodeSums(), np.zeros((2, GROUPS))
        self._waiting: list[Experience] = []
        self._recent: deque[Experience] = deque()
        self._open: dict[int, Episode] = {}
        self._closed: list[Episode] = []
        self._n_waiting = self._n_recent = 0

    def note(self, experience: Experience) -> None:
        self._waiting.append(experience)
        self._n_waiting += len(experience.reward)
        if self._n_waiting >= BATCH_STEPS:
            self.catch_up()

    def catch_up(self) -> None:
        if not self._n_waiting:
            return
        run, self._waiting, self._n_waiting = Experience.concatenate(self._waiting), [], 0
        run.actions = run.probability = None
        self.least = min(self.least, float(run.reward.min()))
        self.most = max(self.most, float(run.reward.max()))
        self.endings += int(run.terminated.sum())
        room = max(RECENT_ENTRIES // _n_entries(run.observations[0]), FEWEST_KEPT)
        self._keep_recent(run, min(room, RECENT_STEPS))
        self._follow_episodes(run)
        self._retire_episodes(min(room // 4, RECENT_EPISODES))

    def _keep_recent(self, run: Experience, most: int) -> None:
        if run.steps > most:
            run = Experience.concatenate([run.between(run.steps - most, run.steps)])
        self._recent.append(run)
        self._n_recent += run.steps
        while self._n_recent - self._recent[0].steps >= most:
            self._n_recent -= self._recent.popleft().steps

    def _follow_episodes(self, run: Experience) -> None:
        discount, rho = run.discount(self.gamma), np.ones(run.steps) if run.rho is None else run.rho
        breaks = np.flatnonzero((np.diff(run.episode) != 0) | (np.diff(run.age) != 1)) + 1
        for start, stop in pairwise([0, *breaks.tolist(), run.steps]):
            number, age = run.episode.item(start), run.age.item(start)
            episode = self._open.pop(number, None)
            if episode is not None and episode.steps != age:
                self._closed.append(episode)
                episode = None
            if age == 0:
                episode = Episode(_own(run.observations[run.source[start]]))
            if episode is None:
                continue
            episode.reward, episode.weight, end = _add_rewards(
                run.reward, discount, rho, start, stop, episode.reward, episode.weight
            )
            episode.last = _own(run.observations[run.source[end - 1] + 1])
            episode.steps += end - start
            if end < stop or run.terminated[end - 1] or run.truncated[end - 1]:
                self._closed.append(episode)
            else:
                self._open[number] = episode

    def _retire_episodes(self, most: int) -> None:
        # An episode that its env was reset out of never closes by itself.
        while len(self._open) > most:
            self._closed.append(self._open.pop(next(iter(self._open))))
        if len(self._closed) > 2 * most:
            retired, self._closed = self._closed[:-most], self._closed[-most:]
            self.groups += _grouped(retired, self.older.n_episodes)
            self.older = self.older.plus(self._sums(retired))

    def horizons(self, steps: int) -> float:
        """Σ(1 − γ′) over the steps: about how many separate returns they hold."""
        return self.endings + (1 - self.gamma) * (steps - self.endings)

    def recent(self) -> Experience | None:
        self.catch_up()
        return Experience.concatenate(self._recent) if self._recent else None

    def episodes(self) -> list[Episode]:
        """The latest of those whose start was seen, finished or not."""
        self.catch_up()
        return [*self._closed, *self._open.values()]

    def totals(self) -> EpisodeSums:
        """Over every episode whose start was seen."""
        latest = self._sums(self.episodes())
        return self.older.plus(latest)

    def _sums(self, episodes: list[Episode]) -> EpisodeSums:
        cut = [each for each in episodes if each.weight]
        weights = np.array([each.weight for each in cut])
        starts = self._row_sum([each.start for each in episodes], np.ones(len(episodes)))
        lasts = self._row_sum([each.last for each in cut], weights)
        rewards = math.fsum(each.reward for each in episodes)
        return EpisodeSums(len(episodes), starts, lasts, rewards, float(weights.sum()))

    def _row_sum(self, observations: list[Any], weights: Vector) -> Any:
        total: Any = 0.0
        for at in range(0, len(weights), self._block_rows):
            rows = self._encode(batch_of(observations[at : at + self._block_rows]))
            self.is_sparse = isinstance(rows, SparseRows)
            total = total + weights[at : at + self._block_rows] @ public_rows(rows)
        return total

    def merge(self, other: "ObservedReturns") -> None:
        self._closed = [*self.episodes(), *other.episodes()]
        self._open, self.older = {}, self.older.plus(other.older)
        self.groups = self.groups + np.roll(other.groups, int(self.groups[0].sum()), axis=1)
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.endings += other.endings
        if other._recent:
            self._recent, self._n_recent = other._recent.copy(), other._n_recent

    def export(self) -> State:
        """Sums alone, and no observation."""
        totals, facts = self.totals(), {"least": self.least, "most": self.most}
        rows = {name: np.ravel(getattr(totals, name)) for name in ("start_row", "last_row")}
        groups = self.groups + _grouped(self.episodes(), self.older.n_episodes)
        return totals._asdict() | rows | facts | {"endings": self.endings, "groups": groups}

    def restore(self, saved: Saved, n_features: int) -> None:
        self.least, self.most = saved.number("least"), saved.number("most")
        self.endings = int(saved.number("endings", least=0))
        self.groups = saved.array("groups", (2, GROUPS))
        rows = [saved.array(name, (None,)) for name in ("start_row", "last_row")]
        if any(len(row) not in (1, n_features) for row in rows):
            raise saved.error("start_row", f"does not have {n_features} features")
        count, weight = int(saved.number("n_episodes", least=0)), saved.number("weight", least=0)
        self.older = EpisodeSums(count, rows[0], rows[1], saved.number("reward"), weight)


def batch_of(observations: list[Any]) -> Any:
    """Observations that were taken out of batches, as one again."""
    stacks = observations and isinstance(observations[0], np.ndarray | np.generic)
    return np.array(observations) if stacks else observations


def _own(observation: Any) -> Any:
    """A row of a batch would keep all of the batch alive."""
    return observation.copy() if type(observation) is np.ndarray else observation


def _n_entries(observation: Any) -> int:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        # A Python object takes the room of many numbers.
        return sum(8 + _n_entries(part) for part in parts) or 1
    return int(getattr(observation, "size", 1)) or 1


def _grouped(episodes: list[Episode], before: int) -> Any:
    group = (before + np.arange(len(episodes))) % GROUPS
    rewards = [each.reward for each in episodes]
    return np.array([np.bincount(group, None, GROUPS), np.bincount(group, rewards, GROUPS)])


@kernel
def _add_rewards(
    rewards: Vector,
    discount: Vector,
    rho: Vector,
    start: int,
    stop: int,
    total: float,
    weight: float,
) -> tuple[float, float, int]:
    """Per-decision importance sampling, which may stop at any step and stay unbiased."""
    for t in range(start, stop):
        total += weight * rho[t] * rewards[t]
        weight *= rho[t] * discount[t]
        if weight > MAX_WEIGHT:
            return total, weight, t + 1
    return total, weight, stop
