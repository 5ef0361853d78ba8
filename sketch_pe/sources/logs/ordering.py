"""Putting a log's rows in order: episode by episode, and each from its first row to its last."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.problems import Problem
from sketch_pe.sources.logs import likeness
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.rows import RowStore

SORTED_ROWS = 2**18
SHARED_TIMES = Problem(
    "shared-times",
    "Most rows share their time with another row of their episode, far from it in the table, so "
    "one name may stand for several episodes. Add to episodes= the column that tells them apart.",
)


@dataclass
class Arrangement:
    """The rows that count, in order.

    Attributes:
        rows: The place of each in the table.
        opens: Whether each is known to begin an episode. One after a marked end does so too.
        left_out: How many rows were found to be no steps, for each reason.
    """

    rows: Indices
    opens: Mask
    problems: list[Problem] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def episodes(self) -> Indices:
        return np.cumsum(self.opens, dtype=self.rows.dtype) - 1

    def after_end(self, store: RowStore) -> Mask:
        """Whether each row comes just after one that is marked as an end."""
        return np.append(False, store.ended[self.rows[:-1]])

    def seen(self, store: RowStore, *places: Indices | list[int]) -> list[Numbers]:
        """The observations at each of these sets of places."""
        return [store.take("observations", self.rows[at]) for at in places]

    def drop(self, dropped: Mask, reason: str) -> None:
        episodes = self.episodes[~dropped]
        self.rows, self.opens = self.rows[~dropped], changes(episodes)
        self.left_out[reason] = self.left_out.get(reason, 0) + int(dropped.sum())

    def split(self, opens: Mask) -> None:
        """Begin episodes here too, and take all of them in the order of their first rows."""
        if not (opens & ~self.opens).any():
            return
        self.opens = self.opens | opens
        firsts = np.minimum.reduceat(self.rows, np.flatnonzero(self.opens))
        order = np.argsort(firsts[self.episodes], kind="stable")
        self.rows, self.opens = self.rows[order], self.opens[order]


def changes(values: Numbers) -> Mask:
    """Whether each value differs from the one before it. The first does."""
    return np.append(True, values[1:] != values[:-1])


def in_order(store: RowStore) -> Arrangement:
    kind = np.int32 if len(store) < 2**31 else np.int64
    rows: Indices = np.arange(len(store), dtype=kind)
    if (names := store.episodes) is None:
        found = Arrangement(rows, rows == 0)
    else:
        if (names[1:] < names[:-1]).any():
            rows = np.argsort(names, kind="stable").astype(kind)
        found = Arrangement(rows, changes(names[rows]))
        crossings = store.crosses_files(rows) & ~found.opens
        if crossings.any() and _names_are_per_file(store, found, crossings):
            found.split(crossings)
    if store.time is not None:
        _sort_by_time(store, store.time, found)
    return found


def _names_are_per_file(store: RowStore, found: Arrangement, crossings: Mask) -> bool:
    """Whether a name that comes again in another file is another episode.

    It is if its time starts over, if it mostly follows its own end, or if the observations show a
    fresh start. A part is the rows of one name in one file.
    """
    rows, heads = found.rows, np.flatnonzero(found.opens | crossings)
    later, ended = np.flatnonzero(crossings[heads]), store.ended[rows]
    has_end = np.logical_or.reduceat(ended, heads)
    is_live = np.logical_or.reduceat(abs(store.rewards[rows]) > 0, heads)
    is_padding = ended[heads] | ~(has_end | is_live)
    follows_end, is_in_order = has_end[later - 1] & ~is_padding[later], True
    if store.time is not None:
        times = store.time[rows]
        firsts = np.minimum.reduceat(times, heads)
        if (firsts[later] == firsts[later - 1]).all():
            return True
        follows_end &= has_end[later]
        is_in_order = bool((found.opens[1:] | (times[1:] > times[:-1])).all())
    if follows_end.mean() > 0.5:
        return True
    return is_in_order and _starts_afresh(store, found, heads[later])


def _starts_afresh(store: RowStore, found: Arrangement, at: Indices) -> bool:
    """Whether the rows at these places owe nothing to those before them, and look like starts."""
    at = likeness.some(at)
    if "next_observations" in store:
        led_to = store.take("next_observations", found.rows[at - 1])
        same = np.isclose(led_to, found.seen(store, at)[0], 1e-5, 0, equal_nan=True)
        return bool(same.all(axis=1).mean() < 0.5)
    within = ~found.opens
    within[at] = False
    inner = likeness.some(np.flatnonzero(within & ~store.crosses_files(found.rows)))
    if min(len(at), len(inner)) < likeness.FEWEST_ROWS:
        return False
    starts = np.flatnonzero(found.opens)[found.episodes[at]]
    samples = found.seen(store, at - 1, at, starts, inner - 1, inner)
    last, first, start, left, reached = likeness.standardised(*samples)
    # As many pairs within files, so that their test has no more power than the one across them.
    left, reached = left[: len(at)], reached[: len(at)]
    is_cut = likeness.depends(left, reached) and not likeness.depends(last, first)
    return is_cut and likeness.are_alike(start, first) and not likeness.are_alike(start, last)


def _sort_by_time(store: RowStore, all_times: Numbers, found: Arrangement) -> None:
    times, inner = all_times[found.rows], ~found.opens[1:]
    stalls = np.append(False, inner & (times[1:] <= times[:-1]))
    if not stalls.any():
        return
    falls = stalls & changes(times)
    order = _time_order(times, found)
    ties = ~found.opens & ~changes(times[order])
    if not ties.any() or store.ended.all():
        found.rows = found.rows[order]
        return
    if falls.any():
        earliest = times[order][found.opens][found.episodes]
        for restarts in stalls, falls:
            if (times == earliest)[found.opens | restarts].all():
                found.split(restarts)
                return
    crossings, rows = store.crosses_files(found.rows), found.rows[order]
    is_late = np.append(False, store.ended[rows[:-1]])
    # Rows of one time keep the table's order, if that is the order of time in every file.
    unclear = ties if (falls & ~crossings).any() else ties & store.crosses_files(rows)
    at = np.flatnonzero(ties & ~is_late)
    # A faulty join leaves copies of rows.
    if store.episodes is None or (not unclear.any() and same_as_before(store, rows, at)[1].all()):
        unclear = ties & ~is_late
    if unclear.any():
        _refuse_tie(store, rows, int(np.argmax(unclear)))
    found.rows = rows
    if 2 * (ties[1:] & (np.diff(rows) != 1)).sum() > len(rows):
        found.problems.append(SHARED_TIMES)


def _time_order(times: Numbers, found: Arrangement) -> Indices:
    """Sorts some episodes at a time, which takes less memory. Ties keep their order."""
    heads, order = np.append(np.flatnonzero(found.opens), len(times)), np.empty_like(found.rows)
    cuts = heads[np.searchsorted(heads, np.arange(0, len(times), SORTED_ROWS))]
    for start, stop in pairwise(np.unique([*cuts, len(times)]).tolist()):
        episodes = np.cumsum(found.opens[start:stop], dtype=order.dtype)
        order[start:stop] = start + np.lexsort((times[start:stop], episodes))
    return order


def same_as_before(store: RowStore, rows: Indices, at: Indices) -> tuple[Mask, Mask]:
    """Whether the rows at these places have the observation of the one before, and repeat it."""
    still, acted, paid = (
        each[rows[at]] == each[rows[at - 1]]
        for each in (store.keys["observations"], store.keys["actions"], store.rewards)
    )
    return still, still & acted & paid


def _refuse_tie(store: RowStore, rows: Indices, at: int) -> None:
    if store.episodes is None:
        advice = "If they belong to different episodes, name those with episodes=."
    else:
        advice = (
            "If one is a copy, remove it. If they are different episodes of one name, add to "
            "episodes= the column that tells them apart."
        )
    raise ValueError(
        f"In {store.naming.cell('time', rows[at])}, the time is also that of "
        f"{store.naming.row(int(rows[at - 1]))}, in the same episode, so their order is not known. "
        f"{advice} Otherwise give a finer time, or sort the rows and leave time out."
    )
