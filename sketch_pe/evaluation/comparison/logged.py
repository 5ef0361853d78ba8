"""Comparing on a log, where every policy is scored on the same steps, and so is the logger."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sketch_pe.core.experience import Experience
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


class OutcomeSource(Source):
    """A log in which one of the further outcomes is the reward."""

    column: int

    def read(self, *, actions: bool = True, unlinked: bool = False) -> Iterator[Experience]:
        for steps in super().read(actions=actions, unlinked=unlinked):
            assert steps.outcomes is not None
            yield replace(steps, reward=steps.outcomes[:, self.column], outcomes=None)


class LogScores:
    """The standings on each of a log's outcomes, and what a report says of the log."""

    def __init__(
        self,
        log: object,
        actors: Mapping[str, Actor],
        runs: Mapping[str, Sequence[str]],
        subject: Subject,
        request: Request,
    ) -> None:
        source = Source(log, steps=request.steps, seed=request.seed)
        assert source.log is not None and subject.baseline is not None  # noqa: PT018
        self._runs, self._subject = {**runs, subject.baseline: [subject.baseline]}, subject
        self._names = source.log.outcomes if isinstance(source.log, HeldSteps) else []
        everyone = {**actors, subject.baseline: as_logged(source.log)}
        # The user's own learner can hold only one policy's values.
        shared = request if isinstance(request.agent, str) else request.changed(log, agent=None)
        fits = [score_policies(source, everyone, shared)]
        if shared is not request:
            fits[0] |= score_policies(source, actors, request)
        for column in range(len(self._names) - 1):
            other = OutcomeSource(log, steps=request.steps, seed=request.seed)
            other.column = column
            fits.append(score_policies(other, everyone, shared))
        self.outcomes = [
            self._standings(at, {name: self._score(name, each) for name, each in fit.items()})
            for at, fit in enumerate(fits)
        ]
        self.background = Background.of(source, actors)

    def _standings(self, outcome: int, scores: Mapping[str, Score]) -> Standings:
        name = self._names[outcome] if self._names else None
        title = self._subject.title + f", for {name}" * (len(self._names) > 1)
        subject = self._subject._replace(title=title, outcome=name, decides=not outcome)
        return Standings.of(subject, by_method(scores, self._runs))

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
