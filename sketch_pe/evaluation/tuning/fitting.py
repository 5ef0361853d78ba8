"""Features for a user who gave none: a table where states recur, and otherwise fitted landmarks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.rows import MAX_FEATURES
from sketch_pe.core.spaces import Batch, Space, n_states
from sketch_pe.evaluation.tuning.factoring import Factoring, SparseFactoring
from sketch_pe.evaluation.tuning.plan import Plan, rounded
from sketch_pe.evaluation.tuning.search import LAMBDAS, N_REPLICATES, Candidate, Search, descend
from sketch_pe.evaluation.tuning.table import RunRows
from sketch_pe.features.defaults import MAX_TABLE_STATES
from sketch_pe.features.landmarks import Landmarks, LandmarkSample
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.state_table import StateTable

# A constant feature this large all but escapes the ridge.
CONSTANT = 100.0

# The last is the exact table. Each ξ before it counts 1/ξ more visits, which earn the mean value.
TABLE_RIDGES = [0.1, 0.3, 1.0, 3.0, 300.0]
# The exact table is the usual choice. With fewer steps a state than this, ξ = 1 is.
FEW_VISITS = 30
# The usual choice is given up only for one whose log-likelihood is higher by about this much.
EVIDENCE = 2.0
# Past this many states, dense matrices are too slow, and traces would make sparse ones dense.
MOST_DENSE_STATES = 1024
# A large finite space gets a table if no more than this share of the steps left a state seen once.
NOVEL = 0.01

LANDMARK_RIDGES = rounded(10 ** np.arange(-2, 4.1, 1.0))
LENGTH_SCALES, FIRST_SCALE = (0.09, 0.18, 0.35, 0.7, 1.4, 2.8), 0.7
METRIC_ROUNDS, METRIC_POWER = 4, 0.4
# Centres, by the most directions that the states vary in. The search uses a quarter as many.
CENTRES = {4: 640, 16: 768, 64: 1024, np.inf: 1280}
STEPS_A_CENTRE, FEWEST_CENTRES, EVERY_STATE = 12, 64, 1.6

# Tries a metric and a length scale, starting from the settings of an earlier candidate.
Attempt = Callable[[Matrix | None, float, Candidate | None], Candidate]


def fit_features(
    space: Space, states: Batch, search: Search, budget: float, seed: int
) -> Candidate:
    """The features cover `states`, of which the search may have only the latest."""
    if table := _state_table(space, states, budget):
        return _best_table(table, search)
    return _best_landmarks(LandmarkSample(space, states, seed), search, budget)


def _state_table(space: Space, seen: Batch, budget: float) -> StateTable | None:
    size, most = n_states(space), min(MAX_TABLE_STATES, int((budget / 40) ** 0.5))
    if size <= most:
        return StateTable(space, np.arange(int(size)), CONSTANT)
    if size > MAX_FEATURES:
        return None
    states, visits = np.unique(OneHot(space).state_numbers(seen), return_counts=True)
    recur = len(states) <= most and (visits == 1).sum() <= NOVEL * len(seen)
    # The numbers of a Discrete space have no nearness to generalise by.
    if not (recur or isinstance(space, Discrete)):
        return None
    return StateTable(space, np.sort(states[np.argsort(-visits, kind="stable")[:most]]), CONSTANT)


def _best_table(features: StateTable, search: Search) -> Candidate:
    table = RunRows(features.encode, search.run.observations, 4096)
    table.hold()
    is_small = len(table.visited()) <= MOST_DENSE_STATES
    grid = TABLE_RIDGES if is_small else TABLE_RIDGES[2::2]
    plan = Plan("lstd", "xi", grid, table, Factoring if is_small else SparseFactoring, exact=True)
    is_thin = search.run.steps < FEW_VISITS * len(table.visited())
    usual = search.at(features, plan, 0, grid.index(1.0) if is_thin else len(grid) - 1)
    best = min((search.moved(usual, at) for at in range(len(grid))), key=lambda trial: trial.error)
    if is_small:
        # Traces help where the observation is not the whole state.
        traced = search.at(features, plan, LAMBDAS.index(0.9), best.option_at)
        best = traced if search.gain(best, traced) > EVIDENCE else best
    return best if search.gain(usual, best) > EVIDENCE else usual


def _best_landmarks(sample: LandmarkSample, search: Search, budget: float) -> Candidate:
    run = search.run
    most = next(n for limit, n in CENTRES.items() if sample.even_metric.shape[1] <= limit)
    fitting = min(budget / (8 * len(run.observations)), (budget / 200) ** 0.5)
    most = max(min(most, run.steps // STEPS_A_CENTRE, int(fitting)), FEWEST_CENTRES)
    few = max(most // 4, FEWEST_CENTRES)
    # A centre at every state leaves no bias at all, which is worth some more of them.
    rounds = METRIC_ROUNDS * (sample.even_metric.shape[1] > 1)
    if few < sample.n_distinct <= min(EVERY_STATE * most, fitting, run.steps / 8):
        # A metric that suits a few centres would only merge states that these can tell apart.
        most, rounds = sample.n_distinct, 0

    attempt = partial(landmarks_at, sample, search)
    few_at = partial(attempt, few, n_folds=N_REPLICATES if few == most else None)
    best, metric = best_metric(sample, few_at, rounds)
    if best.error == np.inf:
        return best
    best = best_length_scale(few_at, metric, search.best_lambda(best))
    assert best.length_scale is not None
    return attempt(most, metric, best.length_scale, best, N_REPLICATES) if most > few else best


def landmarks_at(
    sample: LandmarkSample,
    search: Search,
    centres: int,
    metric: Matrix | None,
    scale: float,
    like: Candidate | None,
    n_folds: int | None = None,
) -> Candidate:
    """These landmarks with their best ridge, at the λ of `like`."""
    features = sample.features(centres, metric, scale, CONSTANT)
    table = RunRows(features.encode_roughly, search.run.observations, 1024)
    table.hold()
    plan = Plan("lstd", "xi", LANDMARK_RIDGES, table, Factoring, fitted=True)
    return replace(search.best_option(features, plan, like, n_folds), length_scale=scale)


def best_metric(
    sample: LandmarkSample, attempt: Attempt, rounds: int
) -> tuple[Candidate, Matrix | None]:
    """Stretch the metric along the latest values, for as long as that lowers the error."""
    best, metric = attempt(None, FIRST_SCALE, None), None
    for _ in range(rounds if best.error < np.inf else 0):
        assert isinstance(best.features, Landmarks)
        bent = sample.metric_along(best.features, best.weights(), METRIC_POWER)
        latest = attempt(bent, FIRST_SCALE, best)
        if not latest.error < best.error:
            break
        best, metric = latest, bent
    return best, metric


def best_length_scale(attempt: Attempt, metric: Matrix | None, first: Candidate) -> Candidate:
    start, size = LENGTH_SCALES.index(FIRST_SCALE), len(LENGTH_SCALES)
    return descend(lambda index: attempt(metric, LENGTH_SCALES[index], first), start, size, first)
