"""Start values within groups of episodes, from action values that have been fitted already.

Only f₀ changes, to its mean over a group's starts. So θ stays, and each group has a u of its own.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Batch
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.diagnostics import Diagnostics
from sketch_pe.evaluation.ope.lstd import PolicySolution
from sketch_pe.evaluation.ope.parts import FEWEST_EPISODES, Part, by_group, total
from sketch_pe.evaluation.ope.problems import of_solution
from sketch_pe.evaluation.ope.residuals import ResidualPass, Residuals
from sketch_pe.evaluation.ope.solving import Candidates, Solver, side_by_side
from sketch_pe.evaluation.ope.systems import PolicySystem

# For each group, what tells which of some states are in it.
Members: TypeAlias = Sequence[Callable[[Batch], Mask]]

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


class Breakdown(NamedTuple):
    """What LSTD-Q found on a log, for each policy in turn."""

    parts: AskedParts
    solutions: list[PolicySolution]

    @property
    def solver(self) -> Solver:
        return self.solutions[0].solver

    def starts(self) -> Iterator[Batch]:
        """The states at which episodes that have any weight begin."""
        for part in self.parts.log:
            if (begins := (part.steps.age == 0) & (part.weight > 0)).any():
                yield picked(part.steps.observations, part.steps.source[begins])

    def problems(self, policy: int) -> list[Problem]:
        """Those of LSTD-Q alone, which another estimator may have lifted from the whole."""
        found = self.solutions[policy].diagnostics
        return [*of_solution(found, self.parts.log, self.solver.question)]

    def by_starts(self, members: Members) -> list[list[Statistic]]:
        """For each policy, the mean value of each group's starts. Every group must have some."""
        starts = total(sums for block in self.parts.blocks() for sums in self._sums(members, block))
        means = [each / starts.weight.sum(axis=0) for each in starts.features]
        with np.errstate(all="ignore"):
            groups = [self._solved(policy, each) for policy, each in enumerate(means)]
        second_pass = ResidualPass.of(self.solver, groups, self.parts.log)
        residuals = total(second_pass(part)[0] for part in self.parts)
        return [
            [*self._statistics(policy, starts, *each)]
            for policy, each in enumerate(zip(groups, residuals, strict=True))
        ]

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
        return Candidates(stacked, starts, (starts * stacked.of_starts).sum(axis=0), None)

    def _statistics(
        self, policy: int, starts: StartSums, groups: Candidates, residuals: Residuals
    ) -> Iterator[Statistic]:
        whole, log = self.solutions[policy], copy.copy(self.parts.log)
        weights, n = starts.weight.sum(axis=0), len(whole.candidates.values)
        surprises = (starts.values[policy] - starts.weight * groups.values) / weights
        mean = starts.values[policy].sum() / weights.sum()
        spread = np.sqrt(max(starts.squares[policy].sum() / weights.sum() - mean**2, 0))
        for group, start in enumerate(groups.start.T):
            stacked = whole.candidates.stacked._replace(**_column(groups.stacked, DUALS, group, n))
            own = Candidates(stacked, start, start @ stacked.of_starts, None)
            found = residuals._replace(starts=surprises)
            sums = whole.residuals._replace(**_column(found, (*WEIGHTED, "starts"), group, n))
            log.n_starts = size = int(starts.rows[group])
            statistic = Diagnostics(self.solver, log, own, sums, whole.diagnostics.index).statistic
            # A few starts cannot show how far their group's others may lie from them.
            yield replace(statistic, unseen=spread / size * (size < FEWEST_EPISODES))


def _column(arrays: object, names: tuple[str, ...], at: int, copies: int) -> dict[str, Any]:
    """Of each named array that there is, one column in the place of every candidate's."""
    found = {name: getattr(arrays, name) for name in names}
    return {name: each[..., [at] * copies] for name, each in found.items() if each is not None}
