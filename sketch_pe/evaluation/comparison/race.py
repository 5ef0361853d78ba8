"""Policies play the same seeds in rounds, and those that are clearly beaten may stop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.problems import Problem
from sketch_pe.core.statistics import RISK, Statistic, padded_sum
from sketch_pe.evaluation.comparison.means import paired_means
from sketch_pe.evaluation.comparison.ranking import among_pairs
from sketch_pe.evaluation.comparison.scores import (
    PolicyValue,
    Score,
    info_columns,
    info_means,
    metric,
)
from sketch_pe.evaluation.episodic.playing import Played, Turn
from sketch_pe.sources.episodes import LEAST_EPISODES

# Returns are looked at after so many episodes, and then each time that they have grown this much.
FIRST_LOOK, GROWTH = 3, 1.5
# The share of the risk that all those looks get. The rest is for the end.
LOOKS_SHARE = 0.5
# Returns often come in clusters, and fewer than this fall in one far more often than t allows.
LEAST_TO_BE_BEATEN = 7

Play = Callable[[Mapping[str, Turn]], Mapping[str, Played]]


class Budget(NamedTuple):
    """A policy plays until it has used either. One may be infinite."""

    steps: float
    episodes: float

    def share(self, steps: float, episodes: int) -> float:
        return max(steps / self.steps, episodes / self.episodes)


@dataclass
class Runner:
    """One policy's part in a race.

    Attributes:
        turns: How many turns it has had.
        finished: Whether it has used its budget, or can go no further.
        beaten_by: Those that were shown to be better while it had steps left.
        risk: The probability that its intervals may miss, which depends on where it stopped.
    """

    returns: Vector = field(default_factory=lambda: np.empty(0))
    lengths: list[int] = field(default_factory=list)
    infos: list[Mapping[str, float]] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0
    turns: int = 0
    finished: bool = False
    beaten_by: Sequence[str] = ()
    risk: float = RISK
    problem: Problem | None = None

    def add(self, played: Played, budget: Budget) -> None:
        self.returns = np.append(self.returns, played.returns)
        self.lengths += played.lengths
        self.infos += played.infos
        self.steps += played.steps
        self.seconds += played.seconds
        self.turns += 1
        self.problem = played.problem
        self.finished = bool(self.problem) or budget.share(self.steps, len(self.returns)) >= 1

    def score(self, mean: Statistic | None) -> Score:
        if mean is None:
            unvalued = PolicyValue(steps=self.steps, seconds=self.seconds)
            return Score(unvalued, [self.problem] if self.problem else [])
        plain, n = Statistic.of_samples(self.returns), len(self.returns)
        infos = info_columns(self.infos[:n])
        result = PolicyValue(
            value=mean.value,
            interval=mean.interval(self.risk),
            steps=self.steps,
            monte_carlo=plain.value,
            monte_carlo_interval=plain.interval(self.risk),
            monte_carlo_steps=self.steps,
            episodes=n,
            stopped=not self.finished,
            seconds=self.seconds,
            monte_carlo_seconds=self.seconds,
            statistic=mean,
            returns=self.returns,
            lengths=np.array(self.lengths[:n], np.int64),
            infos=infos,
            metrics={
                key: metric(each, infos[key], self.risk) for key, each in info_means(infos).items()
            },
        )
        is_conclusive = self.finished or n >= LEAST_TO_BE_BEATEN
        return Score(result, (), is_conclusive, self.risk, self.beaten_by)


def race(
    play: Play,
    names: Sequence[str],
    budget: Budget,
    early_stop: bool,
    follows_seed: Callable[[], bool] = lambda: True,
    minimise: bool = False,
) -> dict[str, Runner]:
    """Each policy plays until it has used its budget, or is stopped early.

    Each look at the returns has its own share of the risk, and the shares sum to the whole. So an
    interval holds at whichever look a policy stops: these are repeated confidence intervals.

    Unless the env `follows_seed`, later episodes may be unlike earlier ones. Then none stops early,
    and only the episodes that all have played count.
    """
    early_stop = early_stop and len(names) > 1
    runners, playing = {name: Runner() for name in names}, list(names)
    for look in count():
        turns = {}
        for name in playing:
            runner = runners[name]
            stop = min(_next_stop(runner.turns, early_stop), budget.episodes)
            turns[name] = Turn(len(runner.returns), stop, budget.steps - runner.steps)
        results = play(turns)
        early_stop = early_stop and follows_seed()
        for name, played in results.items():
            runner = runners[name]
            runner.add(played, budget)
            if early_stop:
                last = RISK * (1 - LOOKS_SHARE)
                runner.risk = last if runner.finished else _risk_at(runner.turns - 1)
        playing = [name for name, each in runners.items() if not (each.finished or each.beaten_by)]
        if early_stop and playing:
            playing = _worth_playing(runners, playing, _risk_at(look), -1 if minimise else 1)
        if not playing:
            break
    if not follows_seed():
        valued = [runner for runner in runners.values() if not runner.problem]
        shared = min((len(runner.returns) for runner in valued), default=0)
        for runner in valued:
            runner.returns = runner.returns[:shared]
    return runners


def scores_of(runners: Mapping[str, Runner]) -> dict[str, Score]:
    means = _means(runners)
    return {name: each.score(means.get(name)) for name, each in runners.items()}


def _means(runners: Mapping[str, Runner], sign: int = 1) -> dict[str, Statistic]:
    returns = {name: sign * each.returns for name, each in runners.items() if not each.problem}
    return paired_means(returns, [name for name in returns if runners[name].beaten_by])


def _next_stop(turns: int, early_stop: bool) -> float:
    """Without early stopping, a short first turn only tells how long the rest will take."""
    if early_stop:
        return round(FIRST_LOOK * GROWTH**turns)
    return math.inf if turns else LEAST_EPISODES


def _risk_at(look: int) -> float:
    """The weights 4/((k + 4)(k + 5)) sum to 1."""
    return RISK * LOOKS_SHARE * 4 / ((look + 4) * (look + 5))


def _worth_playing(
    runners: Mapping[str, Runner], names: list[str], risk: float, sign: int
) -> list[str]:
    """Mark those that are beaten, and leave out those that may as well wait.

    One waits while it is plainly below the leader's value, and that value is too uncertain for
    any number of its own episodes to prove it. It plays on when either ceases to be so.
    Returns are multiplied by `sign`, so that more is better.
    """
    means, share = _means(runners, sign), among_pairs(risk, len(runners))
    for name in (name for name in names if len(runners[name].returns) >= LEAST_TO_BE_BEATEN):
        if winners := [other for other, mean in means.items() if _beats(mean, means[name], share)]:
            runners[name].beaten_by, runners[name].risk = winners, risk
    unbeaten = [mean for name, mean in means.items() if not runners[name].beaten_by]
    leader = max(unbeaten or means.values(), key=lambda mean: mean.value)
    least = leader.interval(share)[0]

    def waits(own: Statistic) -> bool:
        return own.value > least and own.interval()[1] < leader.value - leader.stderr

    return [name for name in names if not (runners[name].beaten_by or waits(means[name]))]


def _beats(one: Statistic, other: Statistic, risk: float) -> bool:
    """Whether the interval for the difference lies above 0."""
    # Most pairs fail this quick test, which the interval can only make stricter.
    error = padded_sum(one.influence, -other.influence)
    t = stdtrit(min(one.effective_dof, other.effective_dof), 1 - risk / 2)
    if one.value - other.value <= t * math.sqrt(error @ error):
        return False
    return (one - other).interval(risk)[0] > 0
