"""Features and settings with which LSTD-L comes near the tuned LSTD, and still reads cheaply."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from sketch_pe.agents.lstd_l import LeftSketchedLSTD
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.fit import LearnedFit
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.tuning import fitting
from sketch_pe.evaluation.tuning.folds import probes
from sketch_pe.evaluation.tuning.search import Search
from sketch_pe.features.base import Features
from sketch_pe.features.inputs import SmoothInputs
from sketch_pe.features.landmarks import LandmarkSample

# The steps that the features are fitted to, and the fewest of them from each sub-environment.
FIT_STEPS, FIT_STEPS_AN_ENV = 8192, 256
# Images are costly to hold, and show their background soon.
IMAGE_FIT_STEPS = 1024
# Frames recur if at most this share of them has been seen only once.
MOST_NEW_FRAMES = 0.25
# Accuracy goes by k, and a step costs about 4k·d + 4k², so there are few more features than k.
CENTRES, SEARCH_CENTRES, K = 207, 96, 160
# This many states are drawn from the whole space, since the run may yet go where it has not been.
DRAWN_STATES = 96
LAMBDA = 0.95
# With a weaker ridge than this, rounding would show in the values.
MOST_XI = 1e3
# The constant is just large enough to have this ξ. A larger one would add to the rounding.
CONSTANT_XI = 100.0


def fit_steps(request: Request, n_envs: int) -> int:
    """How many steps to give `sketched_fits`, or 0 if the request leaves it nothing to choose.

    A run that forgets is expected to change, so its first steps are no guide to its features.
    """
    is_plain = not (request.names_learner or request.half_life)
    is_free = request.has_default_features and request.needs_sample
    steps = IMAGE_FIT_STEPS if request.compressor else FIT_STEPS
    return max(steps, FIT_STEPS_AN_ENV * n_envs) if is_plain and is_free else 0


def suits_sketched_fits(request: Request, run: Experience) -> bool:
    """Frames that seldom recur span far more than a sketch holds, and only ATD-L learns the rest.

    The share that was seen once is Good and Turing's estimate of the chance of a new frame.
    """
    if not request.compressor:
        return True
    counts = Counter(code.tobytes() for code in request.compressor.rows(run.origins()))
    return [*counts.values()].count(1) <= MOST_NEW_FRAMES * run.steps


def sketched_fits(request: Request, run: Experience) -> list[LearnedFit]:
    """An untaught LSTD-L for each gamma. They share features and a ridge."""
    features, xi = (
        (request.feature_map(run.origins()), None) if request.compressor else _kernel(request, run)
    )
    d = features.n_features
    new = partial(LeftSketchedLSTD, d, k=min(K, d), lambda_=LAMBDA, xi=xi, seed=request.agent_seed)
    return [LearnedFit(features, new(), each.gamma) for each in request.per_gamma]


def _kernel(request: Request, run: Experience) -> tuple[Features, float]:
    """Kernel features and ξ, chosen at the largest gamma."""
    gamma, seen = max(each.gamma for each in request.per_gamma), run.origins()
    drawn = request.drawn_states(DRAWN_STATES)
    states = np.concatenate([seen, drawn]) if isinstance(seen, np.ndarray) else [*seen, *drawn]
    sample = LandmarkSample(request.space, states, request.features_seed)
    search = Search(replace(run, reward=probes(run, gamma)), gamma, None)
    attempt = partial(fitting.landmarks_at, sample, search, SEARCH_CENTRES)
    best, metric = fitting.best_metric(sample, attempt, fitting.METRIC_ROUNDS)
    is_resting = np.ptp(SmoothInputs(request.space)(seen), axis=0) == 0
    if metric is not None and is_resting.any():
        # An input that has not moved has had no chance to matter, so it keeps its full length.
        metric = np.hstack([metric, is_resting[:, None] * sample.even_metric])
    best = fitting.best_length_scale(attempt, metric, best)
    assert best.length_scale is not None
    constant = max(CONSTANT_XI / best.option, 1.0) ** 0.5
    features = sample.features(CENTRES, metric, best.length_scale, constant)
    # LSTD-L squares the system, and so the ridge too.
    return features, min(best.option, MOST_XI) ** 2
