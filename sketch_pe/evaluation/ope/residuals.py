"""The second pass: how each step bears on each start value, and how well it is covered."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.spaces import Batch
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.defaults import LONG_LOG
from sketch_pe.evaluation.ope.importance import WEIGHTED_STEPS
from sketch_pe.evaluation.ope.parts import Part, added, by_group
from sketch_pe.evaluation.ope.solving import Candidates, Solver

# The picture of coverage has about this many steps.
SHOWN_STEPS = 1500
# A choice is thin if fewer logged steps than this are like it.
THIN_STEPS = 1.0
# On a long log most leverages are far below that, and fewer probes tell them from the rest.
FEWER_PROBES = 8
# States are ranked by leverage, from 1 down, in this many ranks, and so many to a factor of e.
RANKS, RANKS_A_FOLD = 128, 6


class Residuals(NamedTuple):
    """Sums over steps, with a column for each candidate. δ is a TD error, and h a leverage.

    A visit is a start state, or the state that a step reached, weighted by γ′w⁺ = γ′max(w, 0).
    """

    # By group: Σ wδ, Σ ω(V(s₀) − J)/Σω, and the steps.
    errors: Matrix
    starts: Matrix
    group_steps: Indices
    # By the rank of the step's state, from the most unusual: Σ w⁺, and the steps.
    ranked_weight: Matrix
    ranked_steps: Indices
    weight: Vector
    squared_weight: Vector
    squared_weight_leverage: Vector
    # Σ δδᵀ, between candidates.
    error_products: Matrix
    leverage: float
    visits: Vector
    thin_visits: Vector
    untried_visits: Vector
    # With k the likeness of the logged action to the policy's, and c that of the policy's to each
    # other: Σ w⁺c, Σ w⁺k, Σ w⁺kδ and Σ (w⁺kδ)².
    alike: Matrix
    # Σ ωx V(s).
    projected: Matrix


class StepSample(NamedTuple):
    """What is kept of single steps.

    Attributes:
        weight, support: At some steps, w for each candidate, and 1/h at the policy's choice.
        held_out: For every step, δ and V(s) by a θ that was fitted on other episodes.
    """

    observations: Batch
    weight: Matrix
    support: Vector
    held_out: Matrix | None


class EncodedBlock(NamedTuple):
    """What all the policies share of a block. All but x have a row for each step."""

    x: DenseOrSparse
    f: DenseOrSparse
    terms: Matrix
    leverage: Vector
    rank: Indices


@dataclass(frozen=True)
class ResidualPass:
    """The job for one part. It holds no more than a worker needs.

    Attributes:
        candidates: Those of any policies, for any outcomes.
        is_logger: For each policy.
        tried: Which of the action's first-order terms are in use somewhere in the log.
        stride: One step in so many is sampled.
    """

    basis: PairBasis
    candidates: list[Candidates]
    is_logger: list[bool]
    probes: Matrix
    state_probes: Matrix
    tried: Mask
    start_weight: float
    n_groups: int
    stride: int
    n_unlinked: int

    @classmethod
    def of(cls, solver: Solver, candidates: list[Candidates], parts: AskedParts) -> Self:
        log, is_logger = parts.log, [each.is_logger for each in parts.policies]
        n_probes, tried = FEWER_PROBES if log.steps > LONG_LOG else None, solver.sums.tried > 0
        probes = solver.probes[:, :n_probes].copy(), solver.state_probes
        sizes = log.n_groups, math.ceil(log.steps / SHOWN_STEPS), log.n_unlinked
        return cls(solver.basis, candidates, is_logger, *probes, tried, log.start_weight, *sizes)

    def __call__(self, part: Part) -> tuple[list[Residuals], list[list[StepSample]]]:
        totals, samples, holds_out = None, [], part.first < WEIGHTED_STEPS
        for block in part.blocks():
            x, f, terms = self.basis.encode(block.steps)
            rarity = -np.log(_leverage(x, self.state_probes)[block.steps.source] + 1e-300)
            rank = np.clip(RANKS_A_FOLD * rarity, 0, RANKS - 1).astype(np.int64)
            encoded = EncodedBlock(x, f, terms, _leverage(f, self.probes), rank)
            with np.errstate(all="ignore"):
                found = [self._block(block, encoded, each, holds_out) for each in self.candidates]
            totals = added(totals, [sums for sums, _ in found])
            samples.append([seen for _, seen in found])
        assert totals is not None
        return totals, samples

    def _block(
        self, block: Part, encoded: EncodedBlock, own: Candidates, holds_out: bool
    ) -> tuple[Residuals, StepSample]:
        steps, question, (x, f, terms, leverage, rank) = block.steps, own.question, encoded
        left, begins, unlinked = steps.source, steps.age == 0, block.unlinked(question.gamma)
        discount, weight = steps.discount(question.gamma)[:, None], block.weight[:, None]
        reward, means = question.reward(steps)[:, None] - question.centre, block.means[own.policy]
        found, of_pairs = own.stacked, self.basis.pairs(x, means)
        staged, before, fitted, of_reward, held_q = _products(
            f, found.duals, found.before, found.reward_fit, found.reward_dual, own.by_half
        )
        after, value, held_v, probed = _products(
            of_pairs, found.after, found.theta, own.by_half, self.probes
        )
        # These have an axis for the stages.
        errors = (
            reward + discount * after[left + 1].swapaxes(0, 1) - before.swapaxes(0, 1)
        ) * ~unlinked[:, None]
        staged = staged.swapaxes(0, 1) * (weight * ~unlinked[:, None])
        w, influence = staged.sum(axis=0), (staged * errors).sum(axis=0)
        error, novelty = errors.sum(axis=0) / max(len(errors), 1), _mean_square(probed)
        # A horizon's last step needs no next state, and so is covered by rows that have none.
        judged = staged[:-1].sum(axis=0) if question.horizon and self.n_unlinked else w
        onward, judged = (discount * np.maximum(each, 0) for each in (w, judged))
        of_choices = np.zeros(influence.shape)
        if self.is_logger[own.policy]:
            # The logger's choices are a sample too, so each one's advantage Q − V is an error.
            usual, usual_reward = _products(of_pairs[left], found.before, found.reward_fit)
            of_choices += (staged * (before - usual).swapaxes(0, 1)).sum(axis=0)
            if fitted.size:
                of_choices += (weight * of_reward - w) * (fitted - usual_reward)
        if fitted.size:
            # Rewards have weights of their own, as more steps tell of them than of what follows.
            unfitted, is_last = reward - fitted, unlinked | (not len(errors))
            influence += (weight * of_reward - w) * unfitted
            w, error[is_last] = weight * of_reward, unfitted[is_last]
        positive, start_share = np.maximum(w, 0), block.weight[begins] / self.start_weight

        def over_visits(values: Vector | Mask, weights: Matrix = onward) -> Vector:
            first = 0 if question.average else values[left[begins]] @ start_share
            return np.asarray(values[left + 1] @ weights + first)

        surprise = start_share[:, None] * (of_pairs[left[begins]] @ found.of_starts - own.values)
        valued = np.zeros(value.shape, x.dtype)
        valued[left] = weight * value[left]
        sums = Residuals(
            errors=by_group(block.group, self.n_groups, influence + of_choices),
            starts=by_group(block.group[begins], self.n_groups, surprise),
            group_steps=np.bincount(block.group, minlength=self.n_groups),
            ranked_weight=by_group(rank, RANKS, positive),
            ranked_steps=np.bincount(rank, minlength=RANKS),
            weight=w.sum(axis=0),
            squared_weight=(w * w).sum(axis=0),
            squared_weight_leverage=leverage @ (w * w),
            error_products=error.T @ error,
            leverage=float(leverage.sum()),
            visits=over_visits(np.ones(len(value))),
            thin_visits=over_visits(novelty * THIN_STEPS > 1, judged),
            untried_visits=over_visits(self.basis.terms.untried(means, self.tried)),
            alike=self._alike(means[left], terms, positive, influence * (w > 0)),
            projected=x.T @ valued,
        )
        shown = np.arange(-block.first % self.stride, steps.steps, self.stride)
        held_out = None
        if own.by_half is not None and holds_out:
            at, fold = np.arange(steps.steps), block.half
            surplus = reward[:, 0] + discount[:, 0] * held_v[left + 1, fold] - held_q[at, fold]
            held_out = np.column_stack(
                [surplus * ~unlinked, held_v[left, fold] + question.centre_value]
            )
        seen = picked(steps.observations, left[shown])
        return sums, StepSample(seen, w[shown], 1 / novelty[left[shown]], held_out)

    def _alike(self, means: Matrix, taken: Matrix, positive: Matrix, weighted: Matrix) -> Matrix:
        terms = self.basis.terms
        if terms.are_exact and not self.basis.is_fitted:
            return np.zeros((4, positive.shape[1]))
        c, k = terms.likeness(means, means), terms.likeness(means, taken)
        return np.array([c @ positive, k @ positive, k @ weighted, k**2 @ weighted**2])


def _products(rows: DenseOrSparse, *weights: Matrix | None) -> list[Matrix]:
    """The rows times the first axis of each. None has no columns."""
    each = [np.zeros((rows.shape[1], 0)) if one is None else one for one in weights]
    flat = [one.reshape(len(one), -1) for one in each]
    if is_sparse(rows):
        pieces = [rows @ one for one in flat]
    else:
        whole = (rows @ np.hstack(flat, dtype=rows.dtype)).astype(float)
        pieces = np.hsplit(whole, np.cumsum([one.shape[1] for one in flat])[:-1])
    return [one.reshape(len(one), *own.shape[1:]) for one, own in zip(pieces, each, strict=True)]


def _leverage(rows: DenseOrSparse, probes: Matrix) -> Vector:
    return np.asarray(np.fmin(_mean_square(rows @ probes.astype(rows.dtype, copy=False)), 1))


def _mean_square(rows: Matrix) -> Vector:
    return np.asarray(np.vecdot(rows, rows, dtype=float) / rows.shape[1])
