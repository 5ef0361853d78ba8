"""LSTD-Q for several policies at once, in two passes over a log.

With f = φ(s, a), p(s) the mean of φ(s, ·) under the policy, and f₀ the mean of p at the starts:

    C = Σ ffᵀ + κI      N = Σ γ′f p(s′)ᵀ      b = C⁻¹Σ f r      θ₁ = b      θₜ₊₁ = b + C⁻¹Nθₜ

The total over H steps is f₀ᵀθ_H, the discounted value is the limit of that, and the average reward
is the limit of f₀ᵀ(θₜ₊₁ − θₜ). Each is Σ w r with w = fᵀu for some u, and w estimates how often the
policy takes steps like each logged one. For the discounted value:

    θ = (C − N)⁻¹Cb      u = (C − N)⁻ᵀf₀

A log may give each step a weight ω in these sums. And a cut episode's last step has a reward, but
no next state. It counts in b alone, so what follows it is what follows the steps that are like it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import require_memory
from sketch_pe.core.parallel import AsConfigured
from sketch_pe.core.seeds import derive_seed
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.basis import PairBasis, is_sparse
from sketch_pe.evaluation.ope.diagnostics import Diagnostics
from sketch_pe.evaluation.ope.parts import Part, added, total
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ope.residuals import ResidualPass, Residuals, StepSample
from sketch_pe.evaluation.ope.solving import Candidates, Solver
from sketch_pe.evaluation.ope.sums import PROBES, sums_of
from sketch_pe.features.custom import CustomFeatures

Result = TypeVar("Result")

# The parts that wait for a worker, and the workers' copies, take the room of about so many.
PARTS_IN_HAND = 20


class PolicySolution(NamedTuple):
    """One policy's action values, by the ridge that `diagnostics` chose.

    Attributes:
        state_weights: On the state's features, the closest to p(s)ᵀθ.
    """

    theta: Vector
    state_weights: Vector
    diagnostics: Diagnostics
    samples: list[StepSample]
    solver: Solver
    candidates: Candidates
    residuals: Residuals

    @property
    def held_out(self) -> Matrix | None:
        """δ and V(s) at the log's first steps, by a θ that was fitted on other episodes."""
        pieces = [each.held_out for each in self.samples if each.held_out is not None]
        return np.vstack(pieces) if pieces else None


def lstd_q(
    parts: AskedParts,
    basis: PairBasis,
    questions: Sequence[Question],
    seed: int,
    n_folds: int = 1,
    advance: Callable[[float], None] = lambda steps: None,
) -> list[list[PolicySolution]]:
    """For each question, each policy's solution. The questions differ only in their outcome.

    With two folds, each half of the episodes is also solved alone.
    """
    log, policies = parts.log, range(len(parts.policies))
    _require_room(parts, basis)
    # A user's own features may not be safe to call from several threads.
    pool = AsConfigured(threads=len(log) > 1 and not isinstance(basis.features, CustomFeatures))

    def over_log(task: Callable[[Part], Result], share_of_time: float) -> Iterator[Result]:
        def job(part: Part) -> Callable[[], Result]:
            advance(share_of_time * part.steps.steps)
            return partial(task, part)

        return pool.map(map(job, parts))

    folds = total(
        over_log(partial(sums_of, basis, questions, n_folds, derive_seed(seed, "noise")), 0.8)
    )
    solvers = [Solver(basis, folds, log, question, seed) for question in questions]
    candidates = [solver.candidates(policy) for solver in solvers for policy in policies]

    residuals, samples = None, []
    for sums, sampled in over_log(ResidualPass.of(solvers[0], candidates, parts), 0.2):
        residuals = added(residuals, sums)
        samples += sampled
    assert residuals is not None

    def solution(solver: Solver, at: int) -> PolicySolution:
        own, sums, question = candidates[at], residuals[at], solver.question
        found = Diagnostics(solver, log, own, sums)
        theta = own.stacked.theta[:, found.index].copy()
        # Only features whose first is a constant have a centre. Relative values have none.
        shift = 0.0 if question.average else question.centre_value
        weights = solver.state_weights(theta, sums.projected[:, found.index], shift)
        theta[0] += shift
        return PolicySolution(
            theta, weights, found, [each[at] for each in samples], solver, own, sums
        )

    return [
        [solution(solver, at * len(policies) + policy) for policy in policies]
        for at, solver in enumerate(solvers)
    ]


def _require_room(parts: AskedParts, basis: PairBasis) -> None:
    """By rough counts of the arrays that the passes and the solutions hold at once."""
    n, n_policies, steps = basis.n_features, len(parts.policies), parts.log.steps
    in_hand = min(steps, PARTS_IN_HAND * parts.part_steps) * len(basis.terms) * (n_policies + 1)
    is_dense = not is_sparse(basis.states(parts.log.sample.origins(slice(1))))
    solved = n * (n * (n_policies + 8) * is_dense + 32 * n_policies + 4 * PROBES)
    what = f"The action values, on {n:,} features,"
    remedy = "Score fewer policies at once, or put the actions into fewer classes."
    require_memory(8 * (in_hand + solved), what, remedy)
