"""The choice of features from the log alone."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space, n_dimensions, points
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.effects import pilot_ridge
from sketch_pe.evaluation.ope.parts import Parts, actions_of
from sketch_pe.evaluation.ope.readings import Readings
from sketch_pe.evaluation.ope.screening import relevance
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.features.columns import ColumnFeatures, Indicators
from sketch_pe.features.landmarks import Landmarks, LandmarkSample

MOST_CENTRES, FEWEST_CENTRES, STEPS_A_CENTRE = 384, 24, 16
# The steps and the columns that a network needs and can take.
FEWEST_LEARNED_STEPS, MOST_COLUMNS = 1000, 1024
# A kernel manages so few columns alone. Past so many, or so many terms, it adds little.
FEW_COLUMNS, MANY_COLUMNS, MANY_TERMS = 4, 24, 16
# Beyond this discount the learned model gives the answer, so LSTD-Q need only be quick.
LONG_GAMMA, CENTRES_ON_LONG_RETURNS, CENTRES_BESIDE_NETWORK = 0.99, 160, 96
# On a long log their cost is most of the wait, and the model makes up for fewer.
LONG_LOG, CENTRES_ON_LONG_LOGS = 2**19, 224
# The columns for the main and for the fine terms of the action, for each centre.
MAIN_COLUMNS, FINE_COLUMNS = 1.5, 0.25
PILOT_CENTRES, PILOT_ROUNDS = 160, 2
# A learned metric must leave at most this share of the first one's held-out squared TD error for
# some outcome, and this for every other.
METRIC_GAIN, METRIC_LOSS, TINY = 0.6, 1.1, np.finfo(float).tiny
# The columns for the indicators of codes, and again for their products with the action's terms.
CODE_COLUMNS = 512
# Codes that have shown no effect get what is left of this many, if each has this many steps.
SPARE_COLUMNS, STEPS_A_CODE = 128, 20


def has_torch() -> bool:
    return find_spec("torch") is not None


def default_basis(
    readings: Readings,
    terms: ActionTerms,
    log: Parts,
    gamma: float,
    seed: int,
    parts: AskedParts | None = None,
    progress: bool = False,
) -> PairBasis:
    """A table where states recur. Else kernel features, and indicators of what may be codes.

    A network's features may join those, given the `parts` of some policies to learn them for.
    """
    if readings.is_table:
        return PairBasis.crossing(readings.table, terms)
    size = int(np.clip(log.steps // STEPS_A_CENTRE, FEWEST_CENTRES, MOST_CENTRES))
    width, n_terms = n_dimensions(readings.space), terms.n_main + terms.n_coded
    # A kernel is weak on codes, among many columns, and where many actions each get a few centres.
    is_hard = bool(readings.coded) or width > MANY_COLUMNS or n_terms > MANY_TERMS
    learns = (
        parts is not None and (is_hard or width > FEW_COLUMNS) and _can_learn(log, width, gamma)
    )
    if learns and is_hard:
        size = min(size, CENTRES_BESIDE_NETWORK)
    elif parts and gamma > LONG_GAMMA and log.longest * (1 - LONG_GAMMA) > 1 and has_torch():
        size = min(size, CENTRES_ON_LONG_RETURNS)
    elif parts and log.steps > LONG_LOG and has_torch():
        size = CENTRES_ON_LONG_LOGS
    space, sample, dimensions = readings.space, log.sample, np.arange(width)
    indicators, n_interacting = list[Indicators](), 0
    if readings.coded:
        space, dimensions = readings.smooth_inputs
        inputs = points(readings.space, sample.observations)[:, dimensions]
        sample = replace(sample, observations=inputs)
        indicators, n_interacting = _indicators(readings, terms, log.steps, seed)
    smooth = _kernel(space, sample, terms, size, gamma, seed)
    features = ColumnFeatures(readings.space, smooth, dimensions, indicators, n_interacting)
    # Where every state is a centre, the features are a table, and each action needs all of it.
    is_smoothed = smooth.n_features > size
    is_approximate = is_smoothed or len(dimensions) < width
    if parts and (learns := learns and is_approximate):
        from sketch_pe.evaluation.ope.learned import learned_features

        features = features.joined_by(learned_features(parts, features, gamma, seed, progress))
    most = features.n_nested // 3 if is_smoothed else features.n_nested
    main, coded = (
        int(
            np.clip(
                MAIN_COLUMNS * max(size, 64) / max(n, 1), _least_width(n) if learns else 1, most
            )
        )
        for n in (terms.n_main, terms.n_coded)
    )
    fine = int(np.clip(FINE_COLUMNS * max(size, 64) / max(terms.n_fine, 1), 1, main))
    chosen = features if readings.coded or learns else smooth
    return PairBasis(chosen, terms, main, fine, coded, is_approximate)


def _least_width(n_terms: int) -> int:
    """Enough to reach the network's first two features, or its first if terms are very many."""
    return 4 if 4 * n_terms <= CODE_COLUMNS else 2


def _can_learn(log: Parts, width: int, gamma: float) -> bool:
    steps = log.steps - log.n_unlinked * (gamma > 0)
    return steps >= FEWEST_LEARNED_STEPS and 2 < width <= MOST_COLUMNS and has_torch()


def _indicators(
    readings: Readings, terms: ActionTerms, steps: int, seed: int
) -> tuple[list[Indicators], int]:
    """The indicators that there is room for, and how many of them multiply the action's terms."""
    effects, levels, rng = readings.effects.of_states, readings.coded, generator(seed, "groups")
    # The smallest first, so that the larger share whatever room those leave.
    columns = sorted(levels, key=lambda at: len(levels[at]))

    def sharing(room: int, wanted: list[int], by_action: bool) -> list[Indicators]:
        chosen = []
        for done, at in enumerate(wanted):
            if (most := room // (len(wanted) - done)) > 1:
                groups = effects[at].groups(most, rng, by_action=by_action)
                chosen.append(Indicators.of(at, levels[at], groups))
                room -= chosen[-1].size
        return chosen

    interacting = [at for at in columns if effects[at].interact]
    chosen = sharing(CODE_COLUMNS // terms.n_main, interacting, by_action=True)
    n_interacting = sum(each.size for each in chosen)
    whole = {each.dimension for each in chosen if each.size == len(each.keys)}
    left = [at for at in columns if at not in whole]
    chosen += sharing(CODE_COLUMNS, [at for at in left if effects[at].matter], by_action=False)
    room = SPARE_COLUMNS
    for at in left:
        if not effects[at].matter and (n := len(levels[at])) <= min(room, steps / STEPS_A_CODE):
            chosen.append(Indicators.of(at, levels[at], np.arange(n)))
            room -= n
    return chosen, n_interacting


def _kernel(
    space: Space, sample: Experience, terms: ActionTerms, size: int, gamma: float, seed: int
) -> Landmarks:
    states, first = LandmarkSample(space, sample.origins(), seed), None
    if FEW_COLUMNS < n_dimensions(space) <= MOST_COLUMNS:
        inputs = states.features(1).standardised(sample.origins())
        scales = relevance(inputs, terms(actions_of(sample)), sample.rewards)
        first = scales[:, None] * states.even_metric
    return states.features(size, _metric(states, sample, gamma, min(size, PILOT_CENTRES), first))


def _metric(
    states: LandmarkSample, sample: Experience, gamma: float, size: int, first: Matrix | None
) -> Matrix | None:
    """Long where the logger's values change, if that foretells held-out steps. Else the `first`."""
    if states.even_metric.shape[1] < 2 or sample.steps < 8 * size:
        return first
    held = np.arange(sample.steps) % 4 == 0
    left, reached = sample.origins(), picked(sample.observations, sample.source + 1)
    metrics = [first]
    errors = []
    for _ in range(PILOT_ROUNDS + 1):
        pilot = states.features(size, metrics[-1])
        x = pilot.encode_roughly(left).astype(float)
        change = x - sample.discount(gamma)[:, None] * pilot.encode_roughly(reached)
        matrix = x[~held].T @ change[~held] + np.diag(pilot_ridge(pilot.n_features))
        weights = np.linalg.solve(matrix, x[~held].T @ sample.rewards[~held])
        errors.append(np.mean((sample.rewards[held] - change[held] @ weights) ** 2, axis=0) + TINY)
        # Outcomes count alike, but for those whose values are less than their noise.
        sizes = np.maximum((x @ weights).std(axis=0), np.sqrt(errors[-1]))
        metrics.append(states.metric_along(pilot, weights / sizes, 0.25))
    shares = np.divide(errors, errors[0])
    best = int(np.argmin(np.where(shares.max(axis=1) < METRIC_LOSS, shares.min(axis=1), 1)))
    return metrics[best] if shares[best].min() < METRIC_GAIN else first
