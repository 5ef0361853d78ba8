"""Charts of error with standard-error bands: learning curves, sensitivity and trends."""

import textwrap
import warnings
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from PIL import Image

from sketch_pe.core.arrays import Vector
from sketch_pe.core.files import atomic_write
from sketch_pe.core.plotting import colour, new_figure, plain

# Variants of one learner share its colour, and differ in these.
DASHES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]
MARKERS = "osD^v<>ph*"
DPI = 150
MAX_TICKS = 5
Styles = dict[tuple[str, str], dict[str, Any]]  # by agent and label


class Line(NamedTuple):
    label: str
    agent: str
    x: Vector
    y: Vector
    stderr: Vector
    note: str = ""
    option: str = ""  # what a sensitivity curve varies
    values: tuple[str, ...] = ()  # and its value at each point


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    kind: Literal["curves", "grid", "trend", "dots"] = "curves"


def draw_charts(title: str, charts: list[Chart], path: Path) -> None:
    rows = max(len(chart.lines) if chart.kind == "dots" else 0 for chart in charts)
    columns = 2 if len(charts) == 4 else 3 if len(charts) < 10 else 4
    width = 6.5 if rows or len(charts) == 1 else 4.6
    height = max(4.2 if len(charts) <= columns else 3.7, 0.22 * rows + 1)
    figure, panels = new_figure(len(charts), columns=columns, size=(width, height))
    styles = _styles([line for chart in charts for line in chart.lines])
    legend: dict[str, Any] = {}
    for axes, chart in zip(panels, charts, strict=True):
        legend |= _draw(axes, chart, styles)
    inches = figure.get_figwidth()
    figure.suptitle(_wrapped(title, int(11 * inches)), fontsize=11)
    if legend:
        across = max(1, int(inches / (0.75 + 0.06 * max(map(len, legend)))))
        figure.legend(
            legend.values(), legend, loc="outside lower center", ncols=across, frameon=False,
            fontsize=9, handlelength=2.8,
        )  # fmt: skip
    # A title in a script that the font lacks is drawn as boxes, which is warning enough.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        _save_small(figure, path)


def draw_panel(axes: Axes, chart: Chart) -> None:
    """One chart with a legend of its own, in a figure that has other things too."""
    _draw(axes, chart, _styles(chart.lines))
    axes.legend(frameon=False)


def _save_small(figure: Figure, path: Path) -> None:
    """Line plots lose nothing to a palette of 256 colours, which makes the file far smaller."""
    figure.set_dpi(DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
    with atomic_write(path) as file:
        picture.quantize(method=Image.Quantize.MEDIANCUT).save(file, "png", dpi=(DPI, DPI))


def _wrapped(text: str, width: int) -> str:
    return plain(textwrap.fill(text, width))


def _styles(lines: list[Line]) -> Styles:
    styles: Styles = {}
    for line in lines:
        variant = sum(agent == line.agent for agent, _ in styles)
        style = {
            "color": colour(line.agent),
            "linestyle": DASHES[variant % len(DASHES)],
            "marker": MARKERS[len(styles) % len(MARKERS)],
        }
        styles.setdefault((line.agent, line.label), style)
    return styles


def _draw(axes: Axes, chart: Chart, styles: Styles) -> dict[str, Any]:
    """Returns the entries that the figure's legend needs."""
    axes.set_title(_wrapped(chart.title, 50), fontsize=10)
    axes.set(xlabel=plain(chart.x_label), ylabel=plain(chart.y_label))
    if chart.kind == "dots":
        _draw_dots(axes, chart)
        return {}
    legend, notes = {}, {}
    _scale(axes, chart)
    edge, top = axes.get_xaxis_transform(), axes.get_ylim()[1]
    for index, line in enumerate(chart.lines):
        style = styles[line.agent, line.label]
        every = max(1, len(line.x) // 5) if chart.kind == "curves" else 1
        marks: dict[str, Any] = {"markersize": 3.5, "markevery": (index % every, every)}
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
    if chart.kind == "trend":
        axes.set_xticks(chart.lines[0].x)
    if chart.kind == "grid":
        _label_grids(axes, chart)
    if notes:  # below the panel, where they hide no curve
        gap = 5.2 + 1.2 * len({line.option for line in chart.lines if line.option})
        axes.legend(
            notes.values(), notes, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=gap,
            ncols=2 if max(map(len, notes)) <= 32 else 1, fontsize=8, frameon=False,
        )  # fmt: skip
    return legend if len(notes) < len(legend) else {}


def _label_grids(axes: Axes, chart: Chart) -> None:
    """Learners vary different options, so the axis has a row of labels for each."""
    rows = list(dict.fromkeys((line.option, line.values) for line in chart.lines))
    longest = max(len(values) for _, values in rows)
    ticks = range(0, longest, -(-longest // MAX_TICKS))
    labels = [
        "\n".join(plain(values[tick]) if tick < len(values) else "" for _, values in rows)
        for tick in ticks
    ]
    axes.set_xticks(ticks, labels, fontsize=8)
    axes.set_xticks(range(longest), minor=True)
    axes.set_xlim(-0.09 * longest, 1.04 * longest - 1)
    names = "\n".join(f"{option}:" for option, _ in rows)
    axes.annotate(
        names, (0, 0), (-2, -7), xycoords="axes fraction", textcoords="offset points",
        ha="right", va="top", fontsize=8,
    )  # fmt: skip


def _scale(axes: Axes, chart: Chart) -> None:
    """A log axis that leaves spikes and near-divergence off the top, so that the rest shows."""
    errors = [line.y[line.y > 0] for line in chart.lines]
    errors = [each for each in errors if len(each)]
    if not errors:
        return
    every = np.concatenate(errors)
    typical = np.median([each.min() for each in errors])
    top = min(every.max(), 20 * typical)
    axes.set_yscale("log")
    axes.set_ylim(every.min() / 1.15, top * 1.15)
    narrow = top < 4 * every.min()
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10]) if narrow else LogLocator(subs=(1, 2, 5))
    axes.yaxis.set_major_locator(ticks)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_dots(axes: Axes, chart: Chart) -> None:
    for row, line in enumerate(chart.lines):
        axes.errorbar(line.y, [row], xerr=line.stderr, fmt="o", ms=4, color=colour(line.agent))
    labels = [f"{line.label} ({line.note})" if line.note else line.label for line in chart.lines]
    axes.set_yticks(range(len(labels)), [plain(label) for label in labels], fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    errors = [line.y[0] for line in chart.lines if line.y[0] > 0]
    if errors and max(errors) > 10 * min(errors):
        axes.set_xscale("log")
        axes.set_xlim(min(errors) / 1.5, max(errors) * 1.5)
    else:
        axes.set_xlim(left=0)
