"""Keeping the risk of ending right where cut episodes lose their last row.

A cut episode's last row shows no next observation, so it is no step, while a row that terminates
needs none. If a table stops after three months, the third would keep only the customers who left.
So where a share of the survivors at some age are cut, that share of the terminations counts as cut.
"""

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.sources.logs.rows import RowStore

# The odds of ending at one age are taken to be at most this many times those at the others. More
# terminations than that are the end of a process that has a fixed length.
MOST_ODDS = 2.0
# Fewer episodes than this show no shares.
FEWEST_EPISODES = 20


def censored(store: RowStore, rows: Indices, closes: Mask, terminated: Mask) -> Indices:
    """The places, among `rows` in their order, of the terminations that count as cuts."""
    lasts = np.flatnonzero(closes)
    age, ended = np.diff(lasts, prepend=-1) - 1, terminated[lasts]
    if len(lasts) < FEWEST_EPISODES or not np.intersect1d(age[ended], age[~ended]).size:
        return lasts[:0]
    # A last row with no reward is only a final observation, and one with a next one is a step.
    is_open = ~np.isnan(store.rewards[rows[lasts]])
    if "next_observations" in store:
        is_open &= np.isnan(store.take("next_observations", rows[lasts])).all(axis=1)
    ends, cuts, stops = (
        np.bincount(age[each], minlength=age.max() + 1) for each in (ended, is_open & ~ended, ...)
    )
    survivors = len(age) - np.cumsum(stops) + cuts
    elsewhere = (ends.sum() - ends) / np.maximum(survivors.sum() - survivors, 1)
    odds = np.maximum(elsewhere, np.append(0, (ends / np.maximum(survivors, 1))[:-1]))
    share = cuts * np.minimum(1 / np.maximum(survivors, 1), MOST_ODDS * odds / np.maximum(ends, 1))
    # They are evenly spaced among those of each age.
    chosen = np.flatnonzero(ended & is_open)
    chosen = chosen[np.argsort(age[chosen], kind="stable")]
    reached = np.floor(np.cumsum(share[age[chosen]]) + 0.5)
    return np.asarray(lasts[chosen[np.diff(reached, prepend=0) > 0]])
