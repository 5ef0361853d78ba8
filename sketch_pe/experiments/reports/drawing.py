"""Charts of error with standard-error bands: learning curves, sensitivity and trends."""

import textwrap
import warnings
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from sketch_pe.core.arrays import Vector
from sketch_pe.core.plotting import COLOURS, label_rows, new_figure, plain, save_figure

LOG = " (log scale)"
# Each learner's colour and marker are the same in every plot.
MARKERS = {
    **{"td": "o", "tdc": "h", "true-online-td": "d", "emphatic-td": "p", "gtd2": "X", "tdrc": "P"},
    **{"lstd": "s", "lstd-p": "v", "lstd-l": "^", "lstd-krylov": "8", "tlstd": "H", "brm": "1"},
    **{"atd-p": "<", "atd-l": ">", "atd-svd": "D", "auto": "*"},
}
# A user's own learner gets one of each by its name, and a hollow marker.
OWN_COLOURS = ["#E41A1C", "#6A3D9A", "#8C510A", "#E7298A", "#1F5FFF", "#4D7F00", "#607D8B"]
OWN_MARKERS = "osD^vp"
# Variants of one learner differ only in these.
DASHES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]

Styles = dict[tuple[str, str], dict[str, Any]]


class Line(NamedTuple):
    label: str
    agent: str
    x: Vector
    y: Vector
    stderr: Vector
    note: str = ""
    option: str = ""  # what a sensitivity curve varies


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    kind: Literal["curves", "grid", "trend", "dots"] = "curves"
    group: object = None  # charts whose errors can be compared share their axis
    log_x: bool = False
    names: tuple[str, ...] = ()  # of x = 0, 1, ..., where an option's values are not numbers


def draw_charts(title: str, charts: list[Chart], paths: list[Path]) -> None:
    rows = max(len(chart.lines) if chart.kind == "dots" else 0 for chart in charts)
    columns = 2 if len(charts) == 4 else 3 if len(charts) < 10 else 4
    width = 6.5 if rows or len(charts) == 1 else 4.6
    height = max(4.2 if len(charts) <= columns else 3.7, 0.22 * rows + 1)
    figure, panels = new_figure(len(charts), columns=columns, size=(width, height))
    styles = _styles(charts)
    legend: dict[str, Line2D] = {}
    for axes, chart in zip(panels, charts, strict=True):
        peers = [each for each in charts if (each.group, each.kind) == (chart.group, chart.kind)]
        legend |= _draw(axes, chart, peers, styles)
    inches = figure.get_figwidth()
    figure.suptitle(_wrapped(title, int(11 * inches)), fontsize=11)
    if legend:
        across = max(1, int(inches / (0.75 + 0.06 * max(map(len, legend)))))
        figure.legend(
            legend.values(), legend, loc="outside lower center", ncols=across, frameon=False,
            fontsize=9, handlelength=2.8,
        )  # fmt: skip
    # A title in a script that the font lacks is drawn as boxes, which is warning enough.
    # Publishers refuse the Type 3 fonts that a PDF would otherwise hold.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph")
        for path in paths:
            save_figure(figure, path)


def draw_panel(axes: Axes, chart: Chart) -> None:
    """One chart with a legend of its own, in a figure that has other things too."""
    _draw(axes, chart, [chart], _styles([chart]))
    axes.legend(frameon=False, fontsize=9)


def _wrapped(text: str, width: int) -> str:
    return plain(textwrap.fill(text, width))


def style_of(agent: str) -> dict[str, Any]:
    if agent in COLOURS:
        return {"color": COLOURS[agent], "marker": MARKERS.get(agent, "o")}
    marker, colour = divmod(zlib.crc32(agent.rpartition(":")[2].encode()), len(OWN_COLOURS))
    style = {"color": OWN_COLOURS[colour], "marker": OWN_MARKERS[marker % len(OWN_MARKERS)]}
    return style | {"markerfacecolor": "white"}


def _styles(charts: list[Chart]) -> Styles:
    """By agent and label. Lines of one colour get dashes, in the order that they come."""
    styles: Styles = {}
    for label, agent, *_ in (line for chart in charts for line in chart.lines):
        style = style_of(agent)
        variant = sum(each["color"] == style["color"] for each in styles.values())
        styles.setdefault((agent, label), style | {"linestyle": DASHES[variant % len(DASHES)]})
    return styles


def _draw(axes: Axes, chart: Chart, peers: list[Chart], styles: Styles) -> dict[str, Line2D]:
    """Returns the entries that the figure's legend needs."""
    axes.set_title(_wrapped(chart.title, 50), fontsize=10)
    axes.set(xlabel=plain(chart.x_label), ylabel=plain(chart.y_label))
    if chart.kind == "dots":
        _draw_dots(axes, chart, peers)
        return {}
    legend, notes = {}, {}
    _scale_y(axes, peers)
    edge, top = axes.get_xaxis_transform(), axes.get_ylim()[1]
    for index, line in enumerate(chart.lines):
        style = styles[line.agent, line.label]
        every = max(1, len(line.x) // 5) if chart.kind == "curves" else 1
        marks: dict[str, Any] = {"markersize": 4, "markevery": (index % every, every)}
        (drawn,) = axes.plot(line.x, line.y, label=plain(line.label), **(style | marks))
        # The band of a point that is off the top would flood the panel.
        spread = np.where(line.y > top, np.nan, line.stderr)
        low, high = line.y - spread, line.y + spread
        axes.fill_between(line.x, low, high, color=style["color"], alpha=0.18, linewidth=0)
        if chart.kind == "grid":
            lost = line.x[np.isnan(line.y)]
            heights = np.full(len(lost), 0.98 - 0.025 * index)
            axes.plot(lost, heights, "x", color=style["color"], markersize=5, transform=edge)
        legend[plain(f"{line.label} ({line.option})" if line.option else line.label)] = drawn
        hidden = "off the top" if len(line.y) and all(line.y > top) else ""
        if note := ", ".join(filter(None, [line.note, hidden])):
            notes[plain(f"{line.label}: {note}")] = drawn
    _scale_x(axes, chart)
    if notes:  # below the panel, where they hide no curve
        axes.legend(
            notes.values(), notes, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=5.2,
            ncols=2 if max(map(len, notes)) <= 32 else 1, fontsize=8, frameon=False,
        )  # fmt: skip
    return legend if len(notes) < len(legend) else {}


def _scale_x(axes: Axes, chart: Chart) -> None:
    x = np.concatenate([line.x for line in chart.lines])
    if chart.log_x:
        # A grid that includes 0 gets a place for it, a decade below its least other value.
        if x.min() > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(x[x > 0].min())))
        axes.set_xlabel(axes.get_xlabel() + LOG)
    if chart.kind == "trend":
        axes.set_xticks(np.unique(x), [f"{each:g}" for each in np.unique(x)])
        axes.set_xticks([], minor=True)
    if chart.names:
        axes.set_xticks(range(len(chart.names)), map(plain, chart.names), fontsize=8)
    if chart.kind == "grid" and any(np.isnan(line.y).any() for line in chart.lines):
        axes.set_xlabel(f"{axes.get_xlabel()}; ×: diverged")


def _error_range(chart: Chart) -> tuple[float, float] | None:
    """Spikes and near-divergence are left off the top, so that the rest shows."""
    errors = [each for line in chart.lines if len(each := line.y[line.y > 0])]
    if not errors:
        return None
    every = np.concatenate(errors)
    # A learner that nears 0 says nothing of how large the errors are to begin with.
    typical = max(20 * np.median([each.min() for each in errors]), min(e[0] for e in errors))
    return every.min(), min(every.max(), typical)


def _scale_y(axes: Axes, peers: list[Chart]) -> None:
    ranges = list(filter(None, map(_error_range, peers)))
    if not ranges:
        return
    low, top = np.min(ranges), np.max(ranges)
    axes.set_yscale("log")
    axes.set_ylim(low / 1.15, top * 1.15)
    axes.set_ylabel(axes.get_ylabel() + LOG)
    if top < 1000 * low:
        ticks = MaxNLocator(7, steps=[1, 2, 5, 10]) if top < 4 * low else LogLocator(subs=(1, 2, 5))
        axes.yaxis.set_major_locator(ticks)
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_dots(axes: Axes, chart: Chart, peers: list[Chart]) -> None:
    for row, line in enumerate(chart.lines):
        axes.errorbar(line.y, [row], xerr=line.stderr, ms=4, **style_of(line.agent))
    label_rows(axes, [f"{e.label} ({e.note})" if e.note else e.label for e in chart.lines])
    axes.tick_params("y", labelsize=8)
    errors = [line.y[0] for each in peers for line in each.lines if line.y[0] > 0]
    if errors and max(errors) > 10 * min(errors):
        axes.set(xscale="log", xlim=(min(errors) / 1.5, max(errors) * 1.5))
        axes.set_xlabel(axes.get_xlabel() + LOG)
    else:
        axes.set_xlim(0, 1.15 * max(errors, default=1))
