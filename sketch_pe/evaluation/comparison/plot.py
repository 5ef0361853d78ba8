"""The picture of a comparison: each policy's value in two ways, and the steps that each took."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sketch_pe.core.plotting import colour, new_figure, plain

# The label, a record's key for the value, the prefix of its other keys, the offset and the colour.
METHODS = (
    ("Sketched", "value", "", -0.17, colour("atd-l")),
    ("Monte Carlo", "monte_carlo", "monte_carlo_", 0.17, colour("atd-p")),
)


def plot_comparison(title: str, records: list[dict[str, Any]]) -> Figure:
    figure, (values, steps) = new_figure(2, size=(4.8, 1.7 + 0.55 * len(records)))
    figure.suptitle(plain(title))
    for row, record in enumerate(records):
        _draw_policy(values, steps, row, record)
    names, limits = [plain(record["policy"]) for record in records], (len(records) - 0.5, -0.5)
    values.set(xlabel="Value, with 95% interval", ylim=limits)
    values.set_yticks(range(len(records)), names)
    steps.set(xlabel="Env steps used", ylim=limits, yticks=[])
    steps.margins(x=0.2)
    steps.locator_params(axis="x", nbins=5)
    for label, *_, shade in METHODS:
        values.plot([], [], "o", color=shade, label=label)
    figure.legend(loc="outside lower center", ncols=len(METHODS), frameon=False)
    return figure


def _draw_policy(values: Axes, steps: Axes, row: int, record: dict[str, Any]) -> None:
    for _, key, prefix, offset, shade in METHODS:
        at = row + offset
        if record[key] is None:
            values.text(
                0.02,
                at,
                "no value",
                color=shade,
                va="center",
                transform=values.get_yaxis_transform(),
            )
            continue
        values.plot(record[key], at, "o", color=shade)
        if record[f"{prefix}low"] is not None:
            values.plot([record[f"{prefix}low"], record[f"{prefix}high"]], [at, at], color=shade)
        bar = steps.barh(at, record[f"{prefix}steps"], height=0.3, color=shade)
        steps.bar_label(bar, fmt="{:,.0f}", padding=3, fontsize=8)
