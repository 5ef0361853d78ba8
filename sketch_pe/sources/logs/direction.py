"""Whether a log's actions come before their effects.

Given its own observation and a neighbouring row's action, an action tells of that row's
observation if the row is later, and nothing if it is earlier. This is the other way round where
rows are newest first, and where each holds the observation that its action led to.
"""

import numpy as np
from scipy.spatial import KDTree

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem

MOST_ROWS, MOST_COLUMNS, MOST_ONE_HOT, ROWS_A_TERM = 2048, 128, 16, 4
MOST_READ = 2**20
# An action must explain this share of the change before it, and so many times that after it.
LEAST_SHARE, LEAST_RATIO = 0.1, 4.0
# A change that is foretold but for this share is not explained any further.
NEGLIGIBLE = 1e-4
BEFORE, OWN, AFTER = range(3)
BACKWARDS = Problem(
    "backwards-rows",
    "Each action explains the change from the row before it, and not the change to the row after. "
    "Put the rows oldest first, each with the observation seen before its action. If they are so "
    "already, the logger saw more than one row holds: add that to the observation.",
)


class OrderCheck:
    """Holds the log's first rows that have a neighbour on each side, with those neighbours."""

    def __init__(self, has_labels: bool) -> None:
        self._seen: list[Matrix] = []
        self._taken: list[Matrix] = []
        self._has_labels, self._read = has_labels, 0

    def note(self, steps: Experience) -> bool:
        """Whether it wants more steps."""
        assert steps.actions is not None
        if steps.observations.shape[1] + steps.actions.shape[1] > MOST_COLUMNS:
            return False
        room, self._read = MOST_ROWS - sum(map(len, self._seen)), self._read + steps.steps
        middle = 1 + np.flatnonzero(~steps.first[1:-1] & ~steps.first[2:])
        # Rows that shared a neighbour would seem to explain each other.
        triples = middle[::3][:room, None] + np.arange(-1, 2)
        self._seen.append(steps.observations[steps.source[triples]])
        self._taken.append(steps.actions[triples])
        return len(triples) < room and self._read < MOST_READ

    def problems(self) -> list[Problem]:
        """Both halves of the rows must show it, since a few rare steps can mislead one."""
        if not any(map(len, self._seen)):
            return []
        seen = _standard(np.concatenate(self._seen))
        taken = _terms(np.concatenate(self._taken), self._has_labels)
        if len(seen) < 2 * ROWS_A_TERM * (seen.shape[2] + 2 * taken.shape[2] + 8):
            return []
        shown = (_is_backwards(seen[half::2], taken[half::2]) for half in (0, 1))
        return [BACKWARDS] if all(shown) else []


def _is_backwards(seen: Matrix, taken: Matrix) -> bool:
    # Taking off the row of the nearest state removes what the state explains, linearly or not.
    untied = seen[:, OWN] + 1e-6 * np.random.default_rng(0).normal(size=seen[:, OWN].shape)
    nearest = np.ravel(KDTree(untied).query(untied, [2])[1])
    seen, taken = seen - seen[nearest], taken - taken[nearest]
    before, after = (
        _share(seen[:, row] - seen[:, OWN], taken[:, OWN], np.hstack([seen[:, OWN], taken[:, row]]))
        for row in (BEFORE, AFTER)
    )
    by_chance = ROWS_A_TERM * taken.shape[2] / len(seen)
    return bool(before > max(LEAST_SHARE + by_chance, LEAST_RATIO * after))


def _share(change: Matrix, action: Matrix, known: Matrix) -> float:
    """The action's partial R², in the part of the observation where that is largest."""
    without, within = (
        np.square(change - terms @ np.linalg.lstsq(terms, change, rcond=1e-6)[0]).sum(axis=0)
        for terms in (known, np.hstack([known, action]))
    )
    floor = NEGLIGIBLE * np.square(change).sum(axis=0) + 1e-12
    return float(((without - within) / (without + floor)).max())


def _terms(taken: Matrix, are_labels: bool) -> Matrix:
    """One-hot for labels and for a few values, and otherwise the numbers themselves."""
    values, counts = np.unique(taken, return_counts=True)
    if are_labels or (taken.shape[2] == 1 and len(values) <= MOST_ONE_HOT):
        return np.asarray(taken == values[np.argsort(-counts)[:MOST_ONE_HOT]], float)
    return _standard(taken)


def _standard(triples: Matrix) -> Matrix:
    """Each column with a deviation of 1. Dividing by the largest first keeps squares finite."""
    triples = triples.astype(float)
    triples /= np.maximum(abs(triples).max(axis=(0, 1)), np.finfo(float).tiny)
    deviation = np.maximum(triples.std(axis=(0, 1)), 1e-12)
    return np.asarray((triples - triples.mean(axis=(0, 1))) / deviation)
