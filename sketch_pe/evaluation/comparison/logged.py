"""Comparing on a log, where every policy is scored on the same steps."""

from collections.abc import Mapping

from sketch_pe.evaluation.comparison.scores import PolicyValue, Score
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.ope.run import score_policies
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source


def score_on_log(log: object, actors: Mapping[str, Actor], request: Request) -> dict[str, Score]:
    """A policy that the log cannot answer for is told apart from none."""
    source = Source(log, steps=request.steps, seed=request.seed)
    return {
        name: Score(_result(each), each.problems, is_conclusive=not each.problems)
        for name, each in score_policies(source, actors, request).items()
    }


def _result(estimate: LogEstimate) -> PolicyValue:
    statistic = estimate.statistic if estimate.interval else None
    found = estimate.start_value, estimate.interval, estimate.steps
    return PolicyValue(*found, estimate=estimate, statistic=statistic)
