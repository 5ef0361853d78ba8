"""Comparing by the returns of whole episodes, from the same reset seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from sketch_pe.core.progress import progress_bar
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.arena import Arena
from sketch_pe.evaluation.comparison.race import Budget, race, scores_of
from sketch_pe.evaluation.comparison.scores import Score
from sketch_pe.evaluation.comparison.workers import Workers
from sketch_pe.evaluation.episodic.playing import Played, Turn, play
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
    arena, learns = Arena(workers.env, actors, request), request.names_learner
    valuers = {name: StateValuer(workers.env, request) for name in actors if learns}
    # The seconds that each policy would take for its whole budget, at its latest speed.
    forecast: dict[str, float] = {}

    def play_all(turns: Mapping[str, Turn]) -> dict[str, Played]:
        ahead = sum(forecast.get(name, 0) for name in turns)
        playing = [arena.actors[name] for name in turns]
        spread = not learns and arena.follows_seed and workers.spreads(playing, ahead, request.seed)
        results = {}
        for name, played in play_apart(turns) if spread else play_here(turns):
            results[name] = played
            share = budget.share(played.steps, len(played.returns))
            forecast[name] = played.seconds / share if share else 0
            advance(share * spread)
        return results

    def play_here(turns: Mapping[str, Turn]) -> Iterator[tuple[str, Played]]:
        keepers = {name: valuer.keep for name, valuer in valuers.items()}
        return iter(arena.play(turns, keepers, report).items())

    def play_apart(turns: Mapping[str, Turn]) -> Iterator[tuple[str, Played]]:
        jobs = {name: partial(_play, arena.actors[name], request, turns[name]) for name in turns}
        for name, (played, actor) in workers.run(jobs, spread=True):
            arena.actors[name] = actor
            yield name, played

    def report(steps: float) -> None:
        advance(budget.share(steps, 1))

    with progress_bar("Playing", len(actors), request.progress) as advance:
        runners = race(
            play_all, list(actors), budget, early_stop, lambda: arena.follows_seed, request.minimise
        )
    scores = scores_of(runners)
    for name, valuer in valuers.items():
        runner, score = runners[name], scores[name]
        if mean := score.result.statistic:
            made = valuer.estimate(actors[name], mean, len(runner.returns), runner.steps)
            scores[name] = score._replace(
                result=replace(score.result, estimate=made), problems=made.problems
            )
    return scores


def _play(actor: Actor, request: Request, turn: Turn, env: Env) -> tuple[Played, Actor]:
    """The actor comes back too, or one with a generator of its own would repeat its draws."""
    return play(env, actor, request, turn), actor
