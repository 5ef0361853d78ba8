"""Several training runs of one method, where the run is the unit (Agarwal et al., 2021)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from statistics import fmean

import numpy as np
from scipy.special import ndtri

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.state import State
from sketch_pe.core.statistics import RISK, Statistic, padded_sum
from sketch_pe.evaluation.comparison.scores import (
    Bounded,
    PolicyValue,
    Score,
    info_means,
    metric,
)

# With fewer runs than this, robust statistics say nothing that the mean does not.
ROBUST_RUNS = 5
TOTALS = ("steps", "monte_carlo_steps", "episodes", "seconds", "monte_carlo_seconds")


def by_method(scores: Mapping[str, Score], runs: Mapping[str, Sequence[str]]) -> dict[str, Score]:
    """One score for each name in `runs`, from the scores that it lists."""
    return {
        name: _pooled([scores[key] for key in keys]) if len(keys) > 1 else scores[keys[0]]
        for name, keys in runs.items()
    }


def _pooled(scores: list[Score]) -> Score:
    """What any run lacks, the method lacks: leaving a failed run out would flatter it."""
    runs = tuple(each.public() for each in scores)
    columns = {name: [getattr(run, name) for run in runs] for name in TOTALS}
    found: State = {name: sum(each) for name, each in columns.items() if None not in each}
    found["value"], found["interval"] = _mean_of([(run.value, run.interval) for run in runs])
    rolled = _mean_of([(run.monte_carlo, run.monte_carlo_interval) for run in runs])
    found["monte_carlo"], found["monte_carlo_interval"] = rolled
    result, parts = PolicyValue(runs=runs, **found | _episodes(runs)), None
    if len(known := [run.statistic for run in runs if run.statistic]) == len(runs):
        parts = shared, spread = _parts(known)
        mean = shared.plus(spread)
        result = replace(result, statistic=mean, iqm=_interquartile_mean(known, shared))
        # Where there are rollouts, the ranking goes by those.
        ranked = "monte_carlo_interval" if runs[0].truth else "interval"
        result = replace(result, **State({ranked: mean.interval()}))
    problems = [problem for each in scores for problem in each.problems]
    return Score(result, problems, all(each.is_conclusive for each in scores), parts=parts)


def _parts(runs: Sequence[Statistic]) -> tuple[Statistic, Statistic]:
    """The runs' mean with the error that they all share, and Student's error of that mean.

    The runs meet the same seeds, or the same log, so their spread cannot show the luck of those.
    Its variance is the mean covariance of two runs' errors.
    """
    n, values = len(runs), np.array([run.value for run in runs])
    total = reduce(padded_sum, (run.influence for run in runs))
    covariance = (total @ total - sum(run.variance for run in runs)) / (n * (n - 1))
    shared = Statistic(
        float(values.mean()),
        total * math.sqrt(covariance / (total @ total)) if covariance > 0 else 0 * total,
        min((run.dof for run in runs if run.dof is not None), default=None),
        reduce(padded_sum, (run.bias for run in runs)) / n,
        fmean(run.unseen for run in runs),
        hidden=fmean(run.hidden for run in runs),
        has_units=all(run.has_units for run in runs),
    )
    return shared, Statistic.of_stderr(values.std(ddof=1) / math.sqrt(n), n - 1)


def _mean_of(
    runs: Sequence[tuple[float | None, Interval | None]],
) -> tuple[float | None, Interval | None]:
    """For values of which only the intervals are known. Their errors are taken to be shared."""
    values = [value for value, _ in runs if value is not None]
    widths = [interval[1] - interval[0] for _, interval in runs if interval]
    if len(widths) < len(runs):
        return fmean(values) if len(values) == len(runs) else None, None
    errors = np.array(widths) / (2 * ndtri(1 - RISK / 2))
    shared, spread = _parts([Statistic(v, hidden=e) for v, e in zip(values, errors, strict=True)])
    return shared.value, shared.plus(spread).interval()


def _episodes(runs: Sequence[PolicyValue]) -> State:
    returns = [run.returns for run in runs if run.returns is not None]
    if len(returns) < len(runs):
        return {}
    infos = {
        key: np.concatenate(
            [run.infos.get(key, np.full(run.episodes or 0, np.nan)) for run in runs]
        )
        for key in dict.fromkeys(key for run in runs for key in run.infos)
    }
    means = [info_means(run.infos) for run in runs]
    shared, spread = _parts([Statistic.of_samples(each) for each in returns])
    return {
        "returns": np.concatenate(returns),
        "lengths": np.concatenate([run.lengths for run in runs if run.lengths is not None]),
        "infos": infos,
        "metrics": {
            key: metric(Statistic.plus(*_parts([each[key] for each in means])), numbers)
            for key, numbers in infos.items()
            if all(key in each for each in means)
        },
        "monte_carlo_interval": shared.plus(spread).interval(),
    }


def _interquartile_mean(runs: Sequence[Statistic], shared: Statistic) -> Bounded | None:
    """With Tukey and McLaughlin's interval, since a bootstrap of so few runs is too narrow."""
    if len(runs) < ROBUST_RUNS:
        return None
    from scipy.stats import mstats, trim_mean

    values, kept = np.array([run.value for run in runs]), len(runs) - 2 * (len(runs) // 4)
    spread = Statistic.of_stderr(float(mstats.trimmed_stde(values, (0.25, 0.25))), kept - 1)
    mean = shared.at(float(trim_mean(values, 0.25))).plus(spread)
    return mean.value, *mean.interval()


def probability_above(first: Vector, second: Vector) -> float:
    """That one of `first` exceeds one of `second`, where a tie counts half."""
    return float(np.mean(np.sign(first[:, None] - second)) + 1) / 2
