"""One policy's linear system, and its solution for each kind of question. `lstd.py` has both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.evaluation.ope.basis import PairBasis, is_sparse
from sketch_pe.evaluation.ope.factors import Factors
from sketch_pe.evaluation.ope.sums import Sums, scaled_rows

# The steps of a horizon between its first and its last two fall into so many stages.
MIDDLE_STAGES = 3
# A table with more states is solved by iteration, if that needs no more steps than these.
MOST_FACTORED_STATES, RESTART, MOST_RESTARTS = 500, 100, 5


@dataclass
class RidgeSetting:
    """A ridge on some of the columns, or on all, and what every policy's solution by it shares.

    Attributes:
        fading: ε, by which an average is approached.
    """

    basis: PairBasis
    sums: Sums
    ridge: Vector
    kept: Indices | None = None
    fading: float = 0.0

    @cached_property
    def gram(self) -> Factors:
        """Of C."""
        return self._factors(self.sums.gram)

    @cached_property
    def whole_gram(self) -> Factors:
        """Of C with the last rows of cut episodes."""
        last = self.sums.last_gram
        return self.gram if last is None else self._factors(self.sums.gram + last)

    @cached_property
    def reward_fit(self) -> Vector:
        """b."""
        last = self.sums.last_target
        return self.whole_gram.solve(self.sums.target + (0 if last is None else last))

    @cached_property
    def target(self) -> Vector:
        """Cb."""
        sums = self.sums
        if sums.last_gram is None or sums.last_target is None:
            return sums.target
        return np.asarray(sums.target + sums.last_target - sums.last_gram @ self.reward_fit)

    def _factors(self, matrix: Matrix) -> Factors:
        order = elimination_order(self.basis, len(self.ridge))
        return Factors(matrix, self.ridge, order=order, kept=self.kept)


class StagedSolution(NamedTuple):
    """A start value, as a sum over stages in which steps have weights w and TD errors δ.

    In stage j, w = fᵀ`duals`[j] and δ = r + γ′p(s′)ᵀ`after`[j] − fᵀ`before`[j].

    Attributes:
        theta: The action values that are reported.
        of_starts: The weights whose mean over the starts is the start value.
        dual: u for all the steps together.
        reward_fit, reward_dual: b, and the u of rewards. None where that is `dual` too.
    """

    theta: Vector
    of_starts: Vector
    dual: Vector
    duals: Matrix
    before: Matrix
    after: Matrix
    reward_fit: Vector | None
    reward_dual: Vector | None


class PolicySystem:
    """N, for one policy. A table's is kept as two factors, which are as sparse as the MDP."""

    def __init__(self, basis: PairBasis, sums: Sums, policy: int) -> None:
        self._basis, self._gram = basis, sums.gram
        self._iterates = basis.is_table and basis.n_shared > MOST_FACTORED_STATES
        if basis.is_table:
            visits = sums.shared[[0]].toarray().ravel()
            visits[0] = 0
            self._onward = sums.shared
            self._means = scaled_rows(sums.onward[policy], 1 / np.where(visits > 0, visits, np.inf))
        else:
            stack: Any = sparse.hstack if is_sparse(sums.gram) else np.hstack
            self._onward = stack([sums.shared, sums.onward[policy]])
            self._means = sparse.eye_array(basis.n_features, format="csr")

    def discounted(self, setting: RidgeSetting, start: Vector) -> StagedSolution:
        theta, dual = self._fixed_point(setting, start, 1.0)
        return _of_fixed_points(setting, theta, theta, dual[None], theta[None], theta[None])

    def average(self, setting: RidgeSetting, start: Vector) -> StagedSolution:
        """At a discount of 1 − ε a value is g/ε + h + O(ε), so two discounts give g and h."""
        fading = setting.fading * np.array([[1], [2]])
        found = [self._fixed_point(setting, start, 1 - each) for each in fading.ravel()]
        thetas, duals = map(np.array, zip(*found, strict=True))
        weights = fading * [[2], [-1]]
        relative, gain = 2 * thetas[1] - thetas[0], (weights * thetas).sum(axis=0)
        stages = weights * duals, thetas, (1 - fading) * thetas
        return _of_fixed_points(setting, relative, gain, *stages)

    def total(self, setting: RidgeSetting, start: Vector, horizon: int) -> StagedSolution:
        """Over `horizon` steps. Those of one stage share the mean of their values."""
        stage, fit = stages_of(horizon), setting.reward_fit
        sizes = np.bincount(stage)
        duals, before, after = np.zeros((3, len(sizes), len(start)))
        theta, visits, all_visits = fit, start, start.copy()
        backward, back_means = self._onward.T, self._means.T
        for early, late in zip(stage, stage[::-1], strict=True):
            after[late] += theta / sizes[late]
            theta = self.backed_up(setting, theta)
            before[late] += theta / sizes[late]
            duals[early] += (dual := setting.gram.solve(visits))
            all_visits += (visits := back_means @ (backward @ dual))
        last, of_rewards = map(setting.whole_gram.solve, (visits, all_visits))
        stages = duals, before, after
        return StagedSolution(theta, theta, duals.sum(axis=0) + last, *stages, fit, of_rewards)

    def backed_up(self, setting: RidgeSetting, theta: Vector) -> Vector:
        """θ for a horizon that is one step longer."""
        return setting.reward_fit + setting.gram.solve(self._onward @ (self._means @ theta))

    def _fixed_point(
        self, setting: RidgeSetting, start: Vector, gamma: float
    ) -> tuple[Vector, Vector]:
        """θ and u, with a further discount of `gamma`."""
        onward, size = gamma * self._onward, len(start)
        if self._iterates:
            if found := self._iterated(setting, start, onward):
                return found
            self._iterates = False
        order = elimination_order(self._basis, size + self._basis.n_shared)
        if self._basis.is_table:
            # With the states' values as further unknowns, the system stays sparse.
            same = sparse.eye_array(self._basis.n_shared)
            matrix = sparse.block_array([[self._gram, -onward], [-self._means, same]])
        else:
            matrix = self._gram - onward
        more = (0, matrix.shape[0] - size)
        ridge, target, start = (np.pad(v, more) for v in (setting.ridge, setting.target, start))
        factors = Factors(matrix, ridge, order=order, kept=setting.kept)
        return factors.solve(target)[:size], factors.solve(start, True)[:size]

    def _iterated(
        self, setting: RidgeSetting, start: Vector, onward: Matrix
    ) -> tuple[Vector, Vector] | None:
        """By GMRES on the states' values. It is quick just where factors would be dense.

        That is where every state soon leads to every other. Elsewhere it gives None.
        """
        solve, shape, found = setting.gram.solve, (self._basis.n_shared,) * 2, []
        for means, moves, right in (
            (self._means, onward, setting.target),
            (onward.T, self._means.T, start),
        ):
            step: Any = lambda v, means=means, moves=moves: v - means @ solve(moves @ v)  # noqa: E731
            values, has_failed = gmres(
                LinearOperator(shape, step, dtype=float),
                means @ solve(right),
                rtol=1e-8,
                restart=RESTART,
                maxiter=MOST_RESTARTS,
            )
            if has_failed:
                return None
            found.append(solve(right + moves @ values))
        return found[0], found[1]


def _of_fixed_points(
    setting: RidgeSetting,
    theta: Vector,
    of_starts: Vector,
    duals: Matrix,
    before: Matrix,
    after: Matrix,
) -> StagedSolution:
    dual, fit, of_rewards = duals.sum(axis=0), None, None
    if (last := setting.sums.last_gram) is not None:
        fit, of_rewards = setting.reward_fit, dual - setting.whole_gram.solve(last @ dual)
    return StagedSolution(theta, of_starts, dual, duals, before, after, fit, of_rewards)


def stages_of(horizon: int) -> Indices:
    """The stage of each step that leads to another. The first and the last have one each."""
    steps = np.arange(horizon - 1)
    stage = np.where(steps > 0, 1 + (steps - 1) * MIDDLE_STAGES // max(horizon - 3, 1), 0)
    return np.unique(stage, return_inverse=True)[1].astype(np.int64)


def elimination_order(basis: PairBasis, size: int) -> Indices | None:
    """For a table: pairs, states, their values, and last the constants, which touch everything."""
    if not basis.is_table:
        return None
    at, m = np.arange(size), basis.n_shared
    stage = np.select([at >= basis.n_features, at % m == 0, at < m], [2, 3, 1], 0)
    return np.argsort(stage, kind="stable")
