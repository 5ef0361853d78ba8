"""LSTD(λ) without each fold, from its matrices. They are sums, so one pass serves every fold."""

from typing import Any

import numpy as np
from scipy.linalg import eigh

from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.numerics.solving import solve_square
from sketch_pe.core.rows import dense_rows
from sketch_pe.evaluation.auto.folds import Folds
from sketch_pe.evaluation.auto.table import Table, pieces


class Factoring:
    def __init__(self, folds: Folds, lambda_: float) -> None:
        self._sums = [_sums(folds, fold, lambda_) for fold in range(len(folds))]
        self._matrix, self._target = (sum(each) for each in zip(*self._sums, strict=True))

    def __call__(self, xi: float) -> Matrix:
        """A row of weights for each fold."""
        systems = ((self._matrix - a, self._target - b) for a, b in self._sums)
        return np.array([solve_square(a, b, [xi])[:, 0] for a, b in systems])


def _sums(folds: Folds, fold: int, lambda_: float) -> tuple[Any, Any]:
    learner = LSTD(folds.table.n_features, lambda_=lambda_)
    for chunk in folds.chunks(fold):
        learner._learn(chunk)
    state = learner._state()
    return state["matrix"], state["target"]


def strong_directions(table: Table, source: Indices, most: int, floor: float) -> Matrix:
    """Up to `most` orthonormal columns v, the largest in Σ(xᵀv)², where that is above `floor`.

    Smooth features have few such directions, and a ridge leaves next to no weight on the others.
    They come from a count sketch of the rows, which costs one addition for each entry.
    """
    n, d = min(2 * most, len(source)), table.n_features
    rng, sketch = np.random.default_rng(0), np.zeros((n, d))
    buckets, signs = rng.permutation(len(source)) % n, rng.choice([-1.0, 1.0], len(source))
    for steps in pieces(0, len(source), min(table.block, n)):
        rows = dense_rows(table[source[steps]])
        for bucket, sign, row in zip(buckets[steps], signs[steps], rows, strict=True):
            sketch[bucket] += sign * row
    energy, vectors = eigh(sketch.T @ sketch if d <= n else sketch @ sketch.T, driver="evd")
    kept = min(most, len(energy), max(1, int((energy > floor).sum())))
    energy, vectors = energy[-kept:], vectors[:, -kept:]
    if d > n:
        vectors = sketch.T @ (vectors / np.sqrt(np.maximum(energy, floor)))
    return np.ascontiguousarray(vectors)
