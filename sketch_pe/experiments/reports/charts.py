"""Which plots a study gets, and what goes on their axes."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from sketch_pe.experiments.reports.compact import spelled
from sketch_pe.experiments.reports.drawing import Chart, Line, draw_charts
from sketch_pe.experiments.studies.study import SCORES, Panel, Study
from sketch_pe.experiments.work.scores import Performance

# More curves than this cannot be told apart, so the panel shows each learner's mean alone.
MAX_CURVES = 10
# A sensitivity plot varies the first of these that a learner's grid does.
SYMBOLS = {"alpha": "α", "eta": "η", "xi": "ξ", "lambda_": "λ"}
SCALES = ("alpha", "eta", "xi")


def draw_study(study: Study, outcomes: list[Performance], folder: Path, formats: list[str]) -> None:
    panels = _grouped(outcomes, lambda outcome: outcome.selection.panel.title)
    trends = _grouped(outcomes, lambda o: t.title if (t := o.selection.panel.trend) else None)
    reported = f"{study.title}: {study.runs} runs, ± one standard error"
    tried = f"{study.title}: the best setting at each value, {study.n_runs(study.first_stage)} runs"
    plots = {
        "curves": (reported, [_curves(panel) for panel in panels]),
        "sensitivity": (
            tried,
            [c for p in panels if len(p) <= MAX_CURVES for c in _sensitivity(p)],
        ),
        "trend": (reported, [_trend(group) for group in trends]),
        "clock": (reported, [_clock(panel) for panel in panels]),
    }
    for name, (title, charts) in plots.items():
        if drawn := [chart for chart in charts if chart.lines]:
            draw_charts(title, drawn, [folder / f"{name}.{each}" for each in formats])


def _score(panel: Panel) -> str:
    return SCORES[panel.setup.truth.score]


def _grouped(
    outcomes: list[Performance], key: Callable[[Performance], str | None]
) -> list[list[Performance]]:
    return [list(group) for name, group in itertools.groupby(outcomes, key) if name]


def _curve(outcome: Performance, scale: float = 1.0, note: str = "") -> Line:
    selection, curve = outcome.selection, outcome.curve
    x = np.array(selection.panel.setup.scored_steps) * scale
    lost = f"{curve.diverged[0]} of {curve.runs} runs diverged" if curve.diverged[0] else ""
    notes = ", ".join(filter(None, [note, lost]))
    return Line(selection.label, str(selection.grid.agent), x, curve.mean, curve.stderr, notes)


def _curves(outcomes: list[Performance]) -> Chart:
    panel = outcomes[0].selection.panel
    lines = [_curve(outcome) for outcome in outcomes]
    if len(lines) <= MAX_CURVES:
        return Chart(panel.title, "Steps", _score(panel), lines, group=panel.setup.truth)
    means = [
        line._replace(y=outcome.error.mean, stderr=outcome.error.stderr)
        for line, outcome in zip(lines, outcomes, strict=True)
    ]
    return Chart(panel.title, f"Mean {_score(panel)}", "", means, "dots", panel.setup.truth)


def _is_wide(values: list[float]) -> bool:
    sizes = [each for each in values if each]
    return min(sizes) > 0 and max(sizes) >= 10 * min(sizes)


def _sensitivity(outcomes: list[Performance]) -> Iterator[Chart]:
    """Options that span decades share a log axis. Any other option has a chart to itself."""
    charts: dict[tuple[str, tuple[str, ...]], list[Line]] = {}
    for selection in (outcome.selection for outcome in outcomes):
        options, errors = selection.grid.options, selection.errors
        swept = [name for name in [*SYMBOLS, *options] if len(options.get(name, ())) > 1]
        if not swept:
            continue
        option = swept[0]
        values, best = options[option], np.array(selection.sensitivity(option))
        is_numeric = all(type(each) in (int, float) for each in values)
        x = np.array(values if is_numeric else range(len(values)), np.float64)
        x, best = np.sort(x), best[np.argsort(x)]
        y = np.where(errors.diverged[best] > 0, np.nan, errors.mean[best])
        name = SYMBOLS.get(option, option) + "·‖x‖₁" * (option in selection.grid.divide_by_l1_norm)
        line = Line(selection.label, str(selection.grid.agent), x, y, errors.stderr[best], "", name)
        is_log = option in SCALES or (option != "lambda_" and is_numeric and _is_wide(values))
        names = () if is_numeric else tuple(map(spelled, values))
        charts.setdefault(("" if is_log and is_numeric else option, names), []).append(line)
    panel = outcomes[0].selection.panel
    for (option, names), lines in charts.items():
        label = ", ".join(dict.fromkeys(line.option for line in lines))
        axes = label, f"Mean {_score(panel)}"
        yield Chart(panel.title, *axes, lines, "grid", panel.setup.truth, not option, names)


def _trend(outcomes: list[Performance]) -> Chart:
    points: dict[tuple[str, str], list[tuple[float, float, float]]] = {}
    for outcome in outcomes:
        selection, error = outcome.selection, outcome.error
        trend = selection.panel.trend
        assert trend is not None
        point = (trend.value, error.mean[0], error.stderr[0])
        points.setdefault((selection.label, str(selection.grid.agent)), []).append(point)
    lines = [Line(*names, *np.array(sorted(each)).T) for names, each in points.items()]
    assert trend is not None
    panel, option = selection.panel, trend.option.replace("_", " ")
    chart = Chart(trend.title, option, f"Mean {_score(panel)}", lines, "trend", panel.setup.truth)
    return chart._replace(log_x=_is_wide(lines[0].x.tolist()))


def _clock(outcomes: list[Performance]) -> Chart:
    """Samples arrive at a fixed rate, and a learner that is slower takes them as it can."""
    panel, lines = outcomes[0].selection.panel, []
    for outcome in outcomes:
        if panel.samples_per_second and outcome.seconds_per_sample:
            interval = max(outcome.seconds_per_sample, 1 / panel.samples_per_second)
            total = outcome.seconds_per_sample * panel.setup.steps
            lines.append(_curve(outcome, interval, f"{total:.3g} s of CPU a run"))
    label = f"Seconds, at up to {panel.samples_per_second or 0:g} samples a second"
    return Chart(panel.title, label, _score(panel), lines, group=panel.setup.truth)
