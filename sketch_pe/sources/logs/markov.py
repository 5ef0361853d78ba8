"""Whether a log's state is enough: does anything else help to predict what follows a step?

A Markov chain that is read backwards is still one, so rows out of order show only in the actions:
each then tells of the row before it, and not of the row after.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.problems import Problem
from sketch_pe.sources.logs.matching import NEGLIGIBLE, Gain, MatchedPairs, standardised
from sketch_pe.sources.logs.schema import SchemaEntry

MOST_HISTORY = 4
# The sample is drawn from the log's first steps. Terminations may be rare, so more are drawn.
MOST_READ, MOST_ROWS, MOST_ENDS, MOST_ENTRIES, FEWEST_ROWS = 2**18, 8192, 1024, 2**17, 16
MOST_COLUMNS, MOST_LEVELS = 128, 16
# A long episode is held out in stretches of this many steps.
STRETCH = 256
# The least gains that count, as shares of a variance: of the reward or the end, and of a column.
LEAST_GAIN, LEAST_COLUMN_GAIN = 0.003, 0.02
# Pairs that differ in state can seem to gain from earlier rows, which hint at how they differ. So
# a column's error must fall by this much for each unit of looseness, within these bounds.
FOR_LOOSENESS, LEAST_SHARE, MOST_SHARE = 15, 0.05, 0.85
# An action must explain this share of the change before it, and so many times that after it.
BACKWARD_SHARE, BACKWARD_RATIO = 0.03, 4
BACKWARDS = Problem(
    "backwards-rows",
    "Each action explains the change from the row before it, and not the change to the row after. "
    "Put the rows oldest first, each with the observation seen before its action. If they are so "
    "already, the logger saw more than one row holds: add that to the observation.",
)
STEP_NUMBER = Problem(
    "step-number",
    "The step's number in its episode helps to predict its reward, its end or the next row, which "
    "the observations do not foretell. If a time limit is marked as a termination, mark those "
    "ends as truncations. Otherwise add the time to the observation.",
)
LATE_REWARDS = Problem(
    "late-rewards",
    "Each reward follows from the row before it, and not from its own row's action. If rewards "
    "were logged a row late, move each up to the step that earned it. If they do come late, say so "
    "by giving the log a history of 1 or more.",
)
EARLIER_ROWS = Problem(
    "earlier-rows",
    "Earlier rows help to predict what follows a step, so the observation is not the whole state. "
    "They join it where evaluate or compare chooses the features and the learner. Otherwise add "
    "what they tell to the observation, or give the log history=0 to use it as it is.",
)


class Verdict(NamedTuple):
    """How many earlier rows a state needs, and what is wrong even with those.

    Attributes:
        is_late: Whether each reward may be that of the row before.
    """

    history: int
    problems: list[Problem]
    is_late: bool = False


class Windows(NamedTuple):
    """A sample of steps, each with the rows before it.

    Attributes:
        rows: By step and lag, the observation and then the action.
        depth: How many earlier rows the step has. The first of them stands in for any before it.
        place: In the log.
        half: Parts the episodes in two.
    """

    rows: Matrix
    reached: Matrix
    rewards: Matrix
    terminated: Mask
    is_linked: Mask
    age: Indices
    depth: Indices
    place: Indices
    half: Mask


def examine(pieces: Iterable[Experience], n_steps: int, entries: Sequence[SchemaEntry]) -> Verdict:
    """`pieces` have flat observations, and `entries` describe those and then the action."""
    if len(entries) > MOST_COLUMNS:
        return Verdict(0, [])
    sample = _windows(pieces, min(n_steps, MOST_READ), min(MOST_ROWS, MOST_ENTRIES // len(entries)))
    if not _are_enough(sample.half) or not sample.depth.any():
        return Verdict(0, [])
    test = MarkovTest(sample, entries)
    history, is_timed = test.needs(test.own)
    if (history or is_timed) and (codes := test.codes()).size:
        # Rows with near codes are not alike, and earlier rows could give the code away.
        as_codes = test.needs(np.hstack([test.own, codes]))
        history, is_timed = min(history, as_codes[0]), is_timed and as_codes[1]
    problems = [BACKWARDS] * test.is_backwards() + [STEP_NUMBER] * is_timed
    return Verdict(history, problems, history > 0 and test.is_late())


def _windows(pieces: Iterable[Experience], n_steps: int, size: int) -> Windows:
    rng, drawn, done, n_ends = np.random.default_rng(0), [], 0, 0
    halves = rng.random(MOST_ROWS) < 0.5
    for steps in first_steps(pieces, MOST_READ):
        assert steps.actions is not None
        at = np.arange(steps.steps)
        depth = at - np.maximum.accumulate(at * steps.first)
        is_end = steps.terminated & (n_ends + np.cumsum(steps.terminated) <= MOST_ENDS)
        is_drawn = is_end | (rng.random(steps.steps) * n_steps < size)
        at = at[is_drawn & ((steps.age == depth) | (depth >= MOST_HISTORY))]
        lags = at[:, None] - np.minimum(np.arange(MOST_HISTORY + 1), depth[at, None])
        seen, taken = steps.observations, steps.actions.reshape(steps.steps, -1)
        rows = np.concatenate([seen[steps.source[lags]], taken[lags]], axis=2, dtype=float)
        half = halves[(steps.episode + steps.age // STRETCH) % MOST_ROWS]
        is_last = steps.terminated if steps.unlinked is None else steps.terminated | steps.unlinked
        own = (steps.rewards, steps.terminated, ~is_last, steps.age, depth)
        drawn.append(
            (rows, seen[steps.source[at] + 1], *(each[at] for each in own), done + at, half[at])
        )
        done, n_ends = done + steps.steps, n_ends + int(is_end.sum())
    return Windows(*map(np.concatenate, zip(*drawn, strict=True)))


def _are_enough(half: Mask) -> bool:
    return bool(min(half.sum(), (~half).sum()) >= FEWEST_ROWS)


class MarkovTest:
    """The questions that are put to one sample.

    Attributes:
        own: The terms of each step's own observation and action.
    """

    def __init__(self, sample: Windows, entries: Sequence[SchemaEntry]) -> None:
        self._sample, self._entries, width = sample, entries, sample.reached.shape[1]
        states = np.concatenate([sample.rows[:, :, :width], sample.reached[:, None]], axis=1)
        self._seen = _terms(states, entries[:width])
        self._taken = _terms(sample.rows[:, :, width:], entries[width:])
        self.own = np.hstack([self._seen[:, 0], self._taken[:, 0]])
        change = (self._seen[:, -1] - self._seen[:, 0]) * sample.is_linked[:, None]
        self._moves = change.any(axis=0)
        self._change = change[:, self._moves]

    def needs(self, matched: Matrix) -> tuple[int, bool]:
        """How many earlier rows help, and whether the step number does even with them."""
        sample = self._sample
        pairs = MatchedPairs(matched, sample.half, sample.place, MOST_HISTORY + 2)
        age = np.maximum(sample.age, 0)[:, None]
        clock = np.hstack([_commonest(age, age[sample.terminated]), np.log1p(age)])
        known, earlier, history = [_with_squares(self.own)], [], 0
        for lag in range(1, min(MOST_HISTORY, sample.depth.max()) + 1):
            earlier.append(self._earlier(lag))
            if self._helps(pairs, np.hstack([*known, clock, *earlier[:history]]), earlier[-1]):
                history = lag
        return history, self._helps(pairs, np.hstack(known + earlier[:history]), clock)

    def _earlier(self, lag: int) -> Matrix:
        """A row's terms, and how far its action is from the next: a switch may have a cost."""
        row = np.hstack([self._seen[:, lag, self._moves], self._taken[:, lag]])
        switch = abs(self._taken[:, lag] - self._taken[:, lag - 1])
        is_there = (self._sample.depth >= lag)[:, None]
        return np.asarray(np.hstack([_with_squares(row), switch, is_there]) * is_there)

    def _helps(self, pairs: MatchedPairs, known: Matrix, added: Matrix) -> bool:
        least_share = min(LEAST_SHARE + FOR_LOOSENESS * pairs.looseness, MOST_SHARE)
        sample, ends = self._sample, self._sample.terminated
        # A cut episode's last row tells of its rewards alone.
        questions = (
            (sample.rewards, None, LEAST_GAIN, 0),
            (ends[:, None].astype(float), sample.is_linked | ends, LEAST_GAIN, 0),
            (self._change, sample.is_linked, LEAST_COLUMN_GAIN, least_share),
        )
        return any(
            _counts(pairs.gain(targets, known, added, kept), *least)
            for targets, kept, *least in questions
            if targets.any()
        )

    def codes(self) -> Matrix:
        """Far apart points for the values of each column that has too many for indicators."""
        rng, points = np.random.default_rng(0), [self.own[:, :0]]
        for each, values in zip(self._entries, self._sample.rows[:, 0].T, strict=True):
            levels, at = np.unique(values, return_inverse=True)
            if each.kind != "amount" and len(levels) > MOST_LEVELS:
                points.append(rng.normal(0, 10, (len(levels), 3))[at])
        return np.hstack(points)

    def is_late(self) -> bool:
        """Whether the action before a row tells of its reward, and its own action does not."""
        sample, kept = self._sample, self._sample.depth >= 1
        if not _are_enough(sample.half[kept]):
            return False
        seen, taken = self._seen[kept, :2].reshape(kept.sum(), -1), self._taken[kept]
        own, before = (
            MatchedPairs(known, sample.half[kept], sample.place[kept], 2).gain(
                sample.rewards[kept, :1], _with_squares(known), _with_squares(taken[:, lag])
            )
            for lag in (0, 1)
            for known in [np.hstack([seen, taken[:, 1 - lag]])]
        )
        tells_own, tells_before = (
            each.amount[0] > 3 * each.standard_error[0] + NEGLIGIBLE for each in (own, before)
        )
        return bool(tells_before and not tells_own)

    def is_backwards(self) -> bool:
        """Given a neighbouring row's action, an action tells of that row only if it is later."""
        sample, kept = self._sample, self._sample.depth >= 2
        if not _are_enough(sample.half[kept]):
            return False
        seen, taken = self._seen[kept], self._taken[kept]
        pairs = MatchedPairs(seen[:, 1], sample.half[kept], sample.place[kept], 3)
        after, before = (
            pairs.gain(seen[:, at] - seen[:, 1], np.hstack([seen[:, 1], taken[:, at]]), taken[:, 1])
            for at in (0, 2)
        )
        least = max(BACKWARD_SHARE, BACKWARD_RATIO * (after.amount / after.before).max())
        return bool((before.amount - 3 * before.standard_error > least * before.before).any())


def _counts(gain: Gain, least: float, least_share: float) -> bool:
    amount, error, before, loosely = gain
    share = amount / before
    # What leaves next to no error needs fewer examples. What is real holds in tighter pairs.
    is_real = (amount > error * (4.5 - 3 * share)) & (amount > loosely / 2)
    return bool((is_real & (amount > least) & (share > least_share)).any())


def _terms(values: Matrix, entries: Sequence[SchemaEntry]) -> Matrix:
    """Indicators for labels and for a few whole numbers, and otherwise the numbers themselves."""
    terms = []
    for at, each in enumerate(entries):
        column = values[..., at, None]
        is_few = each.levels is not None and len(each.levels) <= MOST_LEVELS
        is_label = is_few or each.kind == "label"
        terms.append(_commonest(column, column) if is_label else standardised(column))
    return np.concatenate(terms, axis=-1, dtype=float)


def _commonest(column: Matrix | Indices, counted: Matrix | Indices) -> Mask:
    values, counts = np.unique(counted, return_counts=True)
    return np.asarray(column == values[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])


def _with_squares(terms: Matrix) -> Matrix:
    squares = np.square(terms)
    return np.hstack([terms, squares[:, (squares != terms).any(axis=0)]])
