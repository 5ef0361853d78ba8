"""The first pass: the sums of LSTD-Q, in the notation of `lstd.py`."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.parts import Part, added

# Leverages are estimated from this many random solutions.
PROBES = 24


class Sums(NamedTuple):
    """The last two have an entry for each policy.

    Attributes:
        gram, target, noise: Σ ffᵀ, Σ f r, and Σ f εᵀ for standard normal ε.
        tried: How many steps use each first-order term of the action.
        shared: Σ γ′ f x(s′)ᵀ, the part of Σ γ′ f p(s′)ᵀ that no policy changes.
        onward: The rest of it. For a table, Σ γ′ x(s′) p(s′)ᵀ: that is far sparser, and says all.
        start: Σ p(s) over the start states.
    """

    gram: DenseOrSparse
    target: Vector
    noise: DenseOrSparse
    tried: Indices
    shared: DenseOrSparse
    onward: list[DenseOrSparse]
    start: list[Vector]


def scaled_rows(rows: DenseOrSparse, scales: Vector) -> DenseOrSparse:
    scales = scales.astype(rows.dtype)
    return sparse.diags_array(scales) @ rows if is_sparse(rows) else rows * scales[:, None]


def sums_of(
    basis: PairBasis, gamma: float, n_folds: int, seed: int, part: Part
) -> list[Sums | None]:
    """The `Sums` of each fold of the episodes, or None for a fold that has no step here."""
    totals: list[Sums | None] = [None] * n_folds
    for block in part.blocks():
        steps, (x, taken, terms) = block.steps, basis.encode(block.steps)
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
            tried = basis.terms.in_use(terms[at]).sum(axis=0)
            sums = Sums(f.T @ f, target, f.T @ noise, tried, f.T @ onward, own, begun)
            totals[fold] = added(totals[fold], sums)
    return totals
