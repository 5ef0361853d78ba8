"""A learner that the user named, on the log's state–action features."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from sketch_pe.agents import as_learner, make_agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import as_rows
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.off_policy import off_policy_options
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.parts import Part
from sketch_pe.evaluation.ope.passes import Passes
from sketch_pe.evaluation.ope.sums import taken_pairs
from sketch_pe.evaluation.recipe import DEFAULT_AGENT, Recipe

# The values of states are fitted to those of actions on rows that hold about this many numbers.
FITTED_ENTRIES = 2**22


def learner_for(recipe: Recipe, basis: PairBasis, exact: PairBasis) -> Any:
    """A new learner, or the user's instance, which may also be of the state's features alone."""
    if isinstance(recipe.agent, str):
        name, given = (DEFAULT_AGENT, {}) if recipe.is_auto else (recipe.agent, recipe.agent_kwargs)
        options = {"seed": recipe.agent_seed, **off_policy_options(name, given)}
        return make_agent(name, basis.n_features, **options)
    size = recipe.agent.n_features
    is_of_states = exact.features is basis.features and size == basis.features.n_features
    if size != basis.n_features and not is_of_states:
        raise ValueError(
            f"The agent takes {recipe.agent.n_features:,} features, but states and actions have "
            f"{basis.n_features:,}. Build it with that many, or pass its name."
        )
    return recipe.agent


def learn_pairs(
    agent: Any, basis: PairBasis, gamma: float, parts: Iterable[Part], policy: int
) -> Vector:
    """θ, from the transitions (φ(s, a), r, γ′, p(s′))."""
    learner = as_learner(agent)
    for part in parts:
        for block in part.blocks():
            steps, (x, taken, _) = block.steps, taken_pairs(basis, block)
            onward = basis.pairs(x[steps.source + 1], block.means[policy][steps.source + 1])
            left, reached = as_rows("φ", taken), as_rows("φ", onward)
            ones = np.ones(steps.steps)
            learner.learn(
                Chunk(left, steps.reward, steps.discount(gamma), reached, steps.first, ones)
            )
    return np.array(agent.weights, float)


def read_off(basis: PairBasis, theta: Vector, passes: Passes, policy: int) -> tuple[float, Vector]:
    """The start value, and the weights on the state's features that come closest to p(s)ᵀθ."""
    m, total, rows, gaps = basis.n_shared, 0.0, [], []
    stride = passes.parts.steps * basis.features.row_entries // FITTED_ENTRIES + 1
    for part in passes:
        for block in part.blocks():
            steps = block.steps
            at = np.flatnonzero((steps.age == 0) | (np.arange(steps.steps) % stride == 0))
            x = basis.states(steps.origins(at))
            values = basis.pairs(x, block.means[policy][steps.source[at]]) @ theta
            total += values[steps.age[at] == 0].sum()
            kept = np.flatnonzero(at % stride == 0)
            rows.append(x[kept])
            gaps.append((values - x @ theta[:m])[kept])
    x = sparse.vstack(rows) if sparse.issparse(rows[0]) else np.vstack(rows, dtype=float)
    weights = theta[:m] + lsqr(x, np.concatenate(gaps), atol=1e-9, btol=1e-9, iter_lim=300)[0]
    return float(total) / passes.parts.n_starts, basis.folded(weights)


def learn_states(
    agent: Any, basis: PairBasis, theta: Vector, parts: Iterable[Part], policy: int
) -> None:
    """Teach a learner of the state's features the values p(s)ᵀθ, as one-step returns."""
    learner = as_learner(agent)
    for part in parts:
        for block in part.blocks():
            seen, n = block.steps.origins(), block.steps.steps
            values = (
                basis.pairs(basis.states(seen), block.means[policy][block.steps.source]) @ theta
            )
            x = basis.features.encode(seen)
            learner.learn(Chunk(x, values, np.zeros(n), x, np.ones(n, bool), np.ones(n)))
