"""A log in parts of bounded size, over which sums add."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.experience import Experience, picked, step_columns
from sketch_pe.core.seeds import generator
from sketch_pe.core.spill_list import SpillList
from sketch_pe.core.statistics import Statistic

Summed = TypeVar("Summed")

# These do not depend on the number of workers, so neither does the result.
PART_STEPS, PART_ENTRIES, BLOCK_STEPS = 2**14, 2**21, 2048
SAMPLE_STEPS = 8192
# Episodes are the independent units if there are this many. Otherwise blocks of steps are.
FEWEST_EPISODES, BLOCKS, MOST_GROUPS = 20, 40, 2048


@dataclass
class Part:
    """Some steps, with what each policy would do there.

    Attributes:
        first: How many steps of the log come before these.
        group: The independent unit that each step belongs to.
        means: For each policy, the mean of ψ(a) at each observation.
    """

    steps: Experience
    first: int
    group: Indices
    means: list[Matrix] = field(default_factory=list)

    @property
    def half(self) -> Indices:
        """0 or 1 for each step, by a hash of its episode: loggers often take turns."""
        mixed = self.steps.episode.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.asarray(np.bitwise_count(mixed >> np.uint64(32)) % 2, np.int64)

    @property
    def weight(self) -> Vector:
        """ω for each step. Over the log its mean is 1."""
        return np.ones(self.steps.steps) if self.steps.weight is None else self.steps.weight

    def unlinked(self, gamma: float) -> Mask:
        """The steps whose value depends on a next state that the log lacks."""
        if self.steps.unlinked is None:
            return np.zeros(self.steps.steps, bool)
        return self.steps.unlinked & (self.steps.discount(gamma) > 0)

    def blocks(self, size: int = BLOCK_STEPS) -> Iterator["Part"]:
        for start in range(0, self.steps.steps, size):
            steps = self.steps.between(start, start + size)
            low = self.steps.source[start] - steps.source[0]
            means = [each[low : low + len(steps.observations)] for each in self.means]
            yield Part(steps, self.first + start, self.group[start : start + size], means)


class Parts:
    """Reads a stream of about `expected` steps once, keeping it, a sample, and its outline.

    Attributes:
        sample: Steps drawn evenly from the whole, each apart from the others.
        longest: The most steps that an episode had, less a last one that leads nowhere known.
        limit: The most rows that an episode had, if several were cut there.
        rewards: For each outcome, a row of the least and the greatest.
        start_weight: Σω over the starts.
        unit_weight: The ω of a single step: the least, or if they may be counts, their divisor.
        least_duration: Of a step.
    """

    def __init__(
        self,
        stream: Iterable[Experience],
        expected: int,
        seed: int,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._parts: SpillList[Experience] = SpillList()
        self.steps = self.n_starts = self.n_ended = self.n_unlinked = self.longest = 0
        self._weight = self.start_weight = 0.0
        self._least_weight = self.least_duration = math.inf
        self._divisor: int | None = 0
        self.rewards: Matrix = np.array([[math.inf, -math.inf]])
        self._cuts: Counter[int] = Counter()
        rng, drawn = generator(seed, "sample"), []
        for steps in _joined(stream):
            self._parts.append(steps)
            self._note(steps)
            advance(steps.steps)
            room = min(SAMPLE_STEPS, max(4 * PART_ENTRIES // _entries(steps), 256))
            size = min(math.ceil(steps.steps * room / expected), steps.steps)
            drawn.append(_apart(steps, np.sort(rng.choice(steps.steps, size, replace=False))))
        if not drawn:
            raise ValueError("The log has no steps.")
        self.sample = Experience.concatenate(drawn)
        most = max([self.longest, *self._cuts])
        self.limit = most if self._cuts[most] > 1 else None
        self._by_episode = self.n_starts >= FEWEST_EPISODES
        self.n_groups = MOST_GROUPS if self._by_episode else BLOCKS
        self.knows_starts = self.n_starts > 0
        if not self.knows_starts:
            self.n_starts, self.start_weight = self.steps, self._weight
        if not self.start_weight:
            raise ValueError(
                "Every row that begins an episode has a weight of 0, so there is no start to "
                "value. Give those rows a weight, or leave weights out."
            )
        self._mean_weight = self._weight / self.steps
        self.start_weight /= self._mean_weight
        self.unit_weight = (self._divisor or self._least_weight) / self._mean_weight

    def _note(self, steps: Experience) -> None:
        self.steps += steps.steps
        self.n_starts += int((steps.age == 0).sum())
        self.n_ended += int(steps.terminated.sum())
        (least, most), rewards = self.rewards.T, steps.rewards
        self.rewards = np.transpose(
            [np.minimum(least, rewards.min(axis=0)), np.maximum(most, rewards.max(axis=0))]
        )
        linked = np.ones(steps.steps, bool) if steps.unlinked is None else ~steps.unlinked
        self.n_unlinked += int((~linked).sum())
        lengths, known = steps.age + 1, (steps.age >= 0) & linked
        self.longest = int(lengths[known].max(initial=self.longest))
        is_cut = (steps.truncated & ~steps.terminated) | ~linked
        self._cuts.update(lengths[is_cut & (steps.age >= 0)].tolist())
        weight, duration = (
            np.ones(steps.steps) if each is None else each
            for each in (steps.weight, steps.duration)
        )
        self._weight += weight.sum()
        self.start_weight += weight[steps.age == 0].sum()
        self._least_weight = weight[weight > 0].min(initial=self._least_weight)
        if (
            self._divisor is not None
            and (weight == np.floor(weight)).all()
            and weight.max() < 2**53
        ):
            self._divisor = math.gcd(self._divisor, int(np.gcd.reduce(weight.astype(np.int64))))
        else:
            self._divisor = None
        self.least_duration = duration.min(initial=self.least_duration)

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[Part]:
        first = 0
        for steps in self._parts:
            if not self.knows_starts:
                steps.age = np.zeros_like(steps.age)
            if steps.weight is not None:
                steps.weight = steps.weight / self._mean_weight
            blocks = (first + np.arange(steps.steps)) * BLOCKS // self.steps
            yield Part(steps, first, steps.episode % MOST_GROUPS if self._by_episode else blocks)
            first += steps.steps


def _entries(steps: Experience) -> int:
    return max(steps.observations[0].size, 1) if isinstance(steps.observations, np.ndarray) else 1


def _joined(stream: Iterable[Experience]) -> Iterator[Experience]:
    """Parts of one size, however the stream was split."""
    held: list[Experience] = []
    n_held = 0
    for steps in stream:
        size, done = int(np.clip(PART_ENTRIES // _entries(steps), 16, PART_STEPS)), 0
        while done < steps.steps:
            held.append(steps.between(done, done + size - n_held))
            done, n_held = done + held[-1].steps, n_held + held[-1].steps
            if n_held == size:
                yield Experience.concatenate(held)
                held, n_held = [], 0
    if held:
        yield Experience.concatenate(held)


def _apart(steps: Experience, at: Indices) -> Experience:
    both = (steps.source[at, None] + np.arange(2)).ravel()
    columns: list[Any] = [None if each is None else each[at] for each in step_columns(steps)]
    return Experience(picked(steps.observations, both), 2 * np.arange(len(at)), *columns)


def actions_of(steps: Experience) -> Matrix:
    """A row of numbers for each step."""
    return np.asarray(steps.actions, float).reshape(steps.steps, -1)


def total(sums: Iterable[Summed]) -> Summed:
    return reduce(added, sums)


def added(first: Any, more: Any) -> Any:
    """Numbers, arrays, and lists or named tuples of them add. `first` is used up. None is 0."""
    if first is None or more is None:
        return more if first is None else first
    if isinstance(first, list):
        return [added(*pair) for pair in zip(first, more, strict=True)]
    if isinstance(first, tuple):
        return type(first)(*map(added, first, more))
    if isinstance(first, np.ndarray):
        first = first.astype(float, copy=False)
        first += more
        return first
    return first + more


def by_group(group: Indices, n_groups: int, values: Matrix) -> Matrix:
    """The sum of the rows of `values` in each group."""
    rows = np.arange(len(group) + 1)
    members = sparse.csc_array((np.ones(len(group)), group, rows), (n_groups, len(group)))
    return np.asarray(members @ values)


def from_groups(value: float, terms: Vector, bias: Vector, hidden: float) -> Statistic:
    """An estimate with each group's term of its error. One group alone says nothing of it."""
    hidden = float(hidden) if len(terms) > 1 else math.inf
    return replace(Statistic.of_terms(terms, value), bias=bias, hidden=hidden)
