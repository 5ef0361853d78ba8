"""From a run's steps to a learner with its settings, and the evidence for trusting it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.tuning.factoring import Factoring
from sketch_pe.evaluation.tuning.fitting import fit_features
from sketch_pe.evaluation.tuning.folds import probes
from sketch_pe.evaluation.tuning.plan import Needs, plan
from sketch_pe.evaluation.tuning.result import Choice, Evidence, TunedFit
from sketch_pe.evaluation.tuning.search import LAMBDAS, N_REPLICATES, Candidate, Search
from sketch_pe.evaluation.tuning.table import RunRows

# A table this small is solved so fast that it can have twice the replicates.
TINY_TABLE = 400
# The replicates are given up where they would hold more numbers than this.
REPLICATE_ENTRIES = 2**24
# Settings for a learner that forgets are tried on this many half-lives, or on this many steps.
HALF_LIVES, FEWEST_STEPS = 4, 256


def tune(
    request: Request, run: Experience, goes_on: bool, advance: Callable[[float], None] | None
) -> TunedFit:
    """A fit that suits `run`, and has fixed memory if the run `goes_on`.

    Its `steps` say how much of the run it has learned: none, or all.
    """
    forgets, n_signals = request.half_life is not None, run.n_signals
    latest = run.last(max(int(HALF_LIVES * (request.half_life or run.steps)), FEWEST_STEPS))
    search = Search(replace(latest, reward=probes(latest, request.gamma)), request.gamma, advance)
    if request.fits_features:
        best = fit_features(
            request.space, run.origins(), search, request.budget, request.features_seed
        )
    else:
        best = _best_for_given_features(request, run, search, Needs(goes_on, n_signals, forgets))
    if n_signals > 1:
        search.run = latest
        best = _for_every_signal(search, best, request.budget)
    chosen, fixed = best.plan, best.plan.fixed_options()
    options: dict[str, Any] = {"lambda_": LAMBDAS[best.lambda_at], chosen.option: best.option}
    options |= request.forgetting_options
    agent = make_agent(
        chosen.agent, best.features.n_features, seed=request.agent_seed, **options, **fixed
    )
    agent.expect_signals(n_signals)
    if fixed:
        options |= {"k": len(fixed["sketch"]), "sketch": "principal"}
    error = None if best.error == math.inf else best.errors if n_signals > 1 else best.error
    # A jackknife of these steps would soon be out of date.
    replicates = None if forgets else _replicates(search, best)
    evidence = Evidence(error, replicates, latest.steps, chosen.exact, chosen.fitted)
    fit = TunedFit(best.features, agent, request.gamma, request.decode)
    fit.choice, fit.evidence = Choice(chosen.agent, options, best.length_scale), evidence
    if chosen.fitted and isinstance(best.path, Factoring) and not forgets:
        # Learning these dense rows again would take as long as all the tuning has.
        assert isinstance(agent, LSTD)
        agent.add_sums(best.path.matrix, best.path.target, run.steps)
        fit.note(run)
    return fit


def _best_for_given_features(
    request: Request, run: Experience, search: Search, needs: Needs
) -> Candidate:
    features = request.feature_map(run.origins() if request.needs_sample else None)
    # Matrix products want more rows at a time than streaming does.
    block = max(features.block_rows, min(2**20 // features.n_features, 1024))
    table = RunRows(request.decode or features.encode, search.run.observations, block)
    planned = plan(table, search.run.source, needs, request.budget, request.agent_seed)
    return search.best_lambda(search.best_option(features, planned))


def _for_every_signal(search: Search, best: Candidate, budget: float) -> Candidate:
    """The setting that suited the probes, tried on the signals themselves if that is affordable."""
    untried = Candidate(best.features, best.plan, best.lambda_at, best.option_at)
    if best.folds is not None and best.plan.option == "xi":
        n_folds = _n_replicates(best)
        entries = n_folds * best.features.n_features * search.run.n_signals
        if entries <= min(REPLICATE_ENTRIES, budget / 128):
            untried = search.at(best.features, best.plan, best.lambda_at, best.option_at, n_folds)
    return replace(untried, length_scale=best.length_scale)


def _n_replicates(best: Candidate) -> int:
    is_tiny = best.plan.exact and len(best.plan.table.visited()) <= TINY_TABLE
    return N_REPLICATES * (2 if is_tiny else 1)


def _replicates(search: Search, best: Candidate) -> Matrix | None:
    """None for a learner that steps its weights: they lag, and a jackknife cannot see that."""
    chosen = best.plan
    if best.folds is None or chosen.option != "xi":
        return None
    if len(best.folds) < (n_folds := _n_replicates(best)):
        best = search.at(best.features, chosen, best.lambda_at, best.option_at, n_folds)
    assert best.path is not None
    weights = best.path(best.option)
    if not (chosen.fitted or (chosen.exact and best.option == chosen.grid[-1])):
        # The ridge pulls each value by about c/ξ, and this takes that back out.
        weights = 2 * weights - best.path(best.option / 2)
    if not np.isfinite(weights).all():
        return None
    return (
        weights
        if chosen.basis is None
        else np.inner(weights.swapaxes(1, -1), chosen.basis).swapaxes(1, -1)
    )
