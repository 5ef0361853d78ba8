"""LSTD(λ) without each fold, from its matrices. They are sums, so one pass serves every fold."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, lapack
from scipy.sparse.linalg import spsolve

from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import dense_rows, public_rows, take_columns
from sketch_pe.evaluation.residuals import by_signal
from sketch_pe.evaluation.tuning.folds import Folds
from sketch_pe.evaluation.tuning.table import RunRows, pieces

ROUGH_STEPS = 2048


class Factoring:
    """`matrix` and `target` are A and b over every fold, for the features that were visited."""

    def __init__(self, folds: Folds, lambda_: float) -> None:
        self._n_features, self._visited = folds.table.n_features, folds.table.visited()
        self._sums = [self._fold_sums(folds, fold, lambda_) for fold in range(len(folds))]
        self.matrix: Any = sum(matrix for matrix, _ in self._sums)
        self.target: Any = sum(target for _, target in self._sums)
        self._solved: dict[float, Matrix] = {}

    def __call__(self, xi: float) -> Matrix:
        """A row of weights for each fold."""
        if xi not in self._solved:
            shape = len(self._sums), self._n_features, *self.target.shape[1:]
            self._solved[xi] = weights = np.zeros(shape)
            for own, (matrix, target) in zip(weights, self._sums, strict=True):
                own[self._visited] = self._solve(self.matrix - matrix, self.target - target, xi)
        return self._solved[xi]

    def _solve(self, matrix: Any, target: Vector, xi: float) -> Vector:
        """`matrix` is overwritten. A singular one gives weights that no error is known for."""
        matrix[np.diag_indices(len(matrix))] += 1 / xi
        factors, pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
        return np.asarray(lapack.dgetrs(factors, pivots, target, trans=1)[0])

    def _fold_sums(self, folds: Folds, fold: int, lambda_: float) -> tuple[Any, Any]:
        if folds.table.is_rough:
            return _rough_sums(folds, fold, lambda_)
        learner = LSTD(len(self._visited), lambda_=lambda_, xi=1)
        for chunk in folds.chunks(fold):
            x, x_next = (take_columns(rows, self._visited) for rows in (chunk.x, chunk.x_next))
            learner.learn(chunk._replace(x=x, x_next=x_next))
        matrix, target = learner.sums()
        return np.ascontiguousarray(matrix), target


class SparseFactoring(Factoring):
    """For λ = 0 on a large table, where A is as sparse as the transitions are."""

    def _solve(self, matrix: Any, target: Vector, xi: float) -> Vector:
        shifted = sparse.csc_array(matrix + sparse.eye_array(len(target)) / xi)
        return np.asarray(spsolve(shifted, target))

    def _fold_sums(self, folds: Folds, fold: int, lambda_: float) -> tuple[Any, Any]:
        steps, data = slice(*folds.spans[fold]), folds.data
        x, x_next = (
            public_rows(take_columns(folds.table[data.source[steps] + ahead], self._visited))
            for ahead in (0, 1)
        )
        differences = x - sparse.diags_array(data.discount[steps]) @ x_next
        return x.T @ differences, x.T @ data.reward[steps]


def _rough_sums(folds: Folds, fold: int, lambda_: float) -> tuple[Matrix, Vector]:
    """Products in single precision, and sums in double. The first feature must be constant."""
    rows, data, d = folds.table.hold(), folds.data, folds.table.n_features
    matrix, exact, trace = np.zeros((d, d)), np.zeros((2, d)), np.zeros(d, np.float32)
    several = np.zeros((d, *data.reward.shape[1:])) if data.reward.ndim > 1 else None
    room = np.empty((2, ROUGH_STEPS, d), np.float32)
    for steps in pieces(*folds.spans[fold], ROUGH_STEPS):
        traces, differences = room[:, : steps.stop - steps.start]
        reward = data.reward[steps]
        columns = (data.source[steps], by_signal(reward)[0].copy(), data.discount[steps])
        decay = lambda_ * folds.carry[steps]
        exact += _traces_and_differences(rows, *columns, decay, trace, traces, differences)
        matrix += traces.T @ differences
        if several is not None:
            several += traces.T.astype(float) @ reward
    matrix[:, 0] = exact[0]
    return matrix, exact[1] if several is None else several


@kernel
def _traces_and_differences(
    rows: Any,
    source: Indices,
    reward: Vector,
    discount: Vector,
    decay: Vector,
    trace: Any,
    traces: Any,
    differences: Any,
) -> Matrix:
    """Returns A's first column and b in double precision, so that a large mean value cancels."""
    exact = np.zeros((2, len(trace)))
    level, target = exact[0], exact[1]
    for t in range(len(source)):
        x, x_next, e, d = rows[source[t]], rows[source[t] + 1], traces[t], differences[t]
        gamma, kept = np.float32(discount[t]), np.float32(decay[t])
        for j in range(len(trace)):
            e[j] = trace[j] = kept * trace[j] + x[j]
        for j in range(len(trace)):
            d[j] = x[j] - gamma * x_next[j]
        lost, paid = x[0] * (1 - discount[t]), reward[t]
        for j in range(len(trace)):
            level[j] += lost * e[j]
            target[j] += paid * e[j]
    return exact


def strong_directions(table: RunRows, source: Indices, most: int, floor: float) -> Matrix:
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
