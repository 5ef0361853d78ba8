"""Comparing by the returns of whole episodes, from the same reset seeds."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sketch_pe.core.progress import progress_bar
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.race import Runner, means_of, race, ranking_of
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.results import PolicyValue
from sketch_pe.evaluation.comparison.workers import Workers
from sketch_pe.evaluation.episodic.means import Mean, mean_of
from sketch_pe.evaluation.episodic.playing import Played, Rules, Turn, play
from sketch_pe.evaluation.episodic.run import StateValuer
from sketch_pe.sources.policies.base import Actor


def compare_episodes(
    workers: Workers,
    policies: Mapping[str, Actor],
    rules: Rules,
    budget: tuple[float, float],
    early_stop: bool,
    learner: Mapping[str, Any],
    progress: bool,
) -> tuple[dict[str, PolicyValue], Ranking]:
    """`budget` is each policy's steps and episodes. States get values only if asked for."""
    policies = dict(policies)
    learns = any(option is not None for option in learner.values())
    valuers = {name: StateValuer(workers.env, rules, **learner) for name in policies if learns}
    # The seconds that each policy would take for its whole budget, at its latest pace.
    forecast: dict[str, float] = {}

    def play_all(turns: Mapping[str, Turn]) -> dict[str, Played]:
        ahead = sum(forecast.get(name, 0) for name in turns)
        spread = not learns and workers.spreads(len(turns), ahead)
        jobs = {}
        for name, turn in turns.items():
            job = partial(_play, policy=policies[name], rules=rules, turn=turn)
            keep = valuers[name].kept.add if learns else None
            jobs[name] = job if spread else partial(job, learn=keep, advance=report)
        results = {}
        for name, (played, policy) in workers.run(jobs, spread):
            results[name], policies[name] = played, policy
            share = _share(budget, played.steps, len(played.returns))
            forecast[name] = played.seconds / share if share else 0
            advance(share * spread)
        return results

    def report(steps: float) -> None:
        advance(_share(budget, steps, 1))

    with progress_bar("Playing", len(policies), progress) as advance:
        runners = race(play_all, list(policies), *budget, early_stop)
    means = means_of(runners)
    results = {name: policy_value(runner, means.get(name)) for name, runner in runners.items()}
    for name in means if learns else ():
        runner = runners[name]
        made = valuers[name].estimate(
            policies[name], means[name], len(runner.returns), runner.steps
        )
        results[name] = replace(results[name], estimate=made, problem=made.problem)
    return results, ranking_of(runners, means)


def _play(env: Env, policy: Actor, **options: Any) -> tuple[Played, Actor]:
    """The policy comes back too, or one with a generator of its own would repeat its draws."""
    return play(env, policy, **options), policy


def policy_value(runner: Runner, mean: Mean | None) -> PolicyValue:
    if mean is None:
        return PolicyValue(steps=runner.steps, problem=runner.problem, seconds=runner.seconds)
    plain = mean_of(runner.returns)
    return PolicyValue(
        value=mean.value,
        interval=mean.interval(runner.risk),
        steps=runner.steps,
        monte_carlo=plain.value,
        monte_carlo_interval=plain.interval(runner.risk),
        monte_carlo_steps=runner.steps,
        episodes=len(runner.returns),
        stopped=not runner.finished,
        seconds=runner.seconds,
        monte_carlo_seconds=runner.seconds,
    )


def _share(budget: tuple[float, float], steps: float, episodes: int) -> float:
    return max(steps / budget[0], episodes / budget[1])
