"""The returns that a run showed, kept in bounded memory, to set against whatever was learned."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, SparseRows, public_rows
from sketch_pe.core.spaces import Batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation, Values
from sketch_pe.evaluation.episode_sums import EpisodeReturn, EpisodeSums, per_signal, summed
from sketch_pe.evaluation.fading import FORGOTTEN, RECENT, Fading
from sketch_pe.evaluation.streams import grouped
from sketch_pe.sources.steps import Steps

# Steps wait until there are this many, so that learning from one at a time stays cheap.
# On a vector env they wait for this many from each sub-environment, if there is room.
BATCH_STEPS, STREAM_STEPS = 256, 128
# The latest steps and episodes are kept whole: this many, or as many as hold this many numbers
# in their observations, or in their signals.
RECENT_STEPS, RECENT_EPISODES, RECENT_ENTRIES, RECENT_SIGNALS = 2**13, 2**9, 2**21, 2**23
FEWEST_KEPT = 64
# Off-policy, a return is completed by the learned value once its ratios multiply to this.
MAX_WEIGHT = 8.0


class Seen(NamedTuple):
    """What is remembered of one signal.

    Attributes:
        least, most: The range of its values, and of 0.
        steps: How many steps count.
        horizons: Σ(1 − γ′) over them: about how many separate returns they hold.
        ends: Whether any of them terminated an episode.
    """

    gamma: float
    least: float
    most: float
    steps: float
    horizons: float
    ends: bool

    @property
    def never_ends(self) -> bool:
        return self.gamma == 1 and not self.ends and self.least < self.most


class ObservedReturns:
    """Takes a run's steps in any pieces, from any number of sub-environments.

    Attributes:
        endings: How many episodes have terminated, each weighted as `fading` says.
        least, most: Each signal's range, weighted so too, and taking in 0.
        newest: How many of the `steps` came before the newest episode began.
        pieces: The latest steps, kept whole.
        older: The sums of the episodes that are no longer kept whole.
        unnoted: Where whoever learns a step at a time leaves them, to be noted together.
    """

    def __init__(
        self, encode: Callable[[Batch], Rows], block_rows: int, gamma: float, fading: Fading
    ) -> None:
        self.encode, self.block_rows, self.gamma = encode, block_rows, gamma
        self.fading, self.older, self.is_sparse = fading, EpisodeSums(), False
        self.endings: float = 0
        self.least: Values = 0.0
        self.most: Values = 0.0
        self.unnoted: Steps | None = None
        self._waiting: list[Experience] = []
        self.pieces: deque[Experience] = deque()
        self._open: dict[int, EpisodeReturn] = {}
        self._closed: list[EpisodeReturn] = []
        self._n_waiting = self._n_recent = self.steps = self._n_streams = 0
        # Episodes' shares are reckoned from when the newest began, so that they never all vanish.
        self.newest = 0

    def note(self, experience: Experience) -> None:
        self._take_unnoted()
        enough = BATCH_STEPS
        if experience.stream is not None:
            self._n_streams = max(self._n_streams, int(experience.stream.max()) + 1)
            enough = max(min(STREAM_STEPS * self._n_streams, _room(experience)), enough)
        # Catching up copies the steps, so many signals' are taken a few at a time.
        for block in experience.blocks(max(RECENT_ENTRIES // experience.n_signals, BATCH_STEPS)):
            self._waiting.append(block)
            self._n_waiting += block.steps
            if self._n_waiting >= enough:
                self.catch_up()

    def _take_unnoted(self) -> None:
        if self.unnoted is not None and self.unnoted.waiting:
            self._n_waiting += self.unnoted.steps
            self._waiting.append(self.unnoted.drain())

    def catch_up(self) -> None:
        self._take_unnoted()
        if not self._n_waiting:
            return
        run, self._waiting, self._n_waiting = Experience.concatenate(self._waiting), [], 0
        if run.stream is not None and (np.diff(run.stream) < 0).any():
            run = grouped(run, np.arange(run.steps))
        run.actions = run.probability = run.stream = run.tick = None
        self._note_range(run)
        room = _room(run)
        self._keep_recent(run, self.fading.steps_in(RECENT, min(room, RECENT_STEPS)))
        self._follow_episodes(run)
        self.steps += run.steps
        self._retire_episodes(min(room // 4, RECENT_EPISODES))

    def _note_range(self, run: Experience) -> None:
        reward, ended = run.reward.T, run.terminated.astype(float)
        if self.fading.forgets:
            kept = self.fading.kept(np.arange(run.steps)[::-1])
            reward, ended = reward * kept, ended * kept
        self._extend_range(run.steps, reward.min(axis=-1), reward.max(axis=-1), ended.sum().item())

    def _extend_range(self, steps: int, least: Values, most: Values, endings: float) -> None:
        kept = self.fading.kept(steps)
        self.least = np.minimum(kept * self.least, least)
        self.most = np.maximum(kept * self.most, most)
        self.endings = kept * self.endings + endings

    def _keep_recent(self, run: Experience, most: int) -> None:
        if run.steps > most:
            run = Experience.concatenate([run.last(most)])
        self.pieces.append(run)
        self._n_recent += run.steps
        while self._n_recent - self.pieces[0].steps >= most:
            self._n_recent -= self.pieces.popleft().steps

    def _follow_episodes(self, run: Experience) -> None:
        discount, rho = run.discount(self.gamma), np.ones(run.steps) if run.rho is None else run.rho
        breaks = np.flatnonzero((np.diff(run.episode) != 0) | (np.diff(run.age) != 1)) + 1
        factors, newest = np.empty(run.steps), self.newest
        for start, stop in pairwise([0, *breaks.tolist(), run.steps]):
            number, age = run.episode.item(start), run.age.item(start)
            episode = self._open.pop(number, None)
            if episode is not None and episode.steps != age:
                self._closed.append(episode)
                episode = None
            if age == 0:
                newest = self.steps + start
                episode = EpisodeReturn(_own(run.observations[run.source[start]]), newest)
            if episode is None:
                continue
            episode.weight, end = _reward_factors(
                discount, rho, start, stop, episode.weight, factors
            )
            episode.reward = episode.reward + factors[start:end].dot(run.reward[start:end])
            episode.last = _own(run.observations[run.source[end - 1] + 1])
            episode.steps += end - start
            if end < stop or run.terminated[end - 1] or run.truncated[end - 1]:
                self._closed.append(episode)
            else:
                self._open[number] = episode
        self._reckon_from(newest)

    def _reckon_from(self, newest: int) -> None:
        self.older = self.older.faded(self.fading.kept(newest - self.newest))
        self.newest = newest

    def _retire_episodes(self, most: int) -> None:
        # An episode that its env was reset out of never closes by itself.
        while len(self._open) > max(most, 2 * self._n_streams):
            self._closed.append(self._open.pop(next(iter(self._open))))
        if len(self._closed) > 2 * most:
            retired, self._closed = self._closed[:-most], self._closed[-most:]
            self.older = self.older.plus(summed(retired, self.shares(retired), self.row_sum))

    def seen(self, recent: Experience | None = None) -> list[Seen]:
        """For each signal. Its range takes in the `recent` steps at their full size."""
        self.catch_up()
        least, most, fading = self.least, self.most, self.fading
        if recent is not None and fading.forgets:
            least = np.minimum(least, recent.reward.min(axis=0))
            most = np.maximum(most, recent.reward.max(axis=0))
        steps = fading.remembered(self.steps)
        # The weights sum to less than the steps that they are worth, by this factor.
        endings = min(self.endings * 2 / (1 + fading.kept(self.steps)), steps)
        horizons = endings + (1 - self.gamma) * (steps - endings)
        ranges = zip(np.ravel(least).tolist(), np.ravel(most).tolist(), strict=True)
        return [
            Seen(self.gamma, *each, steps, horizons, endings > 0.5**FORGOTTEN) for each in ranges
        ]

    def recent(self) -> Experience | None:
        self.catch_up()
        if not self.pieces:
            return None
        run = Experience.concatenate(self.pieces)
        return run.last(self.fading.steps_in(RECENT, run.steps))

    def episodes(self) -> list[EpisodeReturn]:
        """The latest of those whose start was seen, finished or not."""
        self.catch_up()
        return [*self._closed, *self._open.values()]

    def shares(self, episodes: list[EpisodeReturn]) -> Vector:
        ages = self.newest - np.array([each.began for each in episodes])
        return np.asarray(self.fading.kept(ages))

    def half_lives_since_a_start(self) -> float:
        return (self.steps - self.newest) / self.fading.half_life

    def row_sum(
        self, observations: list[Any], weights: Vector, show: Callable[[Rows], None] | None = None
    ) -> Values:
        """The weighted sum of their features. `show` is given each block of rows on the way."""
        total: Any = 0.0
        for at in range(0, len(weights), self.block_rows):
            rows = self.encode(batch_of(observations[at : at + self.block_rows]))
            self.is_sparse = isinstance(rows, SparseRows)
            total = total + weights[at : at + self.block_rows] @ public_rows(rows)
            if show:
                show(rows)
        return total

    def merge(self, other: "ObservedReturns") -> None:
        mine, theirs = self.episodes(), other.episodes()
        theirs = [replace(each, began=each.began + self.steps) for each in theirs]
        if theirs or other.older.n_episodes:
            self._reckon_from(self.steps + other.newest)
        self._closed, self._open, self.older = mine + theirs, {}, self.older.plus(other.older)
        self._extend_range(other.steps, other.least, other.most, other.endings)
        self.steps += other.steps
        if other.pieces:
            self.pieces = other.pieces.copy()
            self._n_recent = sum(each.steps for each in self.pieces)

    def export(self, shape: tuple[int, ...]) -> State:
        """Sums alone, and no observation. `shape` is that of one step's signals."""
        episodes, zeros = self.episodes(), np.zeros(shape)
        totals = self.older.plus(summed(episodes, self.shares(episodes), self.row_sum))
        facts = {"least": self.least + zeros, "most": self.most + zeros}
        return totals.export(shape) | facts | {"endings": self.endings, "newest": self.newest}

    def restore(self, saved: Saved, steps: int, n_features: int, shape: tuple[int, ...]) -> None:
        self.least, self.most = (per_signal(saved, name, shape) for name in ("least", "most"))
        self.endings, self.steps = saved.number("endings", least=0), steps
        self.newest = min(int(saved.number("newest", least=0)), steps)
        self.older = EpisodeSums.rebuild(saved, n_features, shape)


def no_returns() -> State:
    """What `ObservedReturns.export` gives for one signal, before any step."""
    return EpisodeSums().export(()) | {"least": 0.0, "most": 0.0, "endings": 0, "newest": 0}


def batch_of(observations: list[Any]) -> Batch:
    """Observations that were taken out of batches, as one again."""
    stacks = observations and isinstance(observations[0], np.ndarray | np.generic)
    return np.array(observations) if stacks else observations


def _room(run: Experience) -> int:
    """How many such steps may be held."""
    room = min(RECENT_ENTRIES // _n_entries(run.observations[0]), RECENT_SIGNALS // run.n_signals)
    return max(room, FEWEST_KEPT)


def _own(observation: Observation) -> Observation:
    """A row of a batch would keep all of the batch alive."""
    return observation.copy() if type(observation) is np.ndarray else observation


def _n_entries(observation: object) -> int:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        # A Python object takes the room of many numbers.
        return sum(8 + _n_entries(part) for part in parts) or 1
    return int(getattr(observation, "nbytes", 8)) // 8 or 1


@kernel
def _reward_factors(
    discount: Vector, rho: Vector, start: int, stop: int, weight: float, factors: Vector
) -> tuple[float, int]:
    """Per-decision importance sampling, which may stop at any step and stay unbiased."""
    for t in range(start, stop):
        factors[t] = weight * rho[t]
        weight *= rho[t] * discount[t]
        if weight > MAX_WEIGHT:
            return weight, t + 1
    return weight, stop
