"""From rows in their order to steps: what each row led to, and where episodes begin and end."""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.ordering import Arrangement
from sketch_pe.sources.logs.rows import BLANK_FLAG, LogRows, RowStore

# Two columns that hold one observation may have been rounded differently.
SAME_OBSERVATION = 1e-5
# How many rows are needed beyond a step, to know whether it is its episode's last.
LOOKAHEAD = 2


class Linker:
    """Gives a step for each row, whose observations are still the table's cells.

    Attributes:
        breaks: How often a row did not begin where the one before it had led, with no end marked.
    """

    def __init__(self, store: RowStore, found: Arrangement) -> None:
        self._store, self._rows, self.breaks = store, found.rows, 0
        self._terminated, self._truncated = (
            self._flags(role) for role in ("terminations", "truncations")
        )
        self._ended = self._terminated | self._truncated
        self._closes = self._ended | np.append(found.opens[1:], True)
        is_marked = store.terminations is not None or store.truncations is not None
        if self._closes.all() and not (is_marked or store.has_next) and len(self._rows) > 1:
            # Each name has one row and nothing says that more was to come: single decisions.
            self._terminated = self._closes
        # The next row's place in the order, its episode and its age.
        self._done = self._episode = self._age = 0

    def _flags(self, role: str) -> Mask:
        if (flags := getattr(self._store, role)) is None:
            return np.zeros(len(self._rows), bool)
        flags = flags[self._rows]
        if (blank := flags == BLANK_FLAG).any():
            cell = self._store.naming.cell(role, self._rows[blank].min())
            raise ValueError(f"In {cell}, the cell is blank. Fill it in with true or false.")
        return np.asarray(flags == 1)

    def __iter__(self) -> Iterator[tuple[LogRows, Experience | None]]:
        """Each block of rows, with its steps if it has any. Iterate once."""
        held: list[LogRows] = []
        for block, following in pairwise(chain(self._store.taken(self._rows), [None])):
            assert block is not None
            rows = LogRows.concatenate([*held, block])
            ready = len(rows) - (0 if following is None else LOOKAHEAD)
            held = [rows[max(ready, 0) :]]
            if ready > 0:
                yield rows[:ready], self._steps(rows, ready)

    def _steps(self, rows: LogRows, n: int) -> Experience | None:
        """The steps of the first `n` rows."""
        own = slice(self._done, self._done + len(rows))
        terminated, closes = self._terminated[own], self._closes[own].copy()
        joins = ~closes
        if rows.next_observations is None:
            unlinked = closes & ~terminated
            reached = rows.observations[np.minimum(np.arange(n) + joins[:n], len(rows) - 1)]
        else:
            broken = joins & ~np.append(_chained(rows.observations, rows.next_observations), True)
            self.breaks += int(broken[:n].sum())
            joins = joins & ~broken
            if self._store.episodes is None:
                closes |= broken
            # Shifting a column leaves a blank in each episode's last row.
            is_unknown = closes & np.isnan(rows.next_observations).all(axis=1)
            unlinked = is_unknown & ~terminated
            reached = np.where(is_unknown[:, None], rows.observations, rows.next_observations)[:n]
        truncated = self._truncated[own] | (closes & ~terminated)
        truncated[:-1] |= ~closes[:-1] & unlinked[1:]
        episode, age = self._counted(rows.number[:n], closes[:n])
        self._done += n
        # A cut episode's last row may have no reward, and only show where the one before it led.
        at = np.flatnonzero(~(unlinked & np.isnan(rows.rewards[:, 0]))[:n] | (age == 0))
        if not len(at):
            return None
        kept = rows[:n] if len(at) == n else rows[at]
        first = np.append(True, ~joins[at[:-1]] | (np.diff(at) != 1))
        observations, source = shared(kept.observations, reached[at], first)
        rewards = kept.rewards.astype(float)
        return Experience(
            *(observations, source, rewards[:, 0].copy(), terminated[at], truncated[at], first),
            *(episode[at], age[at], kept.actions, kept.probabilities),
            weight=kept.weights,
            duration=kept.durations,
            outcomes=rewards[:, 1:] if rewards.shape[1] > 1 else None,
            row=kept.number,
            unlinked=unlinked[at],
        )

    def _counted(self, numbers: Indices, closes: Mask) -> tuple[Indices, Indices]:
        """The episode and the age of each of the next rows."""
        at, opens = np.arange(len(closes)), np.append(self._age == 0, closes[:-1])
        opened = np.maximum.accumulate(np.where(opens, at, 0))
        ages_at_opening = np.zeros(len(at), np.int64)
        ages_at_opening[0] = self._age
        if self._store.resumed is not None:
            ages_at_opening[self._store.resumed[numbers] & opens] = UNKNOWN_AGE
        episode = self._episode + np.append(0, np.cumsum(closes[:-1]))
        age = ages_at_opening[opened] + at - opened
        self._episode = int(episode[-1] + closes[-1])
        self._age = 0 if closes[-1] else int(age[-1]) + 1
        return episode, age


def shared(left: Numbers, reached: Numbers, first: Mask) -> tuple[Numbers, Indices]:
    """The observations of some steps, each held once, and where each step's own is."""
    source = np.arange(len(left)) + np.cumsum(first) - 1
    observations = np.empty((source[-1] + 2, left.shape[1]), np.result_type(left, reached))
    lasts = np.append(first[1:], True)
    observations[source[lasts] + 1] = reached[lasts]
    observations[source] = left
    return observations, source


def _chained(observations: Numbers, next_observations: Numbers) -> Mask:
    """Whether each row but the last led to the observation of the row after it."""
    chained = (next_observations[:-1] == observations[1:]).all(axis=1)
    differ = np.flatnonzero(~chained)
    if observations.dtype.kind == "f" and len(differ):
        reached, left, before = (
            each.astype(float)
            for each in (next_observations[differ], observations[differ + 1], observations[differ])
        )
        # By the size of a step, since the observation's own may be mostly an offset.
        slack = np.fmin(SAME_OBSERVATION * abs(left), abs(reached - before) / 10)
        same = (abs(reached - left) <= slack) | (np.isnan(reached) & np.isnan(left))
        chained[differ] = same.all(axis=1)
    return np.asarray(chained)
