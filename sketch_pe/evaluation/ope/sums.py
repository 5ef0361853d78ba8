"""The first pass: the sums of LSTD-Q, in the notation of `lstd.py`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.keys import keys_of
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.parts import BLOCK_STEPS, Part, actions_of, added
from sketch_pe.evaluation.ope.question import Question

# Leverages are estimated from this many random solutions.
PROBES = 24
# A block holds about so many numbers of φ.
BLOCK_ENTRIES = 2**22
# Steps are summed by their action, taken or next, if the actions have so many each on average.
STEPS_AN_ACTION, STEPS_A_NEXT_ACTION = 400, 100


class Sums(NamedTuple):
    """Over the steps whose next state is known, each times its weight ω unless that is said.

    Attributes:
        gram, target: Σ ffᵀ, and Σ f r with a column for each outcome.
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
    target: Matrix
    last_gram: DenseOrSparse | None
    last_target: Matrix | None
    row_gram: DenseOrSparse | None
    noise: DenseOrSparse
    tried: Indices
    shared: DenseOrSparse
    onward: list[DenseOrSparse]
    start: list[Vector]

    def of(self, outcome: int) -> Self:
        """With that outcome's column alone, as a vector."""
        last = None if self.last_target is None else self.last_target[:, outcome]
        return self._replace(target=self.target[:, outcome], last_target=last)


def scaled_rows(rows: DenseOrSparse, scales: Vector) -> DenseOrSparse:
    scales = scales.astype(rows.dtype)
    return sparse.diags_array(scales) @ rows if is_sparse(rows) else rows * scales[:, None]


def sums_of(
    basis: PairBasis, questions: Sequence[Question], n_folds: int, seed: int, part: Part
) -> list[Sums | None]:
    """The `Sums` of each fold of the episodes, or None for a fold that has no step here."""
    totals: list[Sums | None] = [None] * n_folds
    for block in part.blocks(max(BLOCK_ENTRIES // basis.n_features, BLOCK_STEPS)):
        summed, folds = BlockSums(basis, questions, seed, block), block.half % n_folds
        for fold in np.unique(folds):
            for at, are_alike in summed.by_action(np.flatnonzero(folds == fold)):
                totals[fold] = added(totals[fold], summed.over(at, are_alike))
    return totals


class BlockSums:
    """The sums over any of one block's steps.

    Where steps take one action, φ is one linear map of x. So x is summed in its place, and only the
    sums are mapped, which halves the work.
    """

    def __init__(
        self, basis: PairBasis, questions: Sequence[Question], seed: int, block: Part
    ) -> None:
        steps, gamma = block.steps, questions[0].gamma
        self._basis, self._block, self._unlinked = basis, block, block.unlinked(gamma)
        self._x, self._terms = basis.states(steps.observations), basis.terms(actions_of(steps))
        self._rewards = np.column_stack([each.reward(steps) - each.centre for each in questions])
        self._discount, rng = steps.discount(gamma), np.random.default_rng([seed, block.first])
        self._normal = rng.standard_normal((steps.steps, PROBES), np.float32)

    def by_action(self, at: Indices) -> list[tuple[Indices, bool]]:
        """These steps in groups, and whether those of each take one action."""
        groups = [] if is_sparse(self._x) else _equal_rows(self._terms[at], STEPS_AN_ACTION)
        return [(at[rows], True) for rows in groups] or [(at, False)]

    def over(self, rows: Indices, are_alike: bool) -> Sums:
        basis, block, x, source = self._basis, self._block, self._x, self._block.steps.source

        def left_of(at: Indices) -> DenseOrSparse:
            return x[source[at]] if are_alike else basis.pairs(x[source[at]], self._terms[at])

        def mapped(sums: DenseOrSparse) -> DenseOrSparse:
            return _as_pairs(basis, sums.T, self._terms[rows[0]]).T if are_alike else sums

        def moments(left: DenseOrSparse, at: Indices) -> tuple[DenseOrSparse, Matrix]:
            weighted = left if block.steps.weight is None else scaled_rows(left, block.weight[at])
            target = weighted.T @ self._rewards[at].astype(left.dtype)
            return mapped(mapped(weighted.T @ left).T), mapped(target)

        at, last = rows[~self._unlinked[rows]], rows[self._unlinked[rows]]
        left, reached, begins = left_of(at), source[at] + 1, rows[block.steps.age[rows] == 0]
        # Most columns of a wide table are in no step of a block.
        normal = sparse.csr_array(self._normal[at]) if is_sparse(x) else self._normal[at]
        onward = scaled_rows(x[reached], (block.weight * self._discount)[at])
        shared, means = left.T @ onward, [each[reached] for each in block.means]
        if basis.is_table:
            own = [onward.T @ basis.pairs(x[reached], each) for each in means]
        else:
            own = [*map(mapped, _onward_sums(basis, left, onward, shared, means))]
        starts, of_last = source[begins], moments(left_of(last), last) if len(last) else None
        return Sums(
            *moments(left, at),
            last_gram=of_last[0] if of_last else None,
            last_target=of_last[1] if of_last else None,
            row_gram=None if block.steps.weight is None else mapped(mapped(left.T @ left).T),
            noise=mapped(left.T @ normal),
            tried=basis.terms.in_use(self._terms[rows]).sum(axis=0),
            shared=mapped(shared),
            onward=own,
            start=[
                block.weight[begins] @ basis.pairs(x[starts], each[starts]) for each in block.means
            ],
        )


def _onward_sums(
    basis: PairBasis,
    left: DenseOrSparse,
    onward: DenseOrSparse,
    shared: DenseOrSparse,
    means: Sequence[Matrix],
) -> Iterator[DenseOrSparse]:
    """For each policy, Σ left p(s′)ᵀ without its first columns, which are `shared`.

    A policy with few actions is taken to choose its commonest, and the other steps put that right.
    """
    m, acting = basis.n_shared, None if is_sparse(onward) else onward[:, basis.acting]
    for own in means:
        if acting is None or not (groups := _equal_rows(own, STEPS_A_NEXT_ACTION)):
            yield left.T @ basis.pairs(onward, own)[:, m:]
            continue
        usual, some = own[groups[0][0]], np.zeros_like(shared)
        sums = _as_pairs(basis, shared, usual)[:, m:]
        for rows in groups[1:]:
            some[:, basis.acting] = left[rows].T @ acting[rows]
            sums += _as_pairs(basis, some, own[rows[0]] - usual)[:, m:]
        yield sums


def _as_pairs(basis: PairBasis, x: Matrix, terms: Vector) -> Matrix:
    """φ for each row of x, with one action's terms."""
    return np.asarray(basis.pairs(x, np.broadcast_to(terms, (len(x), len(terms)))))


def _equal_rows(rows: Matrix, least: int) -> list[Indices]:
    """The places of each kind of row, the commonest first. Empty unless they average `least`."""
    if len(rows) < least:
        return []
    _, kind, sizes = np.unique(keys_of(rows), return_inverse=True, return_counts=True)
    if len(sizes) * least > len(rows):
        return []
    return sorted(np.split(np.argsort(kind, kind="stable"), np.cumsum(sizes)[:-1]), key=len)[::-1]
