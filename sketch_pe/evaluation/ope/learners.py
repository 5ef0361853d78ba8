"""A learner that the user named, on the log's state–action features."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from sketch_pe.agents import as_learner
from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import as_rows
from sketch_pe.core.statistics import Statistic
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.diagnostics import NORMAL
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.request import SKETCHED, Request
from sketch_pe.sources.source import Source

# The values of states are fitted to those of actions on rows that hold about this many numbers.
FITTED_ENTRIES = 2**22


def learner_for(request: Request, source: Source, log: Parts, basis: PairBasis) -> Agent:
    """A new learner, or the user's instance."""
    if log.sample.weight is not None:
        raise ValueError(
            "Only the exact solution takes a log with weights. Leave agent out, and use features "
            "that are few enough to be solved for, or none."
        )
    if request.is_auto:
        request = request.changed(source.env, agent=SKETCHED, agent_kwargs=None)
    agent = request.off_policy(source.env).new_agent(basis.n_features)
    if agent.n_features != basis.n_features:
        raise ValueError(
            f"The agent takes {agent.n_features:,} features, but states and actions have "
            f"{basis.n_features:,}. Build it with that many, or pass its name."
        )
    return agent


def learn(
    agent: Agent, basis: PairBasis, parts: AskedParts, policy: int, question: Question
) -> tuple[Vector, Vector, float]:
    """θ, the state's weights and the start value, from the transitions (φ(s, a), r, γ′, p(s′))."""
    learner, gamma = as_learner(agent), question.gamma
    for block in parts.blocks():
        steps, (x, taken, _) = block.steps, basis.encode(block.steps)
        onward = basis.pairs(x[steps.source + 1], block.means[policy][steps.source + 1])
        # A ratio of 0 leaves a step out.
        left, reached, rho = (
            as_rows("φ", taken),
            as_rows("φ", onward),
            np.where(block.unlinked(gamma), 0.0, 1),
        )
        reward = np.ascontiguousarray(question.reward(steps))
        learner.learn(Chunk(left, reward, steps.discount(gamma), reached, steps.first, rho))
    theta = np.array(agent.weights, float)
    return theta, *_state_values(basis, theta, parts, policy)


def _state_values(
    basis: PairBasis, theta: Vector, parts: AskedParts, policy: int
) -> tuple[Vector, float]:
    """The weights on the state's features that come closest to p(s)ᵀθ, and the start value."""
    m, at_starts, rows, gaps = basis.n_shared, 0.0, [], []
    stride = parts.log.steps * basis.features.row_entries // FITTED_ENTRIES + 1
    for block in parts.blocks():
        steps = block.steps
        at = np.flatnonzero((steps.age == 0) | (np.arange(steps.steps) % stride == 0))
        x = basis.states(steps.origins(at))
        values = basis.pairs(x, block.means[policy][steps.source[at]]) @ theta
        at_starts += values[steps.age[at] == 0].sum()
        kept = np.flatnonzero(at % stride == 0)
        rows.append(x[kept])
        gaps.append((values - x @ theta[:m])[kept])
    x = sparse.vstack(rows) if sparse.issparse(rows[0]) else np.vstack(rows, dtype=float)
    weights = theta[:m] + lsqr(x, np.concatenate(gaps), atol=1e-9, btol=1e-9, iter_lim=300)[0]
    return basis.folded(weights), float(at_starts) / parts.log.n_starts


def widened_to(exact: Statistic, value: float) -> Statistic:
    """About a learner's estimate of the same thing, and wide enough to hold the exact interval."""
    gap = value - exact.value
    shift = math.copysign(math.sqrt(abs(gap) * (abs(gap) + 2 * exact.half_width)) / NORMAL, gap)
    return replace(
        exact, value=value, bias=np.append(exact.bias, shift if math.isfinite(shift) else 0)
    )
