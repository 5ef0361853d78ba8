"""Comparing on a log, where every policy is scored on the same steps."""

from collections.abc import Mapping
from typing import Any

from scipy.special import ndtri

from sketch_pe.core.report import Interval
from sketch_pe.evaluation.comparison.ranking import Ranking, rank
from sketch_pe.evaluation.comparison.results import PolicyValue
from sketch_pe.evaluation.episodic.means import RISK
from sketch_pe.evaluation.ope.run import score_policies


def compare_on_log(
    log: Any, policies: Mapping[str, Any], **options: Any
) -> tuple[dict[str, PolicyValue], Ranking, float]:
    """The results, their order, and the discount that was used."""
    scored = score_policies(log, policies, **options)

    def gap(b: str, a: str, risk: float) -> Interval:
        value, low, high = scored[b]._difference(scored[a])
        wider = float(ndtri(risk / 2) / ndtri(RISK / 2))
        return value - wider * (value - low), value + wider * (high - value)

    results = {
        name: PolicyValue(
            each.start_value, each.interval, each.steps, estimate=each, problem=each.problem
        )
        for name, each in scored.items()
    }
    values: Any = {name: each.start_value for name, each in scored.items() if each.interval}
    doubtful = [name for name, each in scored.items() if each.problem]
    return results, rank(values, gap, doubtful=doubtful), next(iter(scored.values())).gamma
