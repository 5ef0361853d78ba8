"""The first pass: the sums of LSTD-Q for several policies, and the solutions that they give.

With f = φ(s, a), p(s) the mean of φ(s, ·) under the policy, and f₀ the mean of p at the starts:

    A = Σ f(f − γ′p(s′))ᵀ + κI      θ = A⁻¹Σ f r      J = f₀ᵀθ      u = A⁻ᵀf₀

Then J = Σ w r with w = fᵀu, which estimates how often the policy takes steps like each logged one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.evaluation.ope.basis import PairBasis, is_sparse
from sketch_pe.evaluation.ope.parts import Part, added

# Leverages are estimated from this many random solutions.
PROBES = 24


class Sums(NamedTuple):
    """The last two have an entry for each policy.

    Attributes:
        gram, target, noise: Σ ffᵀ, Σ f r, and Σ f εᵀ for standard normal ε.
        shared: Σ γ′ f x(s′)ᵀ, the part of Σ γ′ f p(s′)ᵀ that no policy changes.
        onward: The rest of it. For a table, Σ γ′ x(s′) p(s′)ᵀ: that is far sparser, and says all.
        start: Σ p(s) over the start states.
    """

    gram: Any
    target: Vector
    noise: Any
    shared: Any
    onward: list[Any]
    start: list[Vector]


def taken_pairs(basis: PairBasis, part: Part) -> tuple[Any, Any, Matrix]:
    """x for each observation, and f and ψ(a) for each step."""
    steps = part.steps
    assert steps.actions is not None
    x = basis.states(steps.observations)
    terms = basis.terms(steps.actions.reshape(steps.steps, -1).astype(float))
    return x, basis.pairs(x[steps.source], terms), terms


def scaled_rows(rows: Any, scales: Any) -> Any:
    scales = scales.astype(rows.dtype)
    return sparse.diags_array(scales) @ rows if is_sparse(rows) else rows * scales[:, None]


def sums_of(basis: PairBasis, gamma: float, n_folds: int, seed: int, part: Part) -> list[Any]:
    """The `Sums` of each fold of the episodes, or None for a fold that has no step here."""
    totals: list[Any] = [None] * n_folds
    for block in part.blocks():
        steps, (x, taken, _) = block.steps, taken_pairs(basis, block)
        normal = np.random.default_rng([seed, block.first]).standard_normal((steps.steps, PROBES))
        for fold in np.unique(folds := block.half % n_folds):
            at = np.flatnonzero(folds == fold)
            f, reached = taken[at] if n_folds > 1 else taken, steps.source[at] + 1
            starts = steps.source[at][steps.age[at] == 0]
            onward = scaled_rows(x[reached], steps.discount(gamma)[at])
            if basis.is_table:
                own = [onward.T @ basis.pairs(x[reached], each[reached]) for each in block.means]
            else:
                m = basis.n_shared
                own = [f.T @ basis.pairs(onward, each[reached])[:, m:] for each in block.means]
            begun = [
                basis.pairs(x[starts], each[starts]).sum(axis=0, dtype=float)
                for each in block.means
            ]
            target = steps.reward[at].astype(f.dtype) @ f
            # Most columns of a wide table are in no step of a block.
            noise = sparse.csr_array(normal[at]) if is_sparse(f) else normal[at].astype(f.dtype)
            sums = Sums(f.T @ f, target, f.T @ noise, f.T @ onward, own, begun)
            totals[fold] = added(totals[fold], sums)
    return totals


Solve = Callable[..., Any]


def factored(matrix: Any, order: Indices | None = None) -> Solve:
    """solve(b), or solve(b, True) for the transpose. A singular matrix gives what is not finite.

    A sparse matrix's unknowns are eliminated in `order`, if that is given.
    """
    if not is_sparse(matrix):
        factors, pivots, _ = lapack.dgetrf(matrix, overwrite_a=True)
        return lambda right, flip=False: lapack.dgetrs(factors, pivots, right, trans=int(flip))[0]
    options: Any = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}
    if order is None:
        order = np.arange(matrix.shape[0])
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 1e-6}
    try:
        lu: Any = splu(sparse.csc_array(sparse.csr_array(matrix)[order][:, order]), **options)
    except RuntimeError:
        return lambda right, flip=False: right * np.nan
    back = np.argsort(order)
    return lambda right, flip=False: lu.solve(right[order], "T" if flip else "N")[back]


def elimination_order(basis: PairBasis, size: int) -> Indices | None:
    """For a table: pairs, states, their values, and last the constants, which touch everything."""
    if not basis.is_table:
        return None
    at, m = np.arange(size), basis.n_shared
    stage = np.select([at >= basis.n_features, at % m == 0, at < m], [2, 3, 1], 0)
    return np.argsort(stage, kind="stable")


def ridged(matrix: Any, ridge: Vector) -> Any:
    if is_sparse(matrix):
        return matrix + sparse.diags_array(ridge)
    shifted = np.array(matrix, float, order="F")
    shifted[np.diag_indices(len(ridge))] += ridge
    return shifted


class System:
    """A, for one policy and any ridge."""

    def __init__(self, basis: PairBasis, sums: Sums, policy: int) -> None:
        self._size, self._target = basis.n_features, sums.target.astype(float)
        self._order: Indices | None = None
        if basis.is_table:
            # With the states' values as further unknowns, the system stays as sparse as the MDP.
            visits = sums.shared[[0]].toarray().ravel()
            visits[0] = 0
            means = scaled_rows(sums.onward[policy], 1 / np.where(visits > 0, visits, np.inf))
            blocks = [[sums.gram, -sums.shared], [-means, sparse.eye_array(basis.n_shared)]]
            self._matrix = sparse.block_array(blocks)
            self._order = elimination_order(basis, self._size + basis.n_shared)
        else:
            stack: Any = sparse.hstack if is_sparse(sums.gram) else np.hstack
            self._matrix = sums.gram - stack([sums.shared, sums.onward[policy]])

    def solve(self, ridge: Vector, start: Vector, kept: Indices | None = None) -> Matrix:
        """θ and u as two rows. With `kept`, only those columns of dense features are used."""
        both = np.zeros((2, self._size))
        if kept is not None:
            solve = factored(ridged(self._matrix[np.ix_(kept, kept)], ridge[kept]))
            both[:, kept] = solve(self._target[kept]), solve(start[kept], True)
            return both
        more = (0, self._matrix.shape[0] - self._size)
        solve = factored(ridged(self._matrix, np.pad(ridge, more)), self._order)
        both[0] = solve(np.pad(self._target, more))[: self._size]
        both[1] = solve(np.pad(start, more), True)[: self._size]
        return both
