"""From rows in their order to steps: what each row led to, and where episodes begin and end."""

from collections.abc import Iterator

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.sources.logs.censoring import censored
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.ordering import Arrangement
from sketch_pe.sources.logs.rows import BLANK_FLAG, FLAGS, RowStore

# Two columns that hold one observation may have been rounded differently.
SAME_OBSERVATION = 1e-5


class Links:
    """How each row joins the next. Its masks have an entry for each row of the arrangement.

    Attributes:
        is_step: False for a cut episode's last row, if that only shows where the one before led.
        breaks: How often a row did not begin where the one before it had led, with no end marked.
    """

    def __init__(self, store: RowStore, found: Arrangement) -> None:
        self._store, self._rows, self.breaks = store, found.rows, 0
        terminated, truncated = map(self._flags, FLAGS)
        closes = terminated | truncated | np.append(found.opens[1:], True)
        # A row's next observation is `_unknown` if neither it nor the next row holds that.
        self._joins, self._unknown = ~closes, closes
        if "next_observations" in store:
            chained, is_blank = np.hstack([*map(self._compared, store.blocks(len(closes)))])
            self.breaks = int((broken := self._joins & ~chained).sum())
            self._joins &= chained
            closes = closes | broken if store.episodes is None else closes
            # Shifting a column leaves a blank in each episode's last row.
            self._unknown = closes & is_blank
        elif closes.all() and not store.flags and len(closes) > 1:
            # Each name has one row and nothing says that more was to come: single decisions.
            terminated = closes.copy()
        terminated[censored(store, found.rows, closes, terminated)] = False
        self._terminated, self._unlinked = terminated, self._unknown & ~terminated
        self._truncated = truncated | (closes & ~terminated)
        self._truncated[:-1] |= ~closes[:-1] & self._unlinked[1:]
        self._opens = np.append(True, closes[:-1])
        self.is_step = self._opens | ~(self._unlinked & np.isnan(store.rewards)[found.rows])

    def _flags(self, role: str) -> Mask:
        if role not in self._store.flags:
            return np.zeros(len(self._rows), bool)
        flags = self._store.flags[role][self._rows]
        if (blank := flags == BLANK_FLAG).any():
            cell = self._store.naming.cell(role, self._rows[blank].min())
            raise ValueError(f"In {cell}, the cell is blank. Fill it in with true or false.")
        return np.asarray(flags == 1)

    def _compared(self, block: slice) -> Mask:
        """Whether each row led to the next one's observation, and whether it led to a blank."""
        rows = self._rows.take(np.arange(block.start, block.stop + 1), mode="clip")
        seen, reached = (self._store.take(r, rows) for r in ("observations", "next_observations"))
        if seen.shape != reached.shape:
            raise ValueError(
                f"next_observations has {reached.shape[1]} numbers a row, but observations has "
                f"{seen.shape[1]}. Give both the same columns, in the same order."
            )
        return np.array([_chained(seen, reached), np.isnan(reached[:-1]).all(axis=1)])

    def steps(self) -> Iterator[Experience]:
        """In blocks. Their observations are still the table's cells."""
        store, starts = self._store, np.flatnonzero(self._opens)
        for block in store.blocks(len(self._rows)):
            if not len(at := block.start + np.flatnonzero(self.is_step[block])):
                continue
            rows = self._rows[at].astype(np.int64)
            first = np.append(True, ~self._joins[at[:-1]] | (np.diff(at) != 1))
            episode = np.searchsorted(starts, at[0], "right") - 1
            episode += np.cumsum(self._opens[at]) - self._opens[at[0]]
            age = at - starts[episode]
            if store.resumed is not None:
                age += UNKNOWN_AGE * store.resumed[self._rows[starts[episode]]]
            rewards = store.take("rewards", rows).astype(float, copy=False)
            probability, weight, duration = (
                store.take(role, rows)[:, 0].astype(float) if role in store else None
                for role in ("probabilities", "weights", "durations")
            )
            observations, source = self._observations(at, first)
            yield Experience(
                *(observations, source, rewards[:, 0].copy()),
                *(self._terminated[at], self._truncated[at], first, episode, age),
                actions=store.take("actions", rows),
                probability=probability,
                weight=weight,
                duration=duration,
                outcomes=rewards[:, 1:] if rewards.shape[1] > 1 else None,
                row=rows,
                unlinked=self._unlinked[at],
            )

    def _observations(self, at: Indices, first: Mask) -> tuple[Numbers, Indices]:
        """The observations of some steps, each held once, and where each step's own is."""
        source, is_last = np.arange(len(at)) + np.cumsum(first) - 1, np.append(first[1:], True)
        shown, lasts, ends = np.empty(source[-1] + 2, np.int64), at[is_last], source[is_last] + 1
        shown[source], shown[ends] = at, lasts + self._joins[lasts]
        observations = self._store.take("observations", self._rows[shown])
        if "next_observations" in self._store:
            known = ~self._unknown[lasts]
            reached = self._store.take("next_observations", self._rows[lasts[known]])
            observations = observations.astype(np.result_type(observations, reached), copy=False)
            observations[ends[known]] = reached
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
