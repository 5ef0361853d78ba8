"""Comparing on a log, where every policy is scored on the same steps, and so is the logger."""

from collections.abc import Mapping

from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.ope.run import score_policies
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.lookup import as_logged
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source


def score_on_log(
    log: object, actors: Mapping[str, Actor], baseline: str, request: Request
) -> dict[str, Score]:
    """A policy that the log cannot answer for is told apart from none."""
    source = Source(log, steps=request.steps, seed=request.seed)
    assert source.log is not None
    logger = {baseline: as_logged(source.log)}
    if isinstance(request.agent, str):
        estimates = score_policies(source, {**actors, **logger}, request)
    else:
        # The user's own learner can hold only one policy's values.
        estimates = score_policies(source, actors, request)
        estimates |= score_policies(source, logger, request.changed(log, agent=None))
    return {name: _score(each, name == baseline) for name, each in estimates.items()}


def _score(estimate: LogEstimate, is_logger: bool) -> Score:
    # Where no row says what the logger did, a like row's action is a fair draw of what it does.
    problems = [
        each for each in estimate.problems if not (is_logger and each.code == "unknown-actions")
    ]
    statistic = estimate.statistic if estimate.interval else None
    found = estimate.start_value, estimate.interval, estimate.steps
    return Score(
        PolicyValue(*found, estimate=estimate, statistic=statistic), problems, not problems
    )
