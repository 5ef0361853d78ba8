"""The rows on which a Gymnasium vector env only reset.

Such an env spends the step after an end on its reset. That row pays 0, shows the last episode's
final observation, and leads to a start that has nothing to do with it. Where rewards are sparse,
an episode's true first row pays 0 as well, so the observations must bear the verdict out.
"""

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.problems import Problem
from sketch_pe.sources.logs import likeness
from sketch_pe.sources.logs.likeness import NEARLY_ALL
from sketch_pe.sources.logs.ordering import Arrangement
from sketch_pe.sources.logs.rows import RowStore

RESETS = "resets of a vector env"
POSSIBLE_RESETS = Problem(
    "possible-resets",
    "Each episode's first row pays 0, and the next does not follow from it, as with the rows on "
    "which a vector env only resets. If they are such rows, remove them.",
)


def drop_resets(store: RowStore, found: Arrangement) -> bool:
    """Whether the log has such rows. They are then left out."""
    rows = found.rows
    firsts = 1 + np.flatnonzero((found.opens | found.after_end(store))[1:])
    if 2 * found.opens[firsts].sum() < len(firsts):
        # A name stands for an env, and not for an episode, so its first row follows no end.
        firsts = firsts[~found.opens[firsts]]
    is_idle = (store.rewards[rows[firsts]] == 0) & ~store.ended[rows[firsts]]
    if not len(firsts) or is_idle.mean() < 0.5:
        return False
    suspects, are_finals = _at_finals(store, found, firsts)
    if suspects.mean() < 0.5 or is_idle[suspects].mean() < NEARLY_ALL:
        return False
    at = firsts[suspects & is_idle]
    verdict = _verdict(store, found, at, are_finals=are_finals)
    if verdict is None and is_idle.mean() > 0.99:
        found.problems.append(POSSIBLE_RESETS)
    if verdict:
        resets = np.zeros(len(rows), bool)
        resets[at] = True
        found.opens = found.opens | resets
        found.drop(resets, RESETS)
    return bool(verdict)


def _at_finals(store: RowStore, found: Arrangement, firsts: Indices) -> tuple[Mask, bool]:
    """Which of these rows may show where an end led, and whether that is beyond chance."""
    if "next_observations" not in store:
        return np.ones(len(firsts), bool), False
    reached = store.keys["next_observations"]
    seen, finals = store.keys["observations"][found.rows[firsts]], reached[store.ended]
    if (follows := seen == reached[found.rows[firsts - 1]]).mean() >= NEARLY_ALL:
        return follows, True
    # Episodes of several envs take turns, so it is not known which end a row follows.
    values, which = np.unique(np.concatenate([seen, finals]), return_inverse=True)
    counts = [np.bincount(each, minlength=len(values)) for each in np.split(which, [len(seen)])]
    pair_up = np.minimum(*counts).sum() >= NEARLY_ALL * len(finals)
    return np.isin(seen, finals), bool(pair_up and 5 * len(values) >= len(finals))


def _verdict(store: RowStore, found: Arrangement, at: Indices, *, are_finals: bool) -> bool | None:
    """Whether the rows at these places are resets. None if they may be."""
    rewards, n = store.rewards, len(at)
    zeros_elsewhere = ((rewards == 0).sum() - n) / max(len(rewards) - n, 1)
    are_odd = n > 2 and zeros_elsewhere**n < 1e-6
    at = likeness.some(at[at < len(found.rows) - 1])
    is_first_unlike = are_odd and rewards[found.rows[0]] != 0
    if not len(at) or not (is_first_unlike or n >= likeness.FEWEST_ROWS):
        return False
    samples = found.seen(store, [0], at - 1, at, at + 1)
    if "next_observations" in store:
        samples[-1] = store.take("next_observations", found.rows[at])
    start, last, seen, led_to = likeness.standardised(*samples)
    are_starts = (seen == start).all(axis=1).mean() >= 0.5 or likeness.is_nearer(
        start, seen, led_to
    )
    if are_starts or likeness.depends(seen, led_to):
        return False
    lead_to_starts = likeness.is_nearer(start, led_to, seen) or (
        (led_to == start).all(axis=1).mean() >= NEARLY_ALL
    )
    if is_first_unlike or are_finals or lead_to_starts or likeness.depends(last, seen):
        return True
    return None if are_odd else False
