"""Comparing discounted values: learned, and checked by rollouts from the same start states."""

import copy
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import TimeLimit
from scipy.special import ndtri

from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.problems import Problem
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.report import Interval
from sketch_pe.core.statistics import RISK, Statistic, hull
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.copies import true_copies
from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.comparison.workers import Workers, about
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.run import estimate_policy
from sketch_pe.oracle.routing import values_of
from sketch_pe.oracle.truth import NeverEnded, TrueValues
from sketch_pe.sources.policies.base import NO_STATE_VALUES, Actor
from sketch_pe.sources.signals import require_one_signal

# A learner's episode is cut once γ has shrunk its steps' weight to this, but never this soon.
TAIL, SHORTEST_EPISODE = 0.01, 10
# Intervals can be very narrow, so a gap between them counts only above this share.
TOLERANCE = 0.05
# Roughly what a step costs with the learning and rollouts that go with it.
SECONDS_A_STEP = 5e-4
DISAGREEMENT = Problem(
    "disagreement",
    "The learned value is far from the rollouts', so do not trust it. Use more steps, or other "
    "features.",
)
OTHER_STARTS = Problem(
    "other-starts",
    "The policies began from different states, since the seed does not fix this env's starts and "
    "no copy of it repeats them. Draw the starts from the env's np_random, or pass episodic=True.",
)


def score_discounted(
    workers: Workers, actors: Mapping[str, Actor], request: Request, n_states: int, n_rollouts: int
) -> dict[str, Score]:
    """The ranking goes by the rollouts, which are paired by start state."""
    seconds = SECONDS_A_STEP * (request.steps or 0) * len(actors)
    spread = workers.spreads(actors.values(), seconds, request.seed)
    own = request.changed(workers.env, progress=False) if spread else request
    jobs = {name: partial(_score, each, own, n_states, n_rollouts) for name, each in actors.items()}
    scores = {}
    with progress_bar("Comparing", len(jobs), request.progress and spread) as advance:
        for name, score in workers.run(jobs, spread):
            scores[name] = score
            advance(1)
    if _start_alike(scores.values()):
        return {name: scores[name] for name in actors}
    # The seed does not fix the starts, so each policy's depend on who went before it.
    if copies := true_copies(workers.env, actors, request.seed):
        for name, (env, actor) in copies.items():
            with about(name):
                scores[name] = _score(actor, request, n_states, n_rollouts, env)
    problems = [] if _start_alike(scores.values()) else [OTHER_STARTS]
    return {name: scores[name].spoiled_by(problems) for name in actors}


def _start_alike(scores: Iterable[Score]) -> bool:
    starts = [[*each.result.truth.observations] for each in scores if each.result.truth is not None]
    return all(data_equivalence(starts[0], each, True) for each in starts[1:])


def _score(actor: Actor, request: Request, n_states: int, n_rollouts: int, env: Env) -> Score:
    began = time.perf_counter()
    # Rollouts come first, so that their starts do not depend on how often the learner reset.
    try:
        truth, of_rollouts = values_of(
            env,
            actor,
            at_starts=True,
            gamma=request.gamma,
            seed=request.seed,
            n_states=n_states,
            n_rollouts=n_rollouts,
            horizon=request.horizon,
            progress=request.progress,
        )
    except NeverEnded as error:
        return Score(PolicyValue(), [Problem("endless", str(error))])
    require_one_signal(truth.values.shape[1:], "compare")
    rolled_out = time.perf_counter()
    estimate, problems = _learned(env, actor, request)
    learned, problems = time.perf_counter(), [*problems, *of_rollouts]
    rolled = rolled_mean(truth)
    result = PolicyValue(
        monte_carlo=float(truth.values.mean()),
        monte_carlo_interval=rolled.interval() if rolled else None,
        monte_carlo_steps=int(truth.steps),
        monte_carlo_seconds=rolled_out - began,
        truth=truth,
        statistic=rolled,
    )
    if estimate is None:
        return Score(result, problems)
    value, interval = _at_these_starts(estimate, truth)
    check = _rollout_noise(truth) or rolled
    if check and _disagree(value, estimate.interval, check, truth):
        problems = [DISAGREEMENT, *problems]
    result = replace(
        result,
        value=value,
        interval=interval,
        steps=estimate.steps,
        seconds=learned - rolled_out,
        estimate=estimate,
        matching_steps=matching_steps(truth, interval) if interval and not problems else None,
    )
    return Score(result, problems)


def _learned(env: Env, actor: Actor, request: Request) -> tuple[Estimate | None, list[Problem]]:
    if actor.has_memory:
        return None, [Problem("memory", NO_STATE_VALUES)]
    if (gamma := request.gamma) < 1:
        # A long episode spends its steps where the start states' values do not depend on them.
        env = TimeLimit(env, max(SHORTEST_EPISODE, math.ceil(math.log(TAIL, gamma or TAIL))))
    if not isinstance(request.agent, str):
        request = request.changed(env, agent=copy.deepcopy(request.agent))
    try:
        estimate = estimate_policy(env, actor, request)
    except DivergenceError as error:
        return None, [Problem("diverged", str(error))]
    require_one_signal(estimate.signal_shape, "compare")
    return estimate, estimate.problems


def _at_these_starts(estimate: Estimate, truth: TrueValues) -> tuple[float, Interval | None]:
    """The estimate's own interval is for the mean over all starts, of which these are a sample."""
    values, own = estimate.predict(truth.observations), estimate.interval
    value = float(values.mean())
    sampled = Statistic(value)
    if len(values) > 1:
        # Its own interval allows for what has not come up.
        sampled = replace(Statistic.of_samples(values), unseen=0.0)
    return value, hull(*own, *sampled.interval()) if own else None


def rolled_mean(truth: TrueValues) -> Statistic | None:
    """The start states are a sample too, so each one's mean return counts as one unit."""
    if len(truth.values) == 1:
        noise = _rollout_noise(truth)
        if noise is None or noise.stderr:
            return noise
        return Statistic.of_samples(np.repeat(truth.values, truth.n_rollouts))
    mean, first = Statistic.of_samples(truth.values), truth.observations[0]
    if all(data_equivalence(first, each) for each in truth.observations):
        # From one start, every rollout is another opportunity for a rare outcome.
        return replace(mean, unseen=mean.unseen / truth.n_rollouts, samples=None)
    return mean


def _rollout_noise(truth: TrueValues) -> Statistic | None:
    """The mean at these very states, with the error that Welch pools. None if that is not known."""
    if not np.isfinite(truth.stderr).all():
        return None
    errors = truth.stderr / len(truth.stderr)
    shares = (errors / errors.max()) ** 2 if errors.max() else np.ones(1)
    dof = (truth.n_rollouts - 1) * shares.sum() ** 2 / (shares @ shares)
    return Statistic.of_stderr(float(np.linalg.norm(errors)), dof, float(truth.values.mean()))


def matching_steps(truth: TrueValues, interval: Interval) -> int | None:
    """Several rollouts from one start would make Monte Carlo look dearer than it need be."""
    n, half_width = len(truth.values), (interval[1] - interval[0]) / 2
    if n < 2 or not half_width:
        return None
    variance = truth.values.var(ddof=1) + (truth.n_rollouts - 1) * np.mean(truth.stderr**2)
    rollouts = max(variance * (ndtri(RISK / 2) / half_width) ** 2, 2)
    return math.ceil(rollouts * truth.steps / (n * truth.n_rollouts))


def _disagree(
    value: float, interval: Interval | None, rolled: Statistic, truth: TrueValues
) -> bool:
    """Both are of the same states, so the rollouts' spread between states is no excuse."""
    low, high = rolled.interval()
    noise = (interval[1] - interval[0]) / 2 if interval else 0
    gap = max(value - high, low - value) - noise - truth.horizon_error
    return gap > TOLERANCE * max(abs(value), abs(low), abs(high))
