"""Start values within groups of episodes, from action values that have been fitted already.

Only f₀ changes, to its mean over a group's starts. So θ stays, and each group has a u of its own.
The model's value is the mean of those of its rollouts that began in the group's episodes.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Batch
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.combining import Combined, Misses, combine
from sketch_pe.evaluation.ope.diagnostics import Diagnostics
from sketch_pe.evaluation.ope.lstd import PolicySolution
from sketch_pe.evaluation.ope.model.run import Simulated
from sketch_pe.evaluation.ope.parts import FEWEST_EPISODES, Part, by_group, total
from sketch_pe.evaluation.ope.residuals import ResidualPass, Residuals
from sketch_pe.evaluation.ope.solving import Candidates, Solver, side_by_side
from sketch_pe.evaluation.ope.systems import PolicySystem

# For each group, what tells which of some states are in it.
Members: TypeAlias = Sequence[Callable[[Batch], Mask]]

# A group with fewer rollouts than this has LSTD-Q alone.
FEWEST_ROLLOUTS = 8
# What depends on u, of a solution and of the sums from which its error is found.
DUALS = ("dual", "duals", "reward_dual")
WEIGHTED = ("errors", "weight", "squared_weight", "squared_weight_leverage", "alike")


class StartSums(NamedTuple):
    """Over the starts of each group, which is the last axis. Each is times its weight ω.

    Attributes:
        rows: Σ 1, without weights.
        weight, values: For each unit, Σ 1, and for each policy Σ V(s₀).
        squares, features: For each policy, Σ V(s₀)² and Σ p(s₀).
    """

    rows: Vector
    weight: Matrix
    values: list[Matrix]
    squares: list[Vector]
    features: list[Matrix]


class PolicyEvidence(NamedTuple):
    """What is weighed with one policy's LSTD-Q. Its `problems` are before the model lifts any."""

    problems: list[Problem]
    model: Simulated | None
    misses: Misses


class Breakdown(NamedTuple):
    """What was found on a log for one outcome, with an entry for each policy."""

    parts: AskedParts
    solutions: list[PolicySolution]
    evidence: list[PolicyEvidence]

    @property
    def solver(self) -> Solver:
        return self.solutions[0].solver

    def starts(self) -> Iterator[Batch]:
        """The states at which episodes that have any weight begin."""
        for part in self.parts.log:
            if (begins := (part.steps.age == 0) & (part.weight > 0)).any():
                yield picked(part.steps.observations, part.steps.source[begins])

    def by_starts(self, members: Members) -> list[list[Combined]]:
        """For each policy, the mean value of each group's starts. Every group must have some."""
        starts = total(sums for block in self.parts.blocks() for sums in self._sums(members, block))
        means = [each / starts.weight.sum(axis=0) for each in starts.features]
        with np.errstate(all="ignore"):
            groups = [self._solved(policy, each) for policy, each in enumerate(means)]
        second_pass = ResidualPass.of(self.solver, groups, self.parts)
        residuals = total(second_pass(part)[0] for part in self.parts)
        begun = next(
            (each.model.start for each in self.evidence if each.model), np.zeros(0, np.int64)
        )
        belongs = self._membership(members, begun)
        return [
            [
                *map(
                    partial(self._combined, policy),
                    self._diagnostics(policy, starts, *each),
                    belongs,
                )
            ]
            for policy, each in enumerate(zip(groups, residuals, strict=True))
        ]

    def _membership(self, members: Members, places: Indices) -> Mask:
        """By group, which of the steps at these places in the log are from its states."""
        belongs = np.zeros((len(members), len(places)), bool)
        for part in self.parts.log:
            if (own := (places >= part.first) & (places < part.first + part.steps.steps)).any():
                seen = part.steps.origins(places[own] - part.first)
                belongs[:, own] = [holds(seen) for holds in members]
        return belongs

    def _combined(self, policy: int, found: Diagnostics, among: Mask) -> Combined:
        problems, model, misses = self.evidence[policy]
        if model is None or among.sum() < FEWEST_ROLLOUTS:
            return Combined(found.statistic, problems, False)
        # The model has only the group's own steps to tell how it differs, as LSTD-Q has.
        own = model.statistic(among)
        apart = found.of_steps - self.solutions[policy].diagnostics.of_steps
        own = replace(own, influence=own.influence + apart, unseen=found.statistic.unseen)
        return combine(found.statistic, problems, own, model.problems, misses)

    def _sums(self, members: Members, block: Part) -> Iterator[StartSums]:
        begins, basis = block.steps.age == 0, self.solver.basis
        if not begins.any():
            return
        at, units = block.steps.source[begins], (block.group[begins], self.parts.log.n_groups)
        seen = picked(block.steps.observations, at)
        weight = np.transpose([holds(seen) for holds in members]) * block.weight[begins, None]
        x = basis.states(seen)
        sums = StartSums((weight > 0).sum(axis=0), by_group(*units, weight), [], [], [])
        for solution, means in zip(self.solutions, block.means, strict=True):
            pairs = basis.pairs(x, means[at])
            value = pairs @ solution.candidates.stacked.of_starts[:, solution.diagnostics.index]
            sums.values.append(by_group(*units, weight * value[:, None]))
            sums.squares.append(value**2 @ weight)
            sums.features.append(pairs.T @ weight)
        yield sums

    def _solved(self, policy: int, starts: Matrix) -> Candidates:
        """With a column for each group, all by the ridge that was chosen for the whole."""
        index = self.solutions[policy].diagnostics.index
        system = PolicySystem(self.solver.basis, self.solver.sums, policy)
        stacked = side_by_side([self.solver.solution(system, index, start) for start in starts.T])
        values = (starts * stacked.of_starts).sum(axis=0)
        return Candidates(self.solver.question, policy, stacked, starts, values, None)

    def _diagnostics(
        self, policy: int, starts: StartSums, groups: Candidates, residuals: Residuals
    ) -> Iterator[Diagnostics]:
        whole, log = self.solutions[policy], copy.copy(self.parts.log)
        weights, n = starts.weight.sum(axis=0), len(whole.candidates.values)
        surprises = (starts.values[policy] - starts.weight * groups.values) / weights
        mean = starts.values[policy].sum() / weights.sum()
        spread = np.sqrt(max(starts.squares[policy].sum() / weights.sum() - mean**2, 0))
        for group, start in enumerate(groups.start.T):
            stacked = whole.candidates.stacked._replace(**_column(groups.stacked, DUALS, group, n))
            own = groups._replace(stacked=stacked, start=start, values=start @ stacked.of_starts)
            found = residuals._replace(starts=surprises)
            sums = whole.residuals._replace(**_column(found, (*WEIGHTED, "starts"), group, n))
            log.n_starts = size = int(starts.rows[group])
            each = Diagnostics(self.solver, log, own, sums, whole.diagnostics.index)
            # A few starts cannot show how far their group's others may lie from them.
            each.statistic = replace(
                each.statistic, unseen=spread / size * (size < FEWEST_EPISODES)
            )
            yield each


def _column(arrays: object, names: tuple[str, ...], at: int, copies: int) -> dict[str, Any]:
    """Of each named array that there is, one column in the place of every candidate's."""
    found = {name: getattr(arrays, name) for name in names}
    return {name: each[..., [at] * copies] for name, each in found.items() if each is not None}
