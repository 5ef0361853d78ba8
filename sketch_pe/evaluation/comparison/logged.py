"""Comparing on a log, where every policy is scored on the same steps, and so is the logger."""

from collections.abc import Mapping, Sequence

from sketch_pe.evaluation.comparison.background import Background
from sketch_pe.evaluation.comparison.runs import by_method
from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.comparison.standings import Standings, Subject
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.ope.run import score_policies
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.lookup import as_logged
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source


class LogScores:
    """One fit to a log, from which come the standings on each outcome and in any group."""

    def __init__(
        self,
        log: object,
        actors: Mapping[str, Actor],
        runs: Mapping[str, Sequence[str]],
        subject: Subject,
        request: Request,
    ) -> None:
        self._source = source = Source(log, steps=request.steps, seed=request.seed)
        assert source.log is not None and subject.baseline is not None  # noqa: PT018
        logger = {subject.baseline: as_logged(source.log)}
        if isinstance(request.agent, str):
            self._estimates = score_policies(source, {**actors, **logger}, request)
        else:
            # The user's own learner can hold only one policy's values.
            self._estimates = score_policies(source, actors, request)
            self._estimates |= score_policies(source, logger, request.changed(log, agent=None))
        self._runs, self._subject = {**runs, subject.baseline: [subject.baseline]}, subject
        self._names = source.log.outcomes if isinstance(source.log, HeldSteps) else []
        self.background = Background.of(source, actors)

    def outcomes(self) -> list[Standings]:
        scores = {name: self._score(name, each) for name, each in self._estimates.items()}
        subject = self._subject._replace(outcome=next(iter(self._names), None))
        return [Standings.of(subject, by_method(scores, self._runs))]

    def _score(self, name: str, estimate: LogEstimate) -> Score:
        """A policy that the log cannot answer for is told apart from none."""
        problems = estimate.problems
        if name == self._subject.baseline:
            # Where no row says what the logger did, a like row's action is a fair draw of that.
            problems = [each for each in problems if each.code != "unknown-actions"]
        statistic = estimate.statistic if estimate.interval else None
        found = estimate.start_value, estimate.interval, estimate.steps
        result = PolicyValue(*found, estimate=estimate, statistic=statistic)
        return Score(result, problems, is_conclusive=not problems)
