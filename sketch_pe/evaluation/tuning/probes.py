"""A few signals that stand for many while settings are chosen, since all must share them."""

from typing import Any

import numpy as np

from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.tuning.folds import return_sizes

MOST_PROBES = 8
# Returns that hardly vary are taken to vary by this share of their level.
LEAST_SPREAD = 0.03


def probes(run: Experience, gamma: float) -> Any:
    """The signals, each over the spread of its returns, so that none counts more for its units.

    Many are mixed with random signs. Learning is linear in the rewards, so a mixture's squared
    error is on average the sum of its signals'.
    """
    if run.n_signals == 1:
        return run.reward
    discount = run.discount(gamma)
    level = run.reward.sum(axis=0) / max((1 - discount).sum(), 1)
    carry = np.where(run.first, 0.0, np.roll(discount, 1))
    spread = [
        return_sizes(reward - (1 - discount) * own, carry)
        for reward, own in zip(run.reward.T, level, strict=True)
    ]
    scale = np.hypot(spread, LEAST_SPREAD * level)
    mixing = np.eye(min(run.n_signals, MOST_PROBES))
    if run.n_signals > MOST_PROBES:
        mixing = np.random.default_rng(0).choice([-1.0, 1.0], (run.n_signals, MOST_PROBES))
    return run.reward @ (mixing / np.where(scale > 0, scale, np.inf)[:, None])
