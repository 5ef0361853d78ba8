"""The picture of a comparison: the values, how far each is behind the best, and what they cost."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sketch_pe.core.plotting import OTHER, colour, draw_interval, label_rows
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.table import METHODS, Mode, PolicyValues, measurements

WARM, COOL = colour("atd-l"), colour("atd-p")


def draw_comparison(
    panels: list[Axes], mode: Mode, results: PolicyValues, ranking: Ranking
) -> None:
    values, *others = panels
    label_rows(values, [name + " (!)" * bool(each.problem) for name, each in results.items()])
    values.set_xlabel(f"{'Return' if mode == 'episodic' else 'Value'}, with 95% interval")
    for at, (name, result) in enumerate(results.items()):
        styles = _styles(mode, ranking, name)
        for each, (offset, ink) in zip(measurements(mode, result), styles, strict=True):
            draw_interval(values, at + offset, each.value, each.interval, ink)
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    for panel in others:
        label_rows(panel, [""] * len(results))
    if others and mode != "discounted":
        _draw_differences(others[0], results, ranking)
    if others and mode != "log":
        _draw_costs(others[-1], mode, results, ranking)
    _add_legend(values, mode, results, whole=bool(others))


def _styles(mode: Mode, ranking: Ranking, name: str) -> list[tuple[float, str]]:
    """Each method's offset from the policy's row, and its colour."""
    if mode == "discounted":
        return [(-0.17, WARM), (0.17, COOL)]
    return [(0.0, COOL if ranking.may_be_best(name) else OTHER)]


def _draw_differences(panel: Axes, results: PolicyValues, ranking: Ranking) -> None:
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_xlabel("Less the best, with paired 95% interval")
    for at, name in enumerate(results):
        if name in ranking.names:
            value, low, high = ranking.difference(name, ranking.names[0])
            ink = COOL if ranking.may_be_best(name) else OTHER
            draw_interval(panel, at, value, (low, high), ink)


def _draw_costs(panel: Axes, mode: Mode, results: PolicyValues, ranking: Ranking) -> None:
    for at, (name, result) in enumerate(results.items()):
        styles = _styles(mode, ranking, name)
        for each, (offset, ink) in zip(measurements(mode, result), styles, strict=True):
            if each.steps:
                bar = panel.barh(at + offset, each.steps, height=0.3 if offset else 0.5, color=ink)
                taken = "" if each.seconds is None else f" in {each.seconds:,.2f} s"
                panel.bar_label(bar, [f"{each.steps:,}{taken}"], padding=3, fontsize=8)
        # Steps alone would flatter whichever method was left the less precise.
        if matching := result.matching_steps:
            panel.plot(matching, at + 0.38, "^", color="black", markersize=5, clip_on=False)
    panel.set(xlabel="Env steps used", xmargin=0.45)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend(values: Axes, mode: Mode, results: PolicyValues, whole: bool) -> None:
    two = mode == "discounted"
    labels = METHODS[mode] if two else ["May be the best", "Beaten"]
    keys = [
        Line2D([], [], marker="o", linestyle="", color=ink, label=label)
        for label, ink in zip(labels, [WARM, COOL] if two else [COOL, OTHER], strict=True)
    ]
    if whole and any(each.matching_steps for each in results.values()):
        label = "Monte Carlo's steps for the learned value's precision"
        keys.append(Line2D([], [], marker="^", linestyle="", color="black", label=label))
    if any(each.problem for each in results.values()):
        keys.append(Line2D([], [], linestyle="", label="(!) has a problem"))
    if whole:
        values.figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    else:
        values.legend(handles=keys, frameon=False)
