"""The picture of a comparison: each policy's value in two ways, and the steps that each took."""

from itertools import product
from typing import Any

from matplotlib.figure import Figure

from sketch_pe.core.plotting import colour, new_figure, plain, save_figure

# The label, a record's key for the value, the prefix of its other keys, the offset and the colour.
METHODS = (
    ("Sketched", "value", "", -0.17, colour("atd-l")),
    ("Monte Carlo", "monte_carlo", "monte_carlo_", 0.17, colour("atd-p")),
)


def plot_comparison(title: str, records: list[dict[str, Any]], path: Any) -> Figure:
    figure, (values, steps) = new_figure(2, size=(4.8, 1.7 + 0.55 * len(records)))
    figure.suptitle(plain(title))
    edge = values.get_yaxis_transform()
    for (row, record), (_, key, prefix, offset, shade) in product(enumerate(records), METHODS):
        at = row + offset
        if record[key] is None:
            values.text(0.02, at, "no value", color=shade, va="center", transform=edge)
            continue
        values.plot(record[key], at, "o", color=shade)
        values.plot([record[f"{prefix}low"], record[f"{prefix}high"]], [at, at], color=shade)
        bar = steps.barh(at, record[f"{prefix}steps"], height=0.3, color=shade)
        steps.bar_label(bar, fmt="{:,.0f}", padding=3, fontsize=8)
    names, limits = [plain(record["policy"]) for record in records], (len(records) - 0.5, -0.5)
    values.set(xlabel="Value, with 95% interval", ylim=limits)
    values.set_yticks(range(len(records)), names)
    steps.set(xlabel="Env steps used", ylim=limits, yticks=[], xmargin=0.2)
    steps.locator_params(axis="x", nbins=5)
    for label, *_, shade in METHODS:
        values.plot([], [], "o", color=shade, label=label)
    figure.legend(loc="outside lower center", ncols=len(METHODS), frameon=False)
    if path is not None:
        save_figure(figure, path)
    return figure
