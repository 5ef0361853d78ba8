"""The second pass: how each step bears on each start value, and how well it is covered."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.evaluation.action_values.basis import PairBasis
from sketch_pe.evaluation.action_values.fitting import Candidates
from sketch_pe.evaluation.action_values.parts import Part, added, by_group
from sketch_pe.evaluation.action_values.sums import taken_pairs

# A choice is thin if fewer logged steps than this are like it.
THIN_STEPS = 1.0


class Residuals(NamedTuple):
    """Sums over steps, with a column for each candidate. δ is a TD error, and h a leverage.

    A visit is a start state, or the state that a step reached, weighted by γ′ max(w, 0).
    """

    # By group: Σ wδ, and Σ (V(s₀) − J)/N.
    errors: Matrix
    starts: Matrix
    group_steps: Matrix
    weight: Vector
    absolute_weight: Vector
    squared_weight: Vector
    squared_weight_leverage: Vector
    squared_error: Vector
    leverage: float
    value: Vector
    squared_value: Vector
    visits: Vector
    thin_visits: Vector
    untried_visits: Vector
    # Σ over visits of h at the policy's choice, and Σ max(w, 0) h at the logged ones.
    novelty: Vector
    usual_novelty: Vector
    projected: Matrix


class Glimpses(NamedTuple):
    """What is kept of single steps.

    Attributes:
        weight, support: At some steps, w for each candidate, and 1/h at the policy's choice.
        crossed: For every step, δ and V(s) by a θ that was fitted on other episodes.
    """

    observations: Any
    weight: Matrix
    support: Vector
    crossed: Matrix | None


@dataclass(frozen=True)
class Checker:
    """`tried` marks the first-order terms of the discrete actions that the log holds."""

    basis: PairBasis
    gamma: float
    candidates: list[Candidates]
    probes: Matrix
    tried: Any
    n_groups: int
    n_starts: int
    stride: int
    crossed_steps: int

    def __call__(self, part: Part) -> tuple[list[Residuals], list[list[Glimpses]]]:
        totals, glimpses = None, []
        for block in part.blocks():
            x, f = taken_pairs(self.basis, block)
            leverage = np.minimum(_mean_square(f @ self.probes.astype(f.dtype)), 1)
            with np.errstate(all="ignore"):
                found = [
                    self._block(block, x, f, leverage, *each)
                    for each in zip(self.candidates, block.means, strict=True)
                ]
            totals = added(totals, [sums for sums, _ in found])
            glimpses.append([seen for _, seen in found])
        assert totals is not None
        return totals, glimpses

    def _block(
        self, block: Part, x: Any, f: Any, leverage: Vector, own: Candidates, means: Matrix
    ) -> tuple[Residuals, Glimpses]:
        steps, n = block.steps, own.theta.shape[1]
        left, discount, begins = steps.source, steps.discount(self.gamma)[:, None], steps.age == 0
        thetas = own.theta if own.crossed is None else np.hstack([own.theta, own.crossed])
        q, w = _products(f, thetas, own.dual)
        v, probed = _products(self.basis.pairs(x, means), thetas, self.probes)
        error = steps.reward[:, None] + discount * v[left + 1] - q
        novelty, onward = _mean_square(probed), discount * np.maximum(w, 0)

        def over_visits(values: Any) -> Any:
            return values[left + 1] @ onward + values[left[begins]].sum() / self.n_starts

        value = v[left, :n]
        surprise = (value[begins] - own.start @ own.theta) / self.n_starts
        sums = Residuals(
            by_group(block, self.n_groups, w * error[:, :n]),
            by_group(block, self.n_groups, surprise, begins),
            by_group(block, self.n_groups, np.ones(steps.steps)),
            w.sum(axis=0),
            abs(w).sum(axis=0),
            (w * w).sum(axis=0),
            leverage @ (w * w),
            np.square(error[:, :n]).sum(axis=0),
            float(leverage.sum()),
            value.sum(axis=0),
            np.square(value).sum(axis=0),
            over_visits(np.ones(len(v))),
            over_visits(novelty * THIN_STEPS > 1),
            over_visits(self._untried(means)),
            over_visits(np.minimum(novelty, 1)),
            leverage @ np.maximum(w, 0),
            x[left].T @ value,
        )
        shown = np.arange(-block.first % self.stride, steps.steps, self.stride)
        crossed = None
        if own.crossed is not None and block.first < self.crossed_steps:
            at, fold = np.arange(steps.steps), n + block.half
            crossed = np.column_stack([error[at, fold], v[left, fold]])
        seen = picked(steps.observations, left[shown])
        return sums, Glimpses(seen, w[shown], 1 / novelty[left[shown]], crossed)

    def _untried(self, means: Matrix) -> Vector:
        """The chance of an action that the log holds nowhere, in whichever dimension it is most."""
        terms = self.basis.terms
        if terms.is_continuous:
            return np.zeros(len(means))
        known = (terms.dimension[:, None] == np.arange(len(terms.low))) & self.tried[:, None]
        return np.asarray(1 - (means[:, : terms.n_main] @ known.astype(float)).min(axis=1))


def _products(rows: Any, first: Matrix, second: Matrix) -> tuple[Matrix, Matrix]:
    both = (rows @ np.hstack([first, second]).astype(rows.dtype)).astype(float)
    return both[:, : first.shape[1]], both[:, first.shape[1] :]


def _mean_square(rows: Matrix) -> Vector:
    return np.asarray(np.square(rows, dtype=float).mean(axis=1))
