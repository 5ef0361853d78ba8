"""One look for every plot: each learner's colour, the figure, and how it is saved."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sketch_pe.core.files import atomic_write

# From the colour-blind-safe palettes of Okabe and Ito and of Paul Tol. Left-sketched learners are
# warm and projected ones blue, and the paper's seven get the colours that are farthest apart.
COLOURS = {
    "td": "#009E73",
    "tdc": "#999933",
    "true-online-td": "#7A4A00",
    "emphatic-td": "#AA4499",
    "gtd2": "#CC6677",
    "tdrc": "#117733",
    "lstd": "#000000",
    "lstd-p": "#56B4E9",
    "lstd-l": "#E69F00",
    "atd-p": "#0072B2",
    "atd-l": "#D55E00",
    "tlstd": "#882255",
    "atd-svd": "#CC79A7",
    "lstd-krylov": "#332288",
    "brm": "#DDCC77",
    "auto": "#7B3FE4",
}
OTHER = "#888888"


def colour(agent_name: str) -> str:
    """The learner's colour, and grey for anything else."""
    return COLOURS.get(agent_name, OTHER)


def plain(text: object) -> str:
    """Users' text for a title, label or legend, which matplotlib would read as maths or hide."""
    shown = str(text).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


class ShownFigure(Figure):
    """A figure that a notebook shows once, whether or not pyplot has it."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, bytes]:
        from matplotlib import pyplot

        # The inline backend shows every open figure again when the cell ends.
        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return {"image/png": picture.getvalue()}


def new_figure(
    n_panels: int = 1,
    *,
    columns: int = 3,
    size: tuple[float, float] = (4.6, 3.5),
    shown: bool = False,
    **axes: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, each `size` inches, row by row. Pyplot keeps it only if `shown`."""
    columns = min(columns, n_panels)
    rows = -(-n_panels // columns)
    inches = size[0] * columns, size[1] * rows
    if shown:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=inches, layout="constrained", FigureClass=ShownFigure)
    else:
        figure = ShownFigure(figsize=inches, layout="constrained")
        FigureCanvasAgg(figure)
    panels = [figure.add_subplot(rows, columns, index + 1, **axes) for index in range(n_panels)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#E6E6E6", linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, panels


def figure_of(ax: Axes) -> Figure:
    """The whole figure that a user's axes are in."""
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, as pyplot.subplots() gives, not {ax!r}.")
    assert ax.figure is not None
    return ax.figure.figure


def label_rows(panel: Axes, names: Sequence[str]) -> None:
    """Name rows 0, 1, ... from the top down."""
    panel.set_yticks(range(len(names)), map(plain, names))
    panel.set_ylim(len(names) - 0.5, -0.5)


def draw_interval(
    panel: Axes, row: float, value: float | None, interval: tuple[float, float] | None, ink: str
) -> None:
    """A dot for the value, on a line for its interval."""
    if value is None:
        edge = panel.get_yaxis_transform()
        panel.text(0.02, row, "no value", color=ink, va="center", transform=edge)
        return
    panel.plot(value, row, "o", color=ink)
    if interval is not None:
        panel.plot(interval, [row, row], color=ink)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> Path:
    """Write the figure whole or not at all, in the format that the name's ending gives."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as file:
        figure.savefig(file, format=target.suffix[1:] or "png", dpi=110)
    return target
