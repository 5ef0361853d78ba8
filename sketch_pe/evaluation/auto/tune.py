"""From a run's steps to a learner with its settings, and the evidence for trusting it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.auto.factoring import Factoring
from sketch_pe.evaluation.auto.fitting import fit_features
from sketch_pe.evaluation.auto.plan import plan
from sketch_pe.evaluation.auto.result import Choice, Evidence, TunedEstimate
from sketch_pe.evaluation.auto.search import LAMBDAS, N_REPLICATES, Search, Trial
from sketch_pe.evaluation.auto.table import Table
from sketch_pe.evaluation.recipe import Recipe

# A table this small is solved so fast that it can have twice the replicates.
TINY_TABLE = 400


def tune(
    recipe: Recipe, run: Experience, goes_on: bool, advance: Callable[[float], None] | None
) -> TunedEstimate:
    """An estimate that has learned from `run`, and has fixed memory if the run `goes_on`."""
    search = Search(run, recipe.gamma, advance)
    if recipe.fits_features:
        best = fit_features(recipe.space, search, recipe.budget, recipe.features_seed)
    else:
        best = _best_for_given_features(recipe, search, goes_on)
    chosen, fixed = best.plan, best.plan.fixed_options()
    options: dict[str, Any] = {"lambda_": LAMBDAS[best.lambda_at], chosen.option: best.option}
    agent = make_agent(
        chosen.agent, best.features.n_features, seed=recipe.agent_seed, **options, **fixed
    )
    if fixed:
        options |= {"k": len(fixed["sketch"]), "sketch": "principal"}
    error = best.error if best.error < math.inf else None
    evidence = Evidence(error, _replicates(search, best), run.steps, chosen.exact, chosen.fitted)
    estimate = TunedEstimate(best.features, agent, recipe.gamma, recipe.decode)
    estimate._tuned(Choice(chosen.agent, options, best.length_scale), evidence)
    if chosen.fitted and isinstance(best.path, Factoring):
        # Learning these dense rows again would take as long as all the tuning has.
        assert isinstance(agent, LSTD)
        agent._add_sums(best.path.matrix, best.path.target, run.steps)
        estimate._note(run)
        estimate._after_gap = True
    else:
        estimate._learn(run)
    return estimate


def _best_for_given_features(recipe: Recipe, search: Search, goes_on: bool) -> Trial:
    run = search.run
    features = recipe.features(run.origins() if recipe.needs_sample else None)
    # Matrix products want more rows at a time than streaming does.
    block = max(features._block_rows, min(2**20 // features.n_features, 1024))
    table = Table(recipe.decode or features._encode, run.observations, block)
    planned = plan(table, run.source, goes_on, recipe.budget, recipe.agent_seed)
    return search.best_lambda(search.best_option(features, planned))


def _replicates(search: Search, best: Trial) -> Matrix | None:
    """None for a learner that steps its weights: they lag, and a jackknife cannot see that."""
    chosen = best.plan
    if best.folds is None or chosen.option != "xi":
        return None
    n_folds = N_REPLICATES * (
        2 if chosen.exact and len(chosen.table.visited()) <= TINY_TABLE else 1
    )
    if len(best.folds) < n_folds:
        best = search.at(best.features, chosen, best.lambda_at, best.option_at, n_folds)
    assert best.path is not None
    weights = best.path(best.option)
    if not (chosen.fitted or (chosen.exact and best.option == chosen.grid[-1])):
        # The ridge pulls each value by about c/ξ, and this takes that back out.
        weights = 2 * weights - best.path(best.option / 2)
    if not np.isfinite(weights).all():
        return None
    return weights if chosen.basis is None else weights @ chosen.basis.T
