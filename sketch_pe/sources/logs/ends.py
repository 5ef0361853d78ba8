"""What follows an episode's end: padding, a vector env's reset, or another episode.

Each verdict is on the whole log, since one row alone may look like padding by chance.
"""

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.keys import keys_of
from sketch_pe.core.problems import Problem
from sketch_pe.sources.logs import likeness
from sketch_pe.sources.logs.likeness import MOST, NEARLY_ALL
from sketch_pe.sources.logs.ordering import Arrangement, changes, same_as_before
from sketch_pe.sources.logs.resets import drop_resets
from sketch_pe.sources.logs.rows import RowStore

PADDING = "padding after an end"
FEWEST_PADDED = 10
GOES_ON = Problem(
    "goes-on-after-ends",
    "After most terminations the next row goes on from where the last one led, so those rows are "
    "valued as the starts of episodes. If only the first termination of a run ends it, remove "
    "the rows after that one. If the run truly goes on, leave terminations out.",
)


def settle_ends(store: RowStore, found: Arrangement) -> None:
    """Leave out the rows that are no steps, and refuse steps that follow their episode's end."""
    if store.ended.all() or not store.ended.any():
        return
    if store.episodes is None:
        _drop_unnamed_padding(store, found)
    elif not _drop_padding(store, found):
        found.split(_reused_names(store, found))
        _drop_padding(store, found)
    late = np.flatnonzero(found.after_end(store) & ~found.opens)
    if drop_resets(store, found) or not len(late):
        return
    has_next = "next_observations" in store
    if store.episodes is not None and not (has_next and _share_chained(store, found, late) < 0.5):
        raise ValueError(
            f"In {store.naming.cell('episodes', found.rows[late].min())}, the episode has a step "
            "after its end, and it is no padding. If the rows are out of order, sort them or name "
            "their time. If the name is used again, give each episode its own. If only the first "
            "end counts, remove the rows after it."
        )
    if has_next and _goes_on(store, found, late):
        found.problems.append(GOES_ON)


def _late(store: RowStore, found: Arrangement) -> Mask:
    """The rows that come anywhere after an end of their own episode."""
    after = found.after_end(store) & ~found.opens
    if not after.any():
        return after
    ends = np.cumsum(after, dtype=found.rows.dtype)
    return np.asarray(ends > ends[found.opens][found.episodes])


def _drop_padding(store: RowStore, found: Arrangement) -> bool:
    """Whether no row is left after the end of its named episode.

    Padding repeats the last row, or keeps its flag and pays a constant, or stands still and pays 0.
    """
    late = _late(store, found)
    if not len(at := np.flatnonzero(late)):
        return True
    rewards, flagged = np.nan_to_num(store.rewards[found.rows[at]]), store.ended[found.rows[at]]
    still, repeats = same_as_before(store, found.rows, at)
    is_idle = (rewards == 0) & (flagged | still | ~late[at - 1])
    is_constant = len(at) >= FEWEST_PADDED and flagged.all() and (rewards == rewards[0]).all()
    if is_padding := bool(is_constant or (repeats | is_idle).all()):
        found.drop(late, PADDING)
    return is_padding


def _reused_names(store: RowStore, found: Arrangement) -> Mask:
    """Where a name comes again after its end: in another file, or further down a joined table.

    In a table of interleaved episodes every row lies apart from the one before, ended or not.
    """
    jumps = np.append(False, np.diff(found.rows) != 1) & ~found.opens
    heads = np.flatnonzero(jumps | found.opens)
    has_end = np.logical_or.reduceat(store.ended[found.rows], heads)
    if jumps.sum() > 2 and has_end[:-1][jumps[heads[1:]]].mean() >= NEARLY_ALL:
        return np.asarray(jumps)
    return store.crosses_files(found.rows) & found.after_end(store)


def _drop_unnamed_padding(store: RowStore, found: Arrangement) -> None:
    """An end that follows an end is an episode of one step, unless it is of a kind that goes
    nowhere, and most longer episodes are followed by that kind.
    """
    after, ended = found.after_end(store), store.ended[found.rows]
    rewards, is_real = np.nan_to_num(store.rewards[found.rows]), ended & ~after
    if "terminations" in store.flags and (terminated := store.flags["terminations"] == 1).any():
        is_real &= terminated[found.rows]
    following = np.flatnonzero(is_real[:-1]) + 1

    def is_usual(marked: Mask) -> bool:
        return len(following) >= FEWEST_PADDED and bool(marked[following].mean() >= MOST)

    flagged = after & ended & ~found.opens
    idle, same_reward = flagged & (rewards == 0), flagged & ~changes(rewards)
    if not is_usual(idle | same_reward):
        return
    seen, reached = store.keys["observations"][found.rows], store.keys.get("next_observations")
    still = ~changes(seen)
    if reached is not None:
        stays = idle & (seen == reached[found.rows]) & (seen == np.roll(reached[found.rows], 1))
    else:
        again = idle & still & np.roll(idle, 1)
        stays = again | np.roll(again, -1)
        lengths = np.diff(np.flatnonzero(after & ~stays))
        # A state in which every episode ends at once, for nothing, would stand still as well.
        stays &= len(np.unique(seen[stays])) > 1 or len(np.unique(lengths)) == 1
    for padding in stays, same_reward & still & ~changes(store.keys["actions"][found.rows]):
        if is_usual(padding) and (seen[padding] != seen[0]).any():
            found.drop(padding, PADDING)
            return


def _share_chained(store: RowStore, found: Arrangement, at: Indices) -> float:
    """How many of these rows begin where the one before led."""
    at = likeness.some(at)
    reached = store.take("next_observations", found.rows[at - 1])
    return float(np.mean(keys_of(store.take("observations", found.rows[at])) == keys_of(reached)))


def _goes_on(store: RowStore, found: Arrangement, at: Indices) -> bool:
    """Some loggers write the next start as an end's next observation, which chains as well."""
    if "terminations" not in store.flags:
        return False
    at = likeness.some(at[store.flags["terminations"][found.rows[at - 1]] == 1])
    if len(at) < likeness.FEWEST_ROWS or _share_chained(store, found, at) < MOST:
        return False
    start, last, first = likeness.standardised(*found.seen(store, [0], at - 1, at))
    usual = np.median(first, axis=0)
    is_one_other_state = (first == usual).all(axis=1).mean() >= MOST and (usual != start).any()
    return bool(is_one_other_state or likeness.depends(last, first))
