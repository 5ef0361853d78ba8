"""Which plots a study gets, and what goes on their axes."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sketch_pe.experiments.reports.compact import spelled
from sketch_pe.experiments.reports.drawing import Chart, Line, draw_charts
from sketch_pe.experiments.studies.study import Study
from sketch_pe.experiments.work.scores import Outcome

# More curves than this cannot be told apart, so the panel shows each learner's mean alone.
MAX_CURVES = 10
# A sensitivity plot varies the first of these that a learner's grid does.
SYMBOLS = {"alpha": "α", "eta": "η", "xi": "ξ", "lambda_": "λ"}


def draw_study(study: Study, outcomes: list[Outcome], folder: Path) -> None:
    panels = _grouped(outcomes, lambda outcome: outcome.selection.panel.title)
    trends = _grouped(outcomes, lambda o: t.title if (t := o.selection.panel.trend) else None)
    reported = f"{study.title}: {study.runs} runs, ± one standard error"
    tried = f"{study.title}: the best setting at each value, {study.n_runs(study.first_stage)} runs"
    plots = {
        "curves": (reported, [_curves(panel) for panel in panels]),
        "sensitivity": (tried, [_sensitivity(p) for p in panels if len(p) <= MAX_CURVES]),
        "trend": (reported, [_trend(group) for group in trends]),
        "clock": (reported, [_clock(panel) for panel in panels]),
    }
    for name, (title, charts) in plots.items():
        path = folder / f"{name}.png"
        if drawn := [chart for chart in charts if chart.lines]:
            draw_charts(title, drawn, path)
        else:
            path.unlink(missing_ok=True)


def _grouped(outcomes: list[Outcome], key: Callable[[Outcome], str | None]) -> list[list[Outcome]]:
    return [list(group) for name, group in itertools.groupby(outcomes, key) if name]


def _curve(outcome: Outcome, scale: float = 1.0, note: str = "") -> Line:
    selection, curve = outcome.selection, outcome.curve
    x = np.array(selection.panel.problem.scored_steps) * scale
    lost = f"{curve.diverged[0]} of {curve.runs} runs diverged" if curve.diverged[0] else ""
    notes = ", ".join(filter(None, [note, lost]))
    return Line(selection.label, selection.grid.agent, x, curve.mean, curve.stderr, note=notes)


def _curves(outcomes: list[Outcome]) -> Chart:
    title = outcomes[0].selection.panel.title
    lines = [_curve(outcome) for outcome in outcomes]
    if len(lines) <= MAX_CURVES:
        return Chart(title, "Steps", "RMSE", lines)
    means = [
        line._replace(y=outcome.error.mean, stderr=outcome.error.stderr)
        for line, outcome in zip(lines, outcomes, strict=True)
    ]
    return Chart(title, "Mean RMSE", "", means, kind="dots")


def _sensitivity(outcomes: list[Outcome]) -> Chart:
    lines = []
    for selection in (outcome.selection for outcome in outcomes):
        options, errors = selection.grid.options, selection.errors
        swept = [name for name in [*SYMBOLS, *options] if len(options.get(name, ())) > 1]
        if not swept:
            continue
        values, best = options[swept[0]], selection.sensitivity(swept[0])
        name = SYMBOLS.get(swept[0], swept[0])
        name += "‖x‖₁" if swept[0] in selection.grid.divide_by_l1_norm else ""
        y = np.where(errors.diverged[best] > 0, np.nan, errors.mean[best])
        x = np.arange(len(values), dtype=np.float64)
        line = Line(selection.label, selection.grid.agent, x, y, errors.stderr[best])
        lines.append(line._replace(option=name, values=tuple(map(spelled, values))))
    title = outcomes[0].selection.panel.title
    lost = any(np.isnan(line.y).any() for line in lines)
    return Chart(title, "×: diverged" if lost else "", "Mean RMSE", lines, kind="grid")


def _trend(outcomes: list[Outcome]) -> Chart:
    points: dict[tuple[str, str], list[tuple[float, float, float]]] = {}
    for outcome in outcomes:
        selection, error = outcome.selection, outcome.error
        trend = selection.panel.trend
        assert trend is not None
        point = (trend.value, error.mean[0], error.stderr[0])
        points.setdefault((selection.label, selection.grid.agent), []).append(point)
    lines = [Line(*names, *np.array(sorted(each)).T) for names, each in points.items()]
    assert trend is not None
    return Chart(trend.title, trend.option.replace("_", " "), "Mean RMSE", lines, kind="trend")


def _clock(outcomes: list[Outcome]) -> Chart:
    """Samples arrive at a fixed rate, and a learner that is slower takes them as it can."""
    panel, lines = outcomes[0].selection.panel, []
    for outcome in outcomes:
        if panel.samples_per_second and outcome.seconds_per_sample:
            pace = max(outcome.seconds_per_sample, 1 / panel.samples_per_second)
            total = outcome.seconds_per_sample * panel.problem.steps
            lines.append(_curve(outcome, pace, f"{total:.3g} s of CPU a run"))
    label = f"Seconds, at up to {panel.samples_per_second or 0:g} samples a second"
    return Chart(panel.title, label, "RMSE", lines)
