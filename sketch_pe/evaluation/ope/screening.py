"""Which of many columns bear on the rewards, each taken alone (Fan and Lv, 2008).

A kernel or a network that starts by treating all columns alike may never find those few.
"""

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector

MOST_DEVIATIONS = 8.0
SCREENED_TERMS, MOST_RELEVANCE = 8, 25


def relevance(inputs: Matrix, terms: Matrix, rewards: Matrix) -> Vector:
    """For each input, from 1 if it shows no effect, on the rewards or on what the action does."""
    terms = np.insert(standardised(terms[:, :SCREENED_TERMS]), 0, 1, axis=1)
    effects = (terms[:, :, None] * standardised(rewards)[:, None]).reshape(len(terms), -1)
    # Where there is no effect, each score is about a χ² with one degree of freedom.
    scores = [(standardised(inputs**power).T @ effects) ** 2 / len(effects) for power in (1, 2)]
    return np.asarray(np.clip(np.hstack(scores).mean(axis=1), 1, MOST_RELEVANCE))


def standardised(columns: Matrix) -> Matrix:
    deviation = columns.std(axis=0, dtype=float)
    z = (columns - columns.mean(axis=0, dtype=float)) / np.where(deviation > 0, deviation, 1)
    return np.asarray(np.clip(z, -MOST_DEVIATIONS, MOST_DEVIATIONS), np.float32)
