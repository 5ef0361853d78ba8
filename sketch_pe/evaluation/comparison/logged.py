"""Comparing on a log, where every policy is scored on the same steps, and so is the logger."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sketch_pe.core.experience import Experience
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.comparison.background import Background
from sketch_pe.evaluation.comparison.baseline import as_done
from sketch_pe.evaluation.comparison.groups import groups_of, label_text, usual_columns
from sketch_pe.evaluation.comparison.runs import by_method
from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.comparison.standings import Standings, Subject
from sketch_pe.evaluation.ope.breakdown import Breakdown
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.ope.run import score_policies
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.lookup import as_logged
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

# A pass over the log serves this many groups, which bounds its memory.
GROUPS_A_PASS = 32


class OutcomeSource(Source):
    """A log in which one of its outcomes is the reward, by which features are then chosen."""

    def __init__(self, log: object, request: Request, outcome: int) -> None:
        super().__init__(log, steps=request.steps, seed=request.seed)
        self._outcome = outcome

    def read(self, *, actions: bool = True, unlinked: bool = False) -> Iterator[Experience]:
        for steps in super().read(actions=actions, unlinked=unlinked):
            if self._outcome and steps.outcomes is not None:
                steps = replace(steps, reward=steps.outcomes[:, self._outcome - 1])
            yield steps


def score_on_log(
    log: object,
    actors: Mapping[str, Actor],
    baseline: str,
    request: Request,
    fits: list[Breakdown] | None = None,
    outcome: int = 0,
) -> dict[str, Score]:
    """The policies' scores, and under the name `baseline` the logger's. `fits` gains the fit."""
    fits = [] if fits is None else fits
    source = OutcomeSource(log, request, outcome)
    assert source.log is not None
    # The user's own learner can hold only one policy's values.
    shared = request if isinstance(request.agent, str) else request.changed(log, agent=None)
    estimates = score_policies(
        source, {**actors, baseline: as_logged(source.log)}, shared, fits.append
    )
    if shared is not request and not outcome:
        estimates |= score_policies(source, actors, request)
    scores = {name: _score(each, name == baseline) for name, each in estimates.items()}
    logged = scores[baseline].result
    if (
        logged.statistic
        and (done := as_done(fits[-1], [logged.statistic])[0]) is not logged.statistic
    ):
        logged = replace(logged, value=done.value, interval=done.interval(), statistic=done)
    return scores | {baseline: scores[baseline]._replace(result=logged)}


def _score(estimate: LogEstimate, is_logger: bool) -> Score:
    """A policy that the log cannot answer for is told apart from none."""
    # Where no row says what the logger did, a like row's action is a fair draw of that.
    problems = [
        each for each in estimate.problems if not (is_logger and each.code == "unknown-actions")
    ]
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
        self._fits: list[Breakdown] = []
        self._scores: list[dict[str, Score]] = []
        names = source.log.outcomes if isinstance(source.log, HeldSteps) else [None]
        self.outcomes: list[Standings] = []
        for at, name in enumerate(names):
            self._scores.append(
                scores := score_on_log(log, actors, baseline, request, self._fits, at)
            )
            title = subject.title + f", for {name}" * (len(names) > 1)
            own = subject._replace(title=title, outcome=name, decides=not at)
            self.outcomes.append(Standings.of(own, by_method(scores, self._runs)))
        self.background = Background.of(source, actors)
        self.usual_columns = usual_columns(self._schema)

    def by(
        self, columns: Sequence[str], outcome: str | None
    ) -> dict[str, dict[Hashable, Standings]]:
        """For each column, the standings in each group. All the groups share one risk."""
        at = [each.subject.outcome for each in self.outcomes].index(outcome)
        fit, subject = self._fits[at], self.outcomes[at].subject
        groups = [
            group for column in columns for group in groups_of(self._schema, column, fit.starts())
        ]
        found: dict[str, dict[Hashable, Standings]] = {column: {} for column in columns}
        for first in range(0, len(groups), GROUPS_A_PASS):
            some = groups[first : first + GROUPS_A_PASS]
            *own_values, logged = fit.by_starts(members := [each.holds for each in some])
            done = as_done(fit, logged, members)
            for group, *statistics in zip(some, *own_values, done, strict=True):
                title = f"{subject.title}, where {group.column} is {label_text(group.label)}"
                own = subject._replace(title=title, n_groups=len(groups))
                scores = self._within(at, statistics, group.size)
                found[group.column][group.label] = Standings.of(own, by_method(scores, self._runs))
        return found

    def _within(self, outcome: int, statistics: Sequence[Statistic], size: int) -> dict[str, Score]:
        """By LSTD-Q alone, so with its problems as well as those of the whole log's answer."""
        scores, fit = {}, self._fits[outcome]
        for at, (name, whole) in enumerate(self._scores[outcome].items()):
            statistic, problems = statistics[at], [*whole.problems, *fit.problems(at)]
            result = PolicyValue(statistic.value, episodes=size)
            if np.isfinite(interval := statistic.interval()).all():
                result = replace(result, interval=interval, statistic=statistic)
            scores[name] = Score(result, problems, is_conclusive=not problems)
        return scores
