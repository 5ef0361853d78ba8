"""Learning the value of each state at each step, from the episodes that were played."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space
from sketch_pe.evaluation.episodic.timed import Timed
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.residuals import sum_ahead
from sketch_pe.sources.observations import held_bytes
from sketch_pe.sources.policies.base import Batch

# States' values are learned from the first so many steps, or bytes of their observations.
MOST_STEPS, MOST_BYTES = 200_000, 2**27
# Episodes are replayed at other times until there are about this many steps, and at least once.
ENOUGH_STEPS, MOST_REPLAYS = 40_000, 16
POOR_FIT = Problem(
    "calibration",
    "They explain the returns that followed worse than the mean return at each step does. Use "
    "more steps, or other features.",
)


class FirstSteps:
    """The first steps of a run, up to a bound on memory."""

    def __init__(self, space: Space) -> None:
        self._room = min(MOST_STEPS, MOST_BYTES // max(held_bytes(space), 1))
        self._parts: list[Experience] = []

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def add(self, experience: Experience) -> None:
        if self.has_room and experience.steps:
            self._parts.append(experience.between(0, self._room))
            self._room -= experience.steps

    def run(self) -> Experience:
        return Experience.concatenate(self._parts)


class StateValues(NamedTuple):
    """`estimate` takes observations as `timed` joins them."""

    estimate: Estimate
    timed: Timed

    def predict(self, batch: Batch, steps: Indices) -> Vector:
        """Of a checked batch, or of the codes of images and text."""
        return self.estimate.fits[0].values.predict(self.timed.joined(batch, steps))


def limit_of(run: Experience, stated: int | None) -> int | None:
    """The time limit: a wrapper's, unless the env is seen to cut its own episodes."""
    cut, longest = run.age[run.truncated], int(run.age.max())
    if stated is None:
        return longest + 1 if len(cut) else None
    return longest + 1 if len(cut) > 1 and cut.min() == longest else stated


def learn_values(
    run: Experience,
    timed: Timed,
    learn: Callable[[Experience], Estimate],
    gamma: float,
    seed: int,
) -> tuple[StateValues, list[Problem]]:
    """The values, and what is wrong with them.

    Most states are never seen at step 0, nor near the limit. But a step of an env is as good at one
    time as at another, so episodes are also replayed as if they had begun sooner or later. If the
    returns show that the env keeps a clock of its own, that is undone.
    """
    replays = int(np.clip(ENOUGH_STEPS // run.steps - 1, 1, MOST_REPLAYS)) if timed.limit else 0
    values = StateValues(learn(_replayed(run, timed, replays, seed)), timed)
    ratio = _error_ratio(run, values, gamma)
    if replays and ratio > 1.25:
        plain = StateValues(learn(_replayed(run, timed, 0, seed)), timed)
        ratio, values = min(
            (ratio, values), (_error_ratio(run, plain, gamma), plain), key=lambda each: each[0]
        )
    return values, [POOR_FIT] if ratio > 4 else values.estimate.problems


def _replayed(run: Experience, timed: Timed, replays: int, seed: int) -> Experience:
    """Each episode, followed by its replays. Whatever ends an episode is now a termination."""
    limit = timed.limit or int(run.age.max()) + 2
    episode = np.unique(run.episode, return_inverse=True)[1]
    shifts = _shifts(run.age, limit, (replays + 1, episode.max() + 1), seed)
    ages = run.age + shifts[:, episode]
    replay, step = np.nonzero((ages >= 0) & (ages < limit))
    order = np.lexsort((step, replay, episode[step]))
    replay, step = replay[order], step[order]
    age, first = ages[replay, step], np.diff(episode[step] * (replays + 1) + replay, prepend=-1) > 0

    source = np.arange(len(step)) + np.cumsum(first) - 1
    seen, times = np.empty((2, source[-1] + 2), np.int64)
    for after in 1, 0:
        seen[source + after], times[source + after] = run.source[step] + after, age + after
    # An episode that was cut at the limit goes on, in a replay that began it sooner.
    ended = (run.terminated | (run.truncated & (run.age < limit - 1)))[step] | (age == limit - 1)
    flags = ended, np.append(first[1:], True) & ~ended, first
    observations = timed.joined(picked(run.observations, seen), times)
    return Experience(observations, source, run.reward[step], *flags, np.cumsum(first) - 1, age)


def _shifts(ages: Indices, limit: int, shape: tuple[int, int], seed: int) -> Indices:
    """Each takes a typical age to step 0, or to some steps before the limit. The first row is 0.

    None depends on its own episode, whose length would tell of the future.
    """
    rng = generator(seed, "replays")
    left = np.where(rng.random(shape) < 0.4, limit, (limit + 1.0) ** rng.random(shape))
    shifts: Indices = limit - left.astype(np.int64) - rng.choice(ages, shape)
    shifts[0] = 0
    return shifts


def _error_ratio(run: Experience, values: StateValues, gamma: float) -> float:
    """The mean squared error against the returns, over their variance at the same step."""
    finished = np.flatnonzero(np.isin(run.episode, run.episode[run.terminated | run.truncated]))
    steps = finished[np.argsort(run.episode[finished], kind="stable")]
    ages = run.age[steps]
    counts = np.bincount(ages)[ages]
    if not (shared := counts > 1).any():
        return 0.0
    returns = sum_ahead(run.reward[steps], gamma * (ages > 0).astype(float))
    gaps = returns - np.bincount(ages, returns)[ages] / counts
    variance = np.mean(gaps[shared] ** 2 * counts[shared] / (counts[shared] - 1))
    errors = (values.predict(run.origins(steps), ages) - returns)[shared]
    # Where returns hardly vary, a few percent of their size is still no error to speak of.
    allowed = variance + 0.05**2 * np.mean(returns**2)
    return float(np.mean(errors**2) / allowed) if allowed else 0.0
