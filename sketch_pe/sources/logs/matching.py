"""How much some columns add to a prediction, on rows that were held out.

Each row is paired with the one most like it. Their difference is free of whatever the matched
columns explain, linearly or not, so a linear fit to the differences shows what the others add.
"""

from typing import NamedTuple

import numpy as np
import scipy

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector

# A row's pair is the first of these neighbours that is far enough from it in the log. The last of
# them gives a looser pair. The nearest of all is the row itself.
NEIGHBOURS = (2, 3, 4, 5, 6, 32)
RIDGE = 0.1
# A target that is foretold but for this share of its variance is not explained any further.
NEGLIGIBLE = 1e-4


class Gain(NamedTuple):
    """The fall in each target's squared error, as a share of its variance.

    Attributes:
        before: The error that it falls from.
        loosely: The fall among looser pairs.
    """

    amount: Vector
    standard_error: Vector
    before: Vector
    loosely: Vector


class MatchedPairs:
    """Pairs within each of two halves of the rows. A fit to one half is scored on the other.

    Attributes:
        looseness: The squared distance within a pair, over that between two random rows.
    """

    def __init__(self, matched: Matrix, half: Mask, place: Indices, apart: int) -> None:
        """Rows that lie fewer than `apart` places from each other in the log are never a pair."""
        untied = matched + 1e-6 * np.random.default_rng(0).normal(size=matched.shape)
        self._halves: list[Indices] = []
        for at in np.flatnonzero(half), np.flatnonzero(~half):
            ranks = np.minimum(NEIGHBOURS, len(at))
            near = at[scipy.spatial.KDTree(untied[at]).query(untied[at], ranks, eps=1)[1]]
            is_apart = abs(place[near] - place[at, None]) >= apart
            nearest = near[np.arange(len(at)), is_apart.argmax(axis=1)]
            self._halves.append(np.array([at, nearest, near[:, -1]])[:, is_apart.any(axis=1)])
        rows, nearest, _ = np.hstack(self._halves)
        distance = np.square(matched[rows] - matched[nearest]).sum() / max(len(rows), 1)
        self.looseness = float(distance / (2 * matched.var(axis=0).sum() + 1e-12))

    def gain(self, targets: Matrix, known: Matrix, added: Matrix, kept: Mask | None = None) -> Gain:
        """What `added` tells of `targets` beyond what `known` does, in the rows that are `kept`."""
        pairs = [at if kept is None else at[:, kept[at].all(axis=0)] for at in self._halves]
        table = np.hstack([known, added, standardised(targets)])
        widths = known.shape[1], known.shape[1] + added.shape[1]
        (before, after), loose = (
            self._errors([table[at[0]] - table[at[other]] for at in pairs], widths)
            for other in (1, 2)
        )
        amount = (before - after).sum(axis=0) / (n := max(len(before), 1))
        error = np.sqrt(np.square(before - after - amount).sum(axis=0)) / n
        loosely = (loose[0] - loose[1]).sum(axis=0) / n
        return Gain(amount, error, before.sum(axis=0) / n + NEGLIGIBLE, loosely)

    @staticmethod
    def _errors(halves: list[Matrix], widths: tuple[int, int]) -> list[Matrix]:
        """Each pair's squared errors in the last columns, by fits to so many of the first."""
        grams, targets, errors = [each.T @ each for each in halves], widths[-1], []
        for k in widths:
            fits = [np.linalg.solve(g[:k, :k] + RIDGE * np.eye(k), g[:k, targets:]) for g in grams]
            left = [x[:, targets:] - x[:, :k] @ w for x, w in zip(halves, fits[::-1], strict=True)]
            errors.append(np.vstack(left) ** 2 / 2)
        return errors


def standardised(rows: Matrix) -> Matrix:
    """The last axis holds the columns. Dividing by the largest first keeps squares finite."""
    axes = tuple(range(rows.ndim - 1))
    rows = rows / np.maximum(abs(rows).max(axis=axes), np.finfo(float).tiny)
    return np.asarray((rows - rows.mean(axis=axes)) / np.maximum(rows.std(axis=axes), 1e-12))
