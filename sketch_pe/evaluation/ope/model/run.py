"""From a log and some policies to each one's value in a model, with its error and its problems."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import n_dimensions
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.defaults import FEWEST_LEARNED_STEPS, has_torch
from sketch_pe.evaluation.ope.diagnostics import NORMAL, Diagnostics
from sketch_pe.evaluation.ope.model.flattening import flat_actions, logged_rows, predicted_steps
from sketch_pe.evaluation.ope.model.rows import InputCoding, LoggedRows, Novelty
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.lookup import LookupActor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

if TYPE_CHECKING:
    from sketch_pe.evaluation.ope.model.simulation import Returns

# A model learns from at most so many rows, of so many inputs.
MOST_ROWS, MOST_INPUTS = 2**18, 640
# A rollout is cut where this share of its weight is left, or at this length. The rest is taken to
# earn as its later half did.
TAIL, LONGEST = 0.03, 2000
# An average leaves out the first of so many steps.
SETTLING_STEPS, AVERAGED_STEPS = 40, 80
# The steps that each member takes for one policy, and the rollouts that they make.
MOST_STEPS, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 2**16, 32, 2**14
# The policy has left the log if the model expects this many times its error on the log's steps,
# or if more than this share of its actions lie outside the logged ones.
MOST_DEVIATION, MOST_UNLOGGED = 2.1, 0.01
# Or if its steps are this many times as far from logged ones as those are from each other. If they
# are only somewhat further, the members' values may differ by this share of a typical return.
MOST_NOVELTY, SOME_NOVELTY, MOST_SPREAD = 3.0, 1.2, 0.12
# The errors that all members share: as a part of the gain over earning the log's mean reward, and
# of a typical return.
GAIN_ERROR, LEVEL_ERROR = 0.08, 0.01
# On a log of up to so many steps, the model's answer is as noisy as LSTD-Q's.
NOISY_STEPS = 5000
# Where LSTD-Q is this many times as sure as that allows, the model is only a check on it. It then
# learns from so many rows, in so many steps.
SURER, CHECK_ROWS, CHECK_STEPS = 2.0, 2**16, 300


class Simulated(NamedTuple):
    """One policy's rollouts, for one outcome.

    Attributes:
        totals: By member and rollout.
        steps, group, start: For each rollout its weighted steps, its independent unit among the
            log's `groups`, and the place in the log of the step that began its episode.
        mean_reward, typical_reward: Those of the log.
        log_noise: Each unit's part in the error that comes from the chance in the log's steps.
    """

    totals: Matrix
    steps: Vector
    group: Indices
    start: Indices
    groups: Mask
    mean_reward: float
    typical_reward: float
    problems: list[Problem]
    log_noise: Vector | float = 0.0

    def sharing(self, lstd_noise: Vector, steps: int) -> "Simulated":
        """With some of LSTD-Q's noise. A model is the surer only once it has learned a pattern."""
        return self._replace(log_noise=min(NOISY_STEPS / steps, 1) * lstd_noise)

    def statistic(self, among: Mask | slice = slice(None)) -> Statistic:
        """Its influence is the rollouts' error, and its bias the members' own and shared."""
        totals, group, steps = self.totals[:, among], self.group[among], self.steps[among].mean()
        value, by_member = float(totals.mean()), totals.mean(axis=1)
        terms = np.bincount(group, totals.mean(axis=0) - value, len(self.groups)) / len(group)
        # The members share the log's errors, so their mean is no surer than any one of them.
        spread = (by_member - value) / math.sqrt(len(by_member) - 1)
        shared = (
            GAIN_ERROR * (value - self.mean_reward * steps),
            LEVEL_ERROR * self.typical_reward * steps,
        )
        own = Statistic.of_terms(terms[self.groups], value)
        return replace(
            own, influence=own.influence + self.log_noise, bias=np.append(spread, shared)
        )


class Modelled(NamedTuple):
    """What a model of the log says.

    Attributes:
        values: By outcome, for each policy that can act at states that the log lacks.
        predicted_steps: Gives the log as it would have been, had the model been the truth.
    """

    values: dict[str, list[Simulated]]
    predicted_steps: Callable[[], Experience]


def could_improve(found: Sequence[Diagnostics], question: Question, log: Parts) -> bool:
    """Whether the best of models would add much to these answers of LSTD-Q's."""
    mean_reward = question.reward(log.sample).mean() - question.centre
    gains = [abs(each.value - question.centre_value - mean_reward * each.horizon) for each in found]
    least_errors = len(found) * GAIN_ERROR * max(gains, default=0)
    return not sum(each.statistic.half_width for each in found) <= least_errors * NORMAL / SURER


def suits_a_model(source: Source, log: Parts) -> bool:
    """Whether the log is long enough, of few enough numbers, and its steps equally long."""
    try:
        width = n_dimensions(source.observation_space) + n_dimensions(source.action_space)
    except ValueError:
        return False
    return (
        log.steps >= FEWEST_LEARNED_STEPS and width <= MOST_INPUTS and log.sample.duration is None
    )


def model_values(
    source: Source,
    log: Parts,
    actors: Mapping[str, Actor],
    question: Question,
    request: Request,
    is_check: bool = False,
) -> Modelled | None:
    """It needs PyTorch."""
    if not has_torch():
        return None
    from sketch_pe.evaluation.ope.model.dynamics import MOST_STEPS as TRAINING_STEPS
    from sketch_pe.evaluation.ope.model.dynamics import Dynamics
    from sketch_pe.evaluation.ope.model.simulation import simulate
    from sketch_pe.evaluation.ope.networks import learning

    failed = {name for name, actor in actors.items() if isinstance(actor, LookupActor)}
    rows, groups = logged_rows(source, log, CHECK_ROWS if is_check else MOST_ROWS)
    inputs = InputCoding(rows.pairs, rows.is_label)
    if len(failed) == len(actors) or not inputs.is_complete or not 0 < inputs.width <= MOST_INPUTS:
        return None
    rng = generator(request.seed, "model")
    with progress_bar("Learning a model", 1, request.progress) as advance, learning():
        model = Dynamics(rows, inputs, rng, advance, CHECK_STEPS if is_check else TRAINING_STEPS)
    if model.misses_codes:
        return None

    def act(name: str, states: Matrix) -> Matrix:
        if name not in failed:
            try:
                return flat_actions(actors[name], source, states)
            except Exception:
                # It took the log's own states, so it may well be a table of those.
                failed.add(name)
        return np.tile(rows.actions[0], (len(states), 1))

    weights, tail = _step_weights(question, ends_at_once=not (rows.linked & ~rows.terminated).any())
    starts = _starts(rows, len(weights), question.average, rng)
    policies = [partial(act, name) for name in actors]
    returns, visited = simulate(model, policies, rows.states[starts], starts, weights, rng)
    novelty = Novelty(rows.pairs, inputs)
    places, found = (rows.group[starts], rows.start[starts], groups), {}
    for at, name in enumerate(actors):
        strangeness, simulated = novelty(visited[at]).mean() if len(visited[at]) else 0.0, []
        for reward, of_outcome in zip(rows.rewards.T, returns, strict=True):
            totals, steps = _totals(own := of_outcome.of(at), tail)
            sizes = (
                float(np.average(reward, weights=rows.weight)),
                _typical(reward, rows.terminated),
            )
            problems = _problems(totals, own, sizes[1], model.deviation, strangeness)
            simulated.append(Simulated(totals, steps.mean(axis=0), *places, *sizes, problems))
        if name not in failed and all(np.isfinite(each.totals).all() for each in simulated):
            found[name] = simulated
    return Modelled(found, partial(predicted_steps, model, rows, source, rng))


def _step_weights(question: Question, ends_at_once: bool) -> tuple[Vector, float]:
    """What each step of a rollout counts for, and what all the later ones do together."""
    gamma, horizon = question.gamma, question.horizon or math.inf
    if ends_at_once or not gamma:
        return np.ones(1), 0.0
    if question.average:
        return np.repeat([0, 1 / AVERAGED_STEPS], [SETTLING_STEPS, AVERAGED_STEPS]), 0.0
    faded = math.ceil(math.log(TAIL, gamma)) if gamma < 1 else math.inf
    length = int(min(horizon, max(faded, 64), LONGEST))
    tail = horizon - length if gamma == 1 else (gamma**length - gamma**horizon) / (1 - gamma)
    return gamma ** np.arange(length, dtype=float), tail


def _starts(rows: LoggedRows, length: int, anywhere: bool, rng: np.random.Generator) -> Indices:
    """Rows in proportion to their weights, and evenly spaced so as to meet all of the noise."""
    n = int(np.clip(MOST_STEPS // length, FEWEST_ROLLOUTS, MOST_ROLLOUTS))
    shares = np.cumsum(rows.weight * (rows.begins | anywhere))
    if (each := int(rows.begins.sum())) <= n and not anywhere:
        n -= n % each
    return np.asarray(np.searchsorted(shares, shares[-1] * (np.arange(n) + 1 - rng.random()) / n))


def _totals(returns: "Returns", tail: float) -> tuple[Matrix, Matrix]:
    """Each rollout's weighted reward and steps, with those that lie past its end."""
    with np.errstate(all="ignore"):
        rest = np.where((returns.alive > 0) & (tail > 0), tail * returns.alive, 0)
        rate = np.where(rest > 0, returns.later / returns.later_steps, 0)
        return returns.reward + rest * rate, returns.steps + rest


def _typical(reward: Vector, terminated: Mask) -> float:
    """A constant in the rewards matters only where an episode may end sooner or later."""
    lengths_vary = terminated.any() and not terminated.all()
    return float(np.mean(abs(reward - (0 if lengths_vary else reward.mean()))))


def _problems(
    totals: Matrix, own: "Returns", typical_reward: float, deviation: float, novelty: float
) -> list[Problem]:
    steps = own.steps.sum()
    are_apart = totals.mean(axis=1).std(ddof=1) >= MOST_SPREAD * typical_reward * own.steps.mean()
    if own.unlogged.sum() > MOST_UNLOGGED * steps:
        reason = "In a learned model of the log, the policy takes actions beyond the logged ones."
    elif novelty > MOST_NOVELTY or own.deviation.sum() > MOST_DEVIATION * deviation * steps:
        reason = "In a learned model of the log, the policy takes steps unlike any logged one."
    elif novelty > SOME_NOVELTY and are_apart:
        reason = "Models that fit the log equally well give the policy far different values."
    else:
        return []
    return [Problem("model", f"{reason} Score a policy that is closer to the logger.")]
