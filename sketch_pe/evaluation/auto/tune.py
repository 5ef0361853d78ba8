"""From a run's steps to a learner with its settings, and the evidence for trusting it."""

import math
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.auto.folds import Folds
from sketch_pe.evaluation.auto.plan import Plan, plan
from sketch_pe.evaluation.auto.result import Choice, Evidence, TunedEstimate
from sketch_pe.evaluation.auto.search import (
    FIRST_LAMBDA,
    LAMBDAS,
    Found,
    best_lambda,
    best_option,
    descend,
)
from sketch_pe.evaluation.auto.table import Table, mean_row, pieces
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.features.base import Features
from sketch_pe.features.random_fourier import default_length_scale

N_FOLDS, N_REPLICATES = 4, 8
LEAST_STEPS = 64
# Times the default length scale. The search starts from the middle.
STRETCHES = 2.0 ** np.arange(-4, 5)


class Candidate(NamedTuple):
    features: Features
    length_scale: float | None
    plan: Plan
    found: Found


def tune(recipe: Recipe, run: Experience) -> TunedEstimate:
    """An estimate that suits these steps, and has yet to learn from them."""
    features, length_scale, chosen, found = _best_features(recipe, run)
    error, replicates = None, None
    if run.steps >= LEAST_STEPS:
        found = best_lambda(chosen, Folds(run, chosen.table, recipe.gamma, N_FOLDS), found)
        error = found.error if found.error < math.inf else None
        replicates = _replicates(chosen, run, recipe.gamma, found)

    options: dict[str, Any] = {"lambda_": LAMBDAS[found.lambda_at]}
    options[chosen.option] = chosen.grid[found.option_at]
    fixed = chosen.fixed_options()
    agent = make_agent(
        chosen.agent, features.n_features, seed=recipe.agent_seed, **options, **fixed
    )
    if fixed:
        options |= {"k": len(fixed["sketch"]), "sketch": "principal"}

    encode, block = recipe.decode or features._encode, features._block_rows
    starts = run.starts() if (run.age == 0).any() else run.origins(slice(1))
    stderr = 0.0
    if replicates is not None and len(starts) > 1:
        weights = replicates.mean(axis=0)
        values = [encode(starts[part]) @ weights for part in pieces(0, len(starts), block)]
        stderr = float(np.concatenate(values).std(ddof=1) / math.sqrt(len(starts)))
    evidence = Evidence(error, replicates, mean_row(encode, starts, block), stderr)
    estimate = TunedEstimate(features, agent, recipe.gamma, recipe.decode)
    return estimate._tuned(Choice(chosen.agent, options, length_scale), evidence)


def _best_features(recipe: Recipe, run: Experience) -> Candidate:
    sample = run.origins() if recipe.needs_sample else None
    best: Candidate | None = None

    def error_with(length_scale: float | None) -> float:
        nonlocal best
        features = recipe.features(sample, length_scale)
        # Matrix products want more rows at a time than streaming does.
        block = max(features._block_rows, min(2**20 // features.n_features, 1024))
        table = Table(recipe.decode or features._encode, run.observations, block)
        planned = plan(table, run.source, recipe.budget, recipe.agent_seed)
        start = len(planned.grid) // 2 if best is None else best.found.option_at
        found = Found(math.inf, FIRST_LAMBDA, min(start, len(planned.grid) - 1))
        if run.steps >= LEAST_STEPS:
            folds = Folds(run, planned.table, recipe.gamma, N_FOLDS)
            found = best_option(planned, folds, FIRST_LAMBDA, found.option_at)
        # Only the best so far is kept, since each holds its rows.
        if best is None or found.error < best.found.error:
            best = Candidate(features, length_scale, planned, found)
        return found.error

    if not recipe.has_length_scale:
        error_with(None)
    else:
        scales = [float(f"{each:.3g}") for each in STRETCHES * default_length_scale(recipe.space)]
        if run.steps < LEAST_STEPS:
            scales = [scales[len(scales) // 2]]
        descend(lambda index: error_with(scales[index]), len(scales) // 2, len(scales))
    assert best is not None
    return best


def _replicates(chosen: Plan, run: Experience, gamma: float, found: Found) -> Matrix | None:
    """None for a learner that steps its weights: they lag, and a jackknife cannot see that."""
    if chosen.option != "xi":
        return None
    path = chosen.path(Folds(run, chosen.table, gamma, N_REPLICATES), LAMBDAS[found.lambda_at])
    xi = chosen.grid[found.option_at]
    # The ridge pulls each value towards zero by about c/ξ, and this takes that back out.
    weights = 2 * path(xi) - path(xi / 2)
    if not np.isfinite(weights).all():
        return None
    return weights if chosen.basis is None else weights @ chosen.basis.T
