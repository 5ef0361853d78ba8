"""Comparing on a log, where every policy is scored on the same steps, and so is the logger."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sketch_pe.core.problems import Problem
from sketch_pe.evaluation.comparison.background import Background
from sketch_pe.evaluation.comparison.baseline import LoggedReturns
from sketch_pe.evaluation.comparison.groups import groups_of, label_text, usual_columns
from sketch_pe.evaluation.comparison.runs import by_method
from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.comparison.standings import Standings, Subject
from sketch_pe.evaluation.ope.breakdown import Breakdown
from sketch_pe.evaluation.ope.combining import Combined
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.ope.run import LogFit
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.lookup import as_logged
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

# A pass over the log serves this many groups, which bounds its memory.
GROUPS_A_PASS = 32


def score_on_log(
    log: object, actors: Mapping[str, Actor], baseline: str, request: Request, n_outcomes: int = 1
) -> Iterator[tuple[dict[str, Score], Breakdown, LoggedReturns]]:
    """For each outcome the scores, with the logger's under `baseline`, and what they came from."""
    source = Source(log, steps=request.steps, seed=request.seed)
    assert source.log is not None
    # The user's own learner can hold only one policy's values, for one outcome.
    shared = request if isinstance(request.agent, str) else request.changed(log, agent=None)
    fitted = LogFit(source, {**actors, baseline: as_logged(source.log)}, shared, n_outcomes)
    for outcome in range(n_outcomes):
        estimates, fit = fitted.results(outcome)
        if shared is not request and not outcome:
            estimates |= LogFit(source, actors, request).results()[0]
        scores = {name: _score(each, name == baseline) for name, each in estimates.items()}
        logged, returns = scores[baseline].result, LoggedReturns(fit)
        if logged.statistic and returns.differ:
            (done,) = returns.means([logged.statistic])
            logged = replace(logged, value=done.value, interval=done.interval(), statistic=done)
        yield scores | {baseline: scores[baseline]._replace(result=logged)}, fit, returns


def _held_against(problems: Sequence[Problem], is_logger: bool) -> list[Problem]:
    """Where no row says what the logger did, a like row's action is a fair draw of that."""
    return [each for each in problems if not (is_logger and each.code == "unknown-actions")]


def _score(estimate: LogEstimate, is_logger: bool) -> Score:
    """A policy that the log cannot answer for is told apart from none."""
    problems = _held_against(estimate.problems, is_logger)
    statistic = estimate.statistic if estimate.interval else None
    found = estimate.start_value, estimate.interval, estimate.steps
    result = PolicyValue(*found, estimate=estimate, statistic=statistic)
    return Score(result, problems, is_conclusive=not problems)


class LogScores:
    """The standings on each of a log's outcomes, and the fits that give them within any group."""

    def __init__(
        self,
        log: object,
        actors: Mapping[str, Actor],
        runs: Mapping[str, Sequence[str]],
        subject: Subject,
        request: Request,
    ) -> None:
        source, baseline = Source(log, steps=request.steps, seed=request.seed), subject.baseline
        assert source.log is not None and baseline is not None  # noqa: PT018
        self._runs, self._schema = {**runs, baseline: [baseline]}, source.log.schema
        self._fits: list[tuple[Breakdown, LoggedReturns]] = []
        names = source.log.outcomes if isinstance(source.log, HeldSteps) else [None]
        self.outcomes: list[Standings] = []
        self._names = [*actors, baseline]
        scored = score_on_log(log, actors, baseline, request, len(names))
        for name, (scores, fit, returns) in zip(names, scored, strict=True):
            title = subject.title + f", for {name}" * (len(names) > 1)
            own = subject._replace(title=title, outcome=name, decides=not self._fits)
            self._fits.append((fit, returns))
            self.outcomes.append(Standings.of(own, by_method(scores, self._runs)))
        self.background = Background.of(source, actors)
        self.usual_columns = usual_columns(self._schema)

    def by(
        self, columns: Sequence[str], outcome: str | None
    ) -> dict[str, dict[Hashable, Standings]]:
        """For each column, the standings in each group. All the groups share one risk."""
        at = [each.subject.outcome for each in self.outcomes].index(outcome)
        (fit, returns), subject = self._fits[at], self.outcomes[at].subject
        groups = [
            group for column in columns for group in groups_of(self._schema, column, fit.starts())
        ]
        found: dict[str, dict[Hashable, Standings]] = {column: {} for column in columns}
        for first in range(0, len(groups), GROUPS_A_PASS):
            some = groups[first : first + GROUPS_A_PASS]
            *own_values, logged = fit.by_starts(members := [each.holds for each in some])
            if returns.differ:
                done = returns.means([each.statistic for each in logged], members)
                logged = [a._replace(statistic=b) for a, b in zip(logged, done, strict=True)]
            for group, *answers in zip(some, *own_values, logged, strict=True):
                title = f"{subject.title}, where {group.column} is {label_text(group.label)}"
                own = subject._replace(title=title, n_groups=len(groups))
                scores = self._within(answers, group.size)
                found[group.column][group.label] = Standings.of(own, by_method(scores, self._runs))
        return found

    def _within(self, answers: Sequence[Combined], size: int) -> dict[str, Score]:
        scores = {}
        for name, (statistic, found, _) in zip(self._names, answers, strict=True):
            problems = _held_against(found, is_logger=name == self._names[-1])
            result = PolicyValue(statistic.value, episodes=size)
            if np.isfinite(interval := statistic.interval()).all():
                result = replace(result, interval=interval, statistic=statistic)
            scores[name] = Score(result, problems, is_conclusive=not problems)
        return scores
