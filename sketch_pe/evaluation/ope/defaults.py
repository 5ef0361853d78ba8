"""The choice of features from the log alone."""

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.spaces import Space, n_states, points
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.features.defaults import MAX_TABLE_STATES
from sketch_pe.features.landmarks import LandmarkSample
from sketch_pe.features.one_hot import OneHot

MOST_CENTRES, FEWEST_CENTRES, STEPS_A_CENTRE = 384, 24, 16
# The columns for the main and for the fine terms of the action, for each centre.
MAIN_COLUMNS, FINE_COLUMNS = 1.5, 0.25
# A table is used for vectors of whole numbers only if its states have this many steps each.
STEPS_A_STATE = 5
PILOT_CENTRES, PILOT_ROUNDS, PILOT_RIDGE = 160, 2, 0.03
# A learned metric must leave at most this share of the even one's held-out squared TD error.
METRIC_GAIN = 0.6


def default_basis(
    space: Space, terms: ActionTerms, log: Parts, gamma: float, seed: int
) -> PairBasis:
    """A table where states recur, and else kernel features, as many as the steps can support."""
    sample, steps, seen = log.sample, log.steps, log.sample.origins()
    if isinstance(space, Discrete) or (
        n_states(space) <= MAX_TABLE_STATES
        and STEPS_A_STATE * len(np.unique(points(space, seen), axis=0)) <= steps
    ):
        return PairBasis.crossing(OneHot(space), terms)
    states = LandmarkSample(space, seen, seed)
    size = int(np.clip(steps // STEPS_A_CENTRE, FEWEST_CENTRES, MOST_CENTRES))
    features = states.features(size, _metric(states, sample, gamma, min(size, PILOT_CENTRES)))
    # Where every state is a centre, the features are a table, and each action needs all of it.
    is_approximate = features.n_features > size
    most = features.n_features // 3 if is_approximate else features.n_features
    main = int(np.clip(MAIN_COLUMNS * max(size, 64) / terms.n_main, 1, most))
    fine = int(np.clip(FINE_COLUMNS * max(size, 64) / max(terms.n_fine, 1), 1, main))
    return PairBasis(features, terms, main, fine, is_approximate)


def _metric(states: LandmarkSample, sample: Experience, gamma: float, size: int) -> Matrix | None:
    """Long where the logger's value changes, if that foretells steps that were held out."""
    if states.even_metric.shape[1] < 2 or sample.steps < 8 * size:
        return None
    held = np.arange(sample.steps) % 4 == 0
    left, reached = sample.origins(), picked(sample.observations, sample.source + 1)
    metrics: list[Matrix | None] = [None]
    errors = []
    for _ in range(PILOT_ROUNDS + 1):
        pilot = states.features(size, metrics[-1])
        x = pilot.encode_roughly(left).astype(float)
        change = x - sample.discount(gamma)[:, None] * pilot.encode_roughly(reached)
        matrix = x[~held].T @ change[~held] + PILOT_RIDGE * np.eye(pilot.n_features)
        weights = np.linalg.solve(matrix, sample.reward[~held] @ x[~held])
        errors.append(np.mean((sample.reward[held] - change[held] @ weights) ** 2))
        metrics.append(states.metric_along(pilot, weights, 0.25))
    best = int(np.argmin(errors))
    return metrics[best] if errors[best] < METRIC_GAIN * errors[0] else None
