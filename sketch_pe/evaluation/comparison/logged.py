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
    """A log in which one of its outcomes is the reward."""

    def __init__(self, log: object, request: Request, outcome: int) -> None:
        super().__init__(log, steps=request.steps, seed=request.seed)
        self._outcome = outcome

    def read(self, *, actions: bool = True, unlinked: bool = False) -> Iterator[Experience]:
        for steps in super().read(actions=actions, unlinked=unlinked):
            if self._outcome and steps.outcomes is not None:
                steps = replace(steps, reward=steps.outcomes[:, self._outcome - 1])
            yield steps


def score_on_log(
    log: object, actors: Mapping[str, Actor], baseline: str, request: Request, outcome: int = 0
) -> dict[str, Score]:
    """The policies' scores, and under the name `baseline` the logger's."""
    source = OutcomeSource(log, request, outcome)
    assert source.log is not None
    # The user's own learner can hold only one policy's values, on one outcome.
    shared = request if isinstance(request.agent, str) else request.changed(log, agent=None)
    estimates = score_policies(source, {**actors, baseline: as_logged(source.log)}, shared)
    if shared is not request and not outcome:
        estimates |= score_policies(source, actors, request)
    return {name: _score(each, name == baseline) for name, each in estimates.items()}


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
    """The standings on each of a log's outcomes, and what a report says of the log."""

    def __init__(
        self,
        log: object,
        actors: Mapping[str, Actor],
        runs: Mapping[str, Sequence[str]],
        subject: Subject,
        request: Request,
    ) -> None:
        source, baseline = OutcomeSource(log, request, 0), subject.baseline
        assert baseline is not None
        runs, self.outcomes = {**runs, baseline: [baseline]}, list[Standings]()
        names = source.log.outcomes if isinstance(source.log, HeldSteps) else [None]
        for at, name in enumerate(names):
            title = subject.title + f", for {name}" * (len(names) > 1)
            own = subject._replace(title=title, outcome=name, decides=not at)
            scores = score_on_log(log, actors, baseline, request, at)
            self.outcomes.append(Standings.of(own, by_method(scores, runs)))
        self.background = Background.of(source, actors)
