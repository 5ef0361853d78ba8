"""A study's summary for people: a short table for each panel, for the terminal or as Markdown."""

import math
import re
from collections.abc import Iterable

from sketch_pe.core.report import Report
from sketch_pe.experiments.reports.tables import Row
from sketch_pe.experiments.studies.study import SCORES, Panel, Study
from sketch_pe.experiments.work.store import Record

# True values whose own error is above this share of an RMSE have raised it by over 15%.
NOISY_SHARE = 0.5


def panel_report(panel: Panel, summary: list[Row], truth: Record) -> Report:
    noise: float | None = truth["stderr"]
    score, mine = panel.setup.truth.score, [row for row in summary if row["panel"] == panel.title]
    parts = ["mean", "late", "final"] if panel.select_from else ["mean", "final"]
    columns = [f"{part.title()} {SCORES[score]}" for part in parts]
    rows = [
        [row["label"], _chosen(panel, row)]
        + [with_stderr(row[f"{part}_{score}"], row[f"{part}_{score}_stderr"]) for part in parts]
        + [f"{row['diverged_runs']}/{row['runs']}"]
        for row in mine
    ]
    notes = [f"True values: {truth['problem']}"] if "problem" in truth else []
    lost = [row for row in mine if row["diverged_settings"]]
    if counts := ["{label} {diverged_settings} of {settings}".format_map(row) for row in lost]:
        notes.append(f"Settings that diverged on some run: {', '.join(counts)}.")
    if panel.select_from:
        notes.append(
            f"Late: over the last {1 - panel.select_from:.0%}, by which settings are chosen."
        )
    if any("/l1" in row[1] for row in rows):
        l1_norm = spelled(mine[0]["l1_norm"])
        notes.append(f"/l1: divide by the features' mean l1 norm, {l1_norm}, before use.")
    if any(row["at_edge"] for row in mine):
        notes.append("(min), (max): at the edge of its grid, so a better value may lie beyond.")
    if noise and any(noise > NOISY_SHARE * row[f"final_{score}"] for row in mine):
        notes.append(
            f"The true values' own error, {spelled(noise)}, inflates these errors and hides "
            "their differences. Raise n_rollouts."
        )
    columns = ["Agent", "Chosen", *columns, "Diverged runs"]
    return Report(panel.title, columns, rows, notes, n_text=2)


def _chosen(panel: Panel, row: Row) -> str:
    grid = panel.grids[row["label"]]
    edges = {name: f"({end})" for name, end in grid.edges(row).items()}
    divided = dict.fromkeys(grid.divide_by_l1_norm, "/l1")
    return " ".join(
        f"{name}={spelled(row[name])}{divided.get(name, '')}{edges.get(name, '')}"
        for name, values in grid.options.items()
        if len(values) > 1
    )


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


def as_markdown(study: Study, panels: list[Report]) -> str:
    lines = [f"# {_escaped(study.title)}", "", "Means over runs, ± one standard error."]
    for title, columns, rows, notes, _ in panels:
        rule = "|---|---|" + "--:|" * (len(columns) - 2)
        lines += ["", f"## {_escaped(title)}", "", _line(columns), rule, *map(_line, rows)]
        lines += [line for note in notes for line in ("", _escaped(str(note)))]
    return "\n".join(lines) + "\n"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """An underscore that follows a letter cannot open emphasis, so lambda_ is left alone."""
    return re.sub(r"[\\`*\[\]<>|$&~#]|(?<![a-z])_", r"\\\g<0>", " ".join(text.split()))
