"""A study's summary for people: a short table for each panel, for the terminal or as Markdown."""

import math
import re
from collections.abc import Iterable

from sketch_pe.experiments.reports.tables import Row
from sketch_pe.experiments.studies.study import Panel, Study

COLUMNS = ["Agent", "Chosen", "Mean RMSE", "Final RMSE", "Diverged runs", "Diverged settings"]


def compact_rows(panel: Panel, summary: list[Row]) -> list[list[str]]:
    rows = []
    for row in (row for row in summary if row["panel"] == panel.title):
        swept = [name for name, v in panel.grids[row["label"]].options.items() if len(v) > 1]
        chosen = " ".join(f"{name}={spelled(row[name])}" for name in swept)
        errors = [
            with_stderr(row[key], row[f"{key}_stderr"]) for key in ("mean_rmse", "final_rmse")
        ]
        lost = [f"{row[f'diverged_{key}']}/{row[key]}" for key in ("runs", "settings")]
        rows.append([row["label"], chosen, *errors, *lost])
    return rows


def spelled(value: float | str) -> str:
    """An option's value, a number to three digits unless it is whole."""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def with_stderr(mean: float, stderr: float) -> str:
    """The mean to three digits, and its standard error to the same place."""
    if math.isnan(mean):
        return "-"
    places = max(0, 2 - math.floor(math.log10(mean))) if 1e-3 <= mean < 1e6 else None
    style = ".2e" if places is None else f",.{places}f"
    return " ± ".join(format(each, style) for each in (mean, stderr) if not math.isnan(each))


def as_markdown(study: Study, summary: list[Row]) -> str:
    lines = [f"# {_escaped(study.title)}", "", "Means over runs, ± one standard error."]
    for panel in study.panels:
        lines += ["", f"## {_escaped(panel.title)}", "", _line(COLUMNS), "|---|---|" + "--:|" * 4]
        lines += map(_line, compact_rows(panel, summary))
    return "\n".join(lines) + "\n"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """An underscore that follows a letter cannot open emphasis, so lambda_ is left alone."""
    return re.sub(r"[\\`*\[\]<>|$&~#]|(?<![a-z])_", r"\\\g<0>", " ".join(text.split()))
