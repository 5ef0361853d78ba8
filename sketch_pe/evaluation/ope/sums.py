"""The first pass: the sums of LSTD-Q, in the notation of `lstd.py`."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.parts import Part, added
from sketch_pe.evaluation.ope.question import Question

# Leverages are estimated from this many random solutions.
PROBES = 24


class Sums(NamedTuple):
    """Over the steps whose next state is known, each times its weight ω unless that is said.

    Attributes:
        gram, target: Σ ffᵀ and Σ f r.
        last_gram, last_target: The same over the other steps. None if there are none.
        row_gram: Σ ffᵀ without weights, which tells how many rows cover a pair. None if all ω = 1.
        noise: Σ f εᵀ without weights, for standard normal ε.
        tried: How many steps use each first-order term of the action.
        shared: Σ γ′ f x(s′)ᵀ, the part of Σ γ′ f p(s′)ᵀ that no policy changes.
        onward: For each policy, the rest of it. For a table Σ γ′ x(s′) p(s′)ᵀ, which is far
            sparser, and says all.
        start: For each policy, Σ p(s) over all the start states.
    """

    gram: DenseOrSparse
    target: Vector
    last_gram: DenseOrSparse | None
    last_target: Vector | None
    row_gram: DenseOrSparse | None
    noise: DenseOrSparse
    tried: Indices
    shared: DenseOrSparse
    onward: list[DenseOrSparse]
    start: list[Vector]


def scaled_rows(rows: DenseOrSparse, scales: Vector) -> DenseOrSparse:
    scales = scales.astype(rows.dtype)
    return sparse.diags_array(scales) @ rows if is_sparse(rows) else rows * scales[:, None]


def sums_of(
    basis: PairBasis, question: Question, n_folds: int, seed: int, part: Part
) -> list[Sums | None]:
    """The `Sums` of each fold of the episodes, or None for a fold that has no step here."""
    totals: list[Sums | None] = [None] * n_folds
    gamma, centre = question.gamma, question.centre
    for block in part.blocks():
        x, taken, terms = basis.encode(block.steps)
        normal = np.random.default_rng([seed, block.first]).standard_normal((len(terms), PROBES))
        steps, weight, unlinked = block.steps, block.weight, block.unlinked(gamma)
        for fold in np.unique(folds := block.half % n_folds):
            at, last = (np.flatnonzero((folds == fold) & each) for each in (~unlinked, unlinked))
            f, reached = taken if len(at) == steps.steps else taken[at], steps.source[at] + 1
            gram, target = _moments(f, steps, at, centre)
            last_gram, last_target = (
                _moments(taken[last], steps, last, centre) if len(last) else (None,) * 2
            )
            # Most columns of a wide table are in no step of a block.
            noise = sparse.csr_array(normal[at]) if is_sparse(f) else normal[at].astype(f.dtype)
            onward = scaled_rows(x[reached], (weight * steps.discount(gamma))[at])
            if basis.is_table:
                own = [onward.T @ basis.pairs(x[reached], each[reached]) for each in block.means]
            else:
                m = basis.n_shared
                own = [f.T @ basis.pairs(onward, each[reached])[:, m:] for each in block.means]
            begins = (folds == fold) & (steps.age == 0)
            starts = steps.source[begins]
            sums = Sums(
                gram,
                target,
                last_gram,
                last_target,
                row_gram=None if steps.weight is None else f.T @ f,
                noise=f.T @ noise,
                tried=basis.terms.in_use(terms[folds == fold]).sum(axis=0),
                shared=f.T @ onward,
                onward=own,
                start=[
                    weight[begins] @ basis.pairs(x[starts], each[starts]) for each in block.means
                ],
            )
            totals[fold] = added(totals[fold], sums)
    return totals


def _moments(
    f: DenseOrSparse, steps: Experience, at: Indices, centre: float
) -> tuple[DenseOrSparse, Vector]:
    """Σ ωffᵀ and Σ ωf r, from the rows of some steps."""
    weighted = f if steps.weight is None else scaled_rows(f, steps.weight[at])
    return weighted.T @ f, (steps.reward[at] - centre).astype(f.dtype) @ weighted
