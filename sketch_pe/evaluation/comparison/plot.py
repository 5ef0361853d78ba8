"""The picture of a comparison: the values, how far each is behind the best, and what they cost."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sketch_pe.core.plotting import OTHER, colour, draw_interval, label_rows
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.table import METHODS, Method, Mode, Row

WARM, COOL = colour("atd-l"), colour("atd-p")


def draw_comparison(
    panels: list[Axes],
    mode: Mode,
    rows: list[Row],
    seconds: Sequence[Sequence[float | None]],
    ranking: Ranking,
) -> None:
    values, *others = panels
    label_rows(values, [row["policy"] + " (!)" * bool(row["problem"]) for row in rows])
    values.set_xlabel(f"{'Return' if mode == 'episodic' else 'Value'}, with 95% interval")
    for at, row in enumerate(rows):
        for method, offset, ink in _inks(mode, row):
            draw_interval(values, at + offset, row[method.key], method.interval(row), ink)
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    for panel in others:
        label_rows(panel, [""] * len(rows))
    if others and mode != "discounted":
        _draw_differences(others[0], rows, ranking)
    if others and mode != "log":
        _draw_costs(others[-1], mode, rows, seconds)
    _add_legend(values, mode, rows, whole=bool(others))


def _inks(mode: Mode, row: Row) -> list[tuple[Method, float, str]]:
    """Each method's offset from the row, and its colour."""
    if mode == "discounted":
        return list(zip(METHODS[mode], [-0.17, 0.17], [WARM, COOL], strict=True))
    return [(METHODS[mode][0], 0.0, COOL if row["may_be_best"] else OTHER)]


def _draw_differences(panel: Axes, rows: list[Row], ranking: Ranking) -> None:
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_xlabel("Less the best, with paired 95% interval")
    for at, row in enumerate(rows):
        if row["rank"] is not None:
            value, low, high = ranking.difference(row["policy"], ranking.names[0])
            draw_interval(panel, at, value, (low, high), COOL if row["may_be_best"] else OTHER)


def _draw_costs(
    panel: Axes, mode: Mode, rows: list[Row], seconds: Sequence[Sequence[float | None]]
) -> None:
    for at, row in enumerate(rows):
        for (method, offset, ink), taken in zip(_inks(mode, row), seconds[at], strict=False):
            if steps := method.steps(row):
                bar = panel.barh(at + offset, steps, height=0.3 if offset else 0.5, color=ink)
                label = f"{steps:,}" + ("" if taken is None else f" in {taken:,.2f} s")
                panel.bar_label(bar, [label], padding=3, fontsize=8)
        # Steps alone would flatter whichever method was left the less precise.
        if matching := row["matching_steps"]:
            panel.plot(matching, at + 0.38, "^", color="black", markersize=5, clip_on=False)
    panel.set(xlabel="Env steps used", xmargin=0.45)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend(values: Axes, mode: Mode, rows: list[Row], whole: bool) -> None:
    two = mode == "discounted"
    labels = [method.label for method in METHODS[mode]] if two else ["May be the best", "Beaten"]
    keys = [
        Line2D([], [], marker="o", linestyle="", color=ink, label=label)
        for label, ink in zip(labels, [WARM, COOL] if two else [COOL, OTHER], strict=True)
    ]
    if whole and any(row["matching_steps"] for row in rows):
        label = "Monte Carlo's steps for the sketched precision"
        keys.append(Line2D([], [], marker="^", linestyle="", color="black", label=label))
    if any(row["problem"] for row in rows):
        keys.append(Line2D([], [], linestyle="", label="(!) has a problem"))
    if whole:
        values.figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    else:
        values.legend(handles=keys, frameon=False)
