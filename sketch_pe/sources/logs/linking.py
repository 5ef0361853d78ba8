"""From rows to steps: which row follows which, and where episodes begin and end."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.sources.logs.rows import LogRows, Naming

# Two columns that hold one observation may have been rounded differently.
SAME_OBSERVATION = 1e-5
ENDED = np.iinfo(np.int64).min


class Linker:
    """Takes batches of rows in their order. An episode's latest row waits for the next batch.

    Attributes:
        breaks: How often a row did not begin where the one before it had led, with no end marked.
    """

    def __init__(self, naming: Naming) -> None:
        self._naming, self.breaks = naming, 0
        self._waiting: LogRows | None = None
        # The user's episode names in sorted order, and the number that each has here.
        self._names: Any = None
        self._numbers = np.empty(0, np.int64)
        # For each episode, the age of its next step, or ENDED.
        self._ages = np.empty(0, np.int64)

    def link(self, batches: Iterable[LogRows]) -> Iterator[Experience]:
        held = None
        for batch in filter(len, batches):
            if held is not None:
                yield from self._steps(held, final=False)
            held = batch
        if held is not None:
            yield from self._steps(held, final=True)

    def _steps(self, rows: LogRows, *, final: bool) -> Iterator[Experience]:
        if self._waiting is not None:
            rows = self._waiting + rows
        episode = self._unnamed(rows) if rows.episodes is None else self._named(rows)
        if (np.diff(episode) < 0).any():
            order = np.argsort(episode, kind="stable")
            rows, episode = rows[order], episode[order]
        last = np.append(np.diff(episode) != 0, True)
        opens, ends = np.append(True, last[:-1]), rows.terminations | rows.truncations
        if rows.episodes is not None and rows.next_observations is not None:
            self.breaks += int((~last[:-1] & ~_chained(rows)).sum())
        self._refuse_late_steps(rows, np.append(False, ends[:-1]) & ~opens, episode)
        at = np.arange(len(rows))
        opened = np.maximum.accumulate(np.where(opens, at, 0))
        if rows.resumed is not None:
            self._ages[episode[rows.resumed & opens]] = UNKNOWN_AGE
        age = self._ages[episode] + at - opened
        self._ages[episode[last]] = np.where(ends[last], ENDED, age[last])

        waits = last & ~ends & (not final)
        waits[:-1] &= rows.episodes is not None
        self._waiting = rows[waits]
        # With no next observation, a cut episode's last row only shows where the one before led.
        kept = ~waits & (~last | rows.terminations | (rows.next_observations is not None))
        cut = last | np.append(~kept[1:] & ~waits[1:], False)
        truncated = rows.truncations | (cut & ~rows.terminations)
        if kept.any():
            yield self._experience(rows, kept, last, truncated, episode, age)

    def _experience(
        self, rows: LogRows, kept: Mask, last: Mask, truncated: Mask, episode: Indices, age: Indices
    ) -> Experience:
        at = np.flatnonzero(kept)
        if rows.next_observations is None:
            reached = rows.observations[np.where(last[at], at, at + 1)]
            joins = ~last[at[:-1]] & (np.diff(at) == 1)
        else:
            reached = rows.next_observations[at]
            joins = (~last[:-1] & _chained(rows))[at[:-1]] & (np.diff(at) == 1)
        first = np.append(True, ~joins)
        source = np.arange(len(at)) + np.cumsum(first) - 1
        kind = np.result_type(reached, rows.observations)
        observations = np.empty((source[-1] + 2, reached.shape[1]), kind)
        observations[source + 1] = reached
        observations[source] = rows.observations[at]
        reward, chance = rows.rewards[at].astype(float), rows.probabilities
        return Experience(
            *(observations, source, reward, rows.terminations[at], truncated[at], first),
            *(episode[at], age[at], rows.actions[at]),
            probability=None if chance is None else chance[at].astype(float),
        )

    def _unnamed(self, rows: LogRows) -> Indices:
        """An episode ends where that is marked, and where the observations do not chain."""
        ends = (rows.terminations | rows.truncations)[:-1]
        if rows.next_observations is not None:
            broken = ~ends & ~_chained(rows)
            self.breaks += int(broken.sum())
            ends = ends | broken
        begun = len(self._ages) - bool(self._waiting)
        episode = begun + np.append(0, np.cumsum(ends))
        self._ages = np.append(self._ages, np.zeros(episode[-1] + 1 - len(self._ages), np.int64))
        return np.asarray(episode)

    def _named(self, rows: LogRows) -> Indices:
        """New episodes go in the order of their numbers, or if they are text, of their rows."""
        assert rows.episodes is not None
        heads = np.flatnonzero(np.append(True, rows.episodes[1:] != rows.episodes[:-1]))
        names, seen_at, which = np.unique(
            rows.episodes[heads], return_index=True, return_inverse=True
        )
        known = names[:0] if self._names is None else self._names
        kind = np.result_type(known, names)
        known, names = known.astype(kind), names.astype(kind)
        places = np.searchsorted(known, names)
        new = np.ones(len(names), bool)
        if len(known):
            new = known[np.minimum(places, len(known) - 1)] != names
        rank = np.argsort(np.argsort(seen_at[new])) if kind.kind == "U" else np.arange(new.sum())
        self._names = np.insert(known, places[new], names[new])
        self._numbers = np.insert(self._numbers, places[new], len(known) + rank)
        self._ages = np.append(self._ages, np.zeros(len(rank), np.int64))
        numbers = self._numbers[np.searchsorted(self._names, names)][which]
        return np.repeat(numbers, np.diff(heads, append=len(rows)))

    def _refuse_late_steps(self, rows: LogRows, late: Mask, episode: Indices) -> None:
        late = late | (self._ages[episode] == ENDED)
        if late.any():
            assert rows.episodes is not None
            at = np.flatnonzero(late)[np.argmin(rows.number[late])]
            raise ValueError(
                f"In {self._naming.cell('episodes', rows.number[at])}, the episode "
                f"{rows.episodes[at].item()!r} has a step after its end. Give each episode its own "
                "name and keep its rows in time order, or leave episodes out."
            )


def _chained(rows: LogRows) -> Mask:
    """Whether each row but the last led to the observation of the row after it."""
    assert rows.next_observations is not None
    reached, left = rows.next_observations[:-1], rows.observations[1:]
    chained = (reached == left).all(axis=1)
    differ = np.flatnonzero(~chained)
    if left.dtype.kind == "f" and len(differ):
        # By the size of a step, since the observation's own may be mostly an offset.
        reached, left, before = reached[differ], left[differ], rows.observations[differ]
        slack = np.minimum(SAME_OBSERVATION * abs(left), abs(reached - before) / 10)
        chained[differ] = (abs(reached - left) <= slack).all(axis=1)
    return np.asarray(chained)
