"""Comparing discounted values: learned, and checked by rollouts from the same start states."""

import copy
import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import TimeLimit
from scipy.special import ndtri

from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.report import Interval
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.ranking import Ranking, rank_means
from sketch_pe.evaluation.comparison.results import PolicyValue
from sketch_pe.evaluation.comparison.workers import Workers
from sketch_pe.evaluation.episodic.means import RISK, Mean, mean_of
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.intervals import hull
from sketch_pe.evaluation.run import evaluate
from sketch_pe.oracle.routing import EPISODE_STARTS, true_values
from sketch_pe.oracle.truth import NeverEnded, TrueValues
from sketch_pe.sources.policies.base import NO_STATE_VALUES, Actor
from sketch_pe.sources.signals import require_one_signal

# A learner's episode is cut once γ has shrunk its steps' weight to this, but never this soon.
TAIL, SHORTEST_EPISODE = 0.01, 10
# Intervals can be as narrow as a point, so a gap between them counts only above this share.
TOLERANCE = 0.05
# Roughly what a step costs with the learning and rollouts that go with it.
SECONDS_A_STEP = 5e-4
DISAGREEMENT = (
    "The sketched value is far from the rollouts', so do not trust it. Use more steps, or other "
    "features."
)


def compare_discounted(
    workers: Workers,
    policies: Mapping[str, Actor],
    learning: Mapping[str, Any],
    rolling: Mapping[str, Any],
    progress: bool,
) -> tuple[dict[str, PolicyValue], Ranking]:
    """`learning` has the options of `evaluate`, and `rolling` those of `true_values`."""
    spread = workers.spreads(len(policies), SECONDS_A_STEP * learning["steps"] * len(policies))
    shown = {"progress": progress and not spread}
    options: dict[str, Any] = {"learning": {**learning, **shown}, "rolling": {**rolling, **shown}}
    jobs = {name: partial(_value, policy=policy, **options) for name, policy in policies.items()}
    done = {}
    with progress_bar("Comparing", len(jobs), progress and spread) as advance:
        for name, outcome in workers.run(jobs, spread):
            done[name] = outcome
            advance(1)
    means = {name: mean for name in policies if (mean := done[name][1])}
    return {name: done[name][0] for name in policies}, rank_means(means)


def _value(env: Env, policy: Actor, learning: Any, rolling: Any) -> tuple[PolicyValue, Mean | None]:
    began = time.perf_counter()
    estimate, problem = _learned(env, policy, learning)
    learned = time.perf_counter()
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", RuntimeWarning)
            truth = true_values(env, policy, states=EPISODE_STARTS, **rolling)
    except NeverEnded as error:
        return PolicyValue(problem=str(error)), None
    require_one_signal(truth.values.shape[1:], "compare")
    doubts = (str(each.message) for each in warned if each.category is RuntimeWarning)
    problem = " ".join(filter(None, [problem, *dict.fromkeys(doubts)])) or None
    rolled = rolled_mean(truth)
    result = PolicyValue(
        monte_carlo=float(truth.values.mean()),
        monte_carlo_interval=rolled and rolled.interval(),
        monte_carlo_steps=int(truth.steps),
        monte_carlo_seconds=time.perf_counter() - learned,
        truth=truth,
        problem=problem,
    )
    if estimate is None:
        return result, rolled
    values, own = estimate.predict(truth.observations), estimate.interval
    value = float(values.mean())
    # The estimate's own interval is for the mean over all starts, of which these are a sample.
    sampled = mean_of(values, certain=True).interval() if len(values) > 1 else [value]
    interval = own and hull(*own, *sampled)
    if (check := _at_these_states(truth) or rolled) and _disagree(value, own, check, truth):
        problem = " ".join(filter(None, [DISAGREEMENT, problem]))
    sketched: Any = {"value": value, "interval": interval}
    if interval and not problem:
        sketched["matching_steps"] = matching_steps(truth, interval)
    sketched |= {"steps": estimate.steps, "seconds": learned - began, "estimate": estimate}
    return replace(result, **sketched, problem=problem), rolled


def _learned(env: Env, policy: Actor, options: Any) -> tuple[Estimate | None, str | None]:
    """The estimate, and what is wrong with it. The caller warns of that, with the policy's name."""
    if policy.has_memory:
        return None, NO_STATE_VALUES
    if (gamma := options["gamma"]) < 1:
        # A long episode spends its steps where the start states' values do not depend on them.
        env = TimeLimit(env, max(SHORTEST_EPISODE, math.ceil(math.log(TAIL, gamma or TAIL))))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=RuntimeWarning, module=__name__)
            estimate = evaluate(env, policy, **options | {"agent": copy.deepcopy(options["agent"])})
    except DivergenceError as error:
        return None, str(error)
    require_one_signal(estimate.signal_shape, "compare")
    return estimate, estimate.problem


def rolled_mean(truth: TrueValues) -> Mean | None:
    """The start states are a sample too, so each one's mean return counts as one unit."""
    if len(truth.values) == 1:
        return _at_these_states(truth)
    mean, first = mean_of(truth.values), truth.observations[0]
    if all(data_equivalence(first, each) for each in truth.observations):
        # From one start, every rollout is another chance to meet a rare outcome.
        return mean._replace(unseen=mean.unseen / truth.n_rollouts, samples=None)
    return mean


def _at_these_states(truth: TrueValues) -> Mean | None:
    """With the rollouts' own noise alone, as Welch pools it. None if that is not known."""
    if not np.isfinite(truth.stderr).all():
        return None
    errors = truth.stderr / len(truth.stderr)
    shares = (errors / errors.max()) ** 2 if errors.max() else np.ones(1)
    freedom = (truth.n_rollouts - 1) * shares.sum() ** 2 / (shares @ shares)
    # Two equal and opposite halves, since only the size of the error is known.
    halves = np.linalg.norm(errors) * np.array([1, -1]) / math.sqrt(2)
    return Mean(float(truth.values.mean()), halves, freedom)


def matching_steps(truth: TrueValues, interval: Interval) -> int | None:
    """Several rollouts from one start would make Monte Carlo look dearer than it need be."""
    n, reach = len(truth.values), (interval[1] - interval[0]) / 2
    if n < 2 or not reach:
        return None
    variance = truth.values.var(ddof=1) + (truth.n_rollouts - 1) * np.mean(truth.stderr**2)
    rollouts = max(variance * (ndtri(RISK / 2) / reach) ** 2, 2)
    return math.ceil(rollouts * truth.steps / (n * truth.n_rollouts))


def _disagree(value: float, interval: Interval | None, rolled: Mean, truth: TrueValues) -> bool:
    """Both are of the same states, so the rollouts' spread between states is no excuse."""
    low, high = rolled.interval()
    noise = (interval[1] - interval[0]) / 2 if interval else 0
    gap = max(value - high, low - value) - noise - truth.horizon_error
    return gap > TOLERANCE * max(abs(value), abs(low), abs(high))
