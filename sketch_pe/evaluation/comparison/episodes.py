"""Comparing by the returns of whole episodes, from the same reset seeds."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from sketch_pe.core.problems import Problem
from sketch_pe.core.progress import progress_bar
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.race import Budget, race, scores_of
from sketch_pe.evaluation.comparison.scores import Score
from sketch_pe.evaluation.comparison.workers import Workers
from sketch_pe.evaluation.episodic.playing import Played, Rules, Turn, play
from sketch_pe.evaluation.episodic.run import StateValuer
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.policies.base import Actor


def score_episodes(
    workers: Workers,
    actors: Mapping[str, Actor],
    request: Request,
    budget: Budget,
    early_stop: bool,
) -> dict[str, Score]:
    """Race the policies. States get values only if the request names a learner or features."""
    actors, learns = dict(actors), request.names_learner
    rules = Rules(request.gamma, request.horizon, request.seed)
    learner = request.agent, request.agent_kwargs, request.features
    valuers = {name: StateValuer(workers.env, rules, *learner) for name in actors if learns}
    # The seconds that each policy would take for its whole budget, at its latest speed.
    forecast: dict[str, float] = {}

    def play_all(turns: Mapping[str, Turn]) -> dict[str, Played]:
        ahead = sum(forecast.get(name, 0) for name in turns)
        spread = not learns and workers.spreads(len(turns), ahead)
        jobs = {}
        for name, turn in turns.items():
            job = partial(play, rules=rules, turn=turn)
            if not spread:
                job = partial(job, learn=valuers[name].kept.add if learns else None, advance=report)
            jobs[name] = partial(_with_actor, job, actors[name])
        results = {}
        for name, (played, actor) in workers.run(jobs, spread):
            results[name], actors[name] = played, actor
            share = budget.share(played.steps, len(played.returns))
            forecast[name] = played.seconds / share if share else 0
            advance(share * spread)
        return results

    def report(steps: float) -> None:
        advance(budget.share(steps, 1))

    with progress_bar("Playing", len(actors), request.progress) as advance:
        runners = race(play_all, list(actors), budget, early_stop)
    scores = scores_of(runners)
    for name, valuer in valuers.items():
        runner, score = runners[name], scores[name]
        if mean := score.result.statistic:
            made = valuer.estimate(actors[name], mean, len(runner.returns), runner.steps)  # type: ignore[arg-type]
            problems = [Problem("values", made.problem)] if made.problem else []
            scores[name] = score._replace(
                result=replace(score.result, estimate=made), problems=problems
            )
    return scores


def _with_actor(
    job: Callable[[Env, Actor], Played], actor: Actor, env: Env
) -> tuple[Played, Actor]:
    """The actor comes back too, or one with a generator of its own would repeat its draws."""
    return job(env, actor), actor
