"""The picture of a comparison: the values, how far each is behind the best, and what they cost."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sketch_pe.core.plotting import OTHER, colour, draw_interval, label_rows
from sketch_pe.evaluation.comparison.standings import Standings
from sketch_pe.evaluation.comparison.table import METHODS, measurements

WARM, COOL = colour("atd-l"), colour("atd-p")


def draw_comparison(panels: list[Axes], standings: Standings) -> None:
    (values, *others), mode, results = panels, standings.subject.mode, standings.rows
    label_rows(values, [name + " (!)" * bool(each.problem) for name, each in results.items()])
    values.set_xlabel(f"{'Return' if mode == 'episodic' else 'Value'}, with 95% interval")
    for at, (name, result) in enumerate(results.items()):
        styles = _styles(standings, name)
        for each, (offset, ink) in zip(measurements(mode, result), styles, strict=True):
            draw_interval(values, at + offset, each.value, each.interval, ink)
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    for panel in others:
        label_rows(panel, [""] * len(results))
    if others and mode != "discounted":
        _draw_differences(others[0], standings)
    if others and mode != "log":
        _draw_costs(others[-1], standings)
    _add_legend(values, standings, whole=bool(others))


def _styles(standings: Standings, name: str) -> list[tuple[float, str]]:
    """Each method's offset from the policy's row, and its colour."""
    if standings.subject.mode == "discounted":
        return [(-0.17, WARM), (0.17, COOL)]
    if name == standings.subject.baseline:
        return [(0.0, "black")]
    return [(0.0, COOL if standings.may_be_best(name) else OTHER)]


def _draw_differences(panel: Axes, standings: Standings) -> None:
    ranking, baseline = standings.ranking, standings.subject.baseline
    panel.axvline(0, color="black", linewidth=0.8)
    label = "Gain over what was done" if baseline else "Difference from the best"
    panel.set_xlabel(f"{label}, with paired 95% interval")
    if (reference := baseline or standings.best) not in ranking.names:
        return
    for at, name in enumerate(standings.policies):
        if name in ranking.names:
            value, low, high = ranking.difference(name, reference)
            draw_interval(panel, at, value, (low, high), _styles(standings, name)[0][1])


def _draw_costs(panel: Axes, standings: Standings) -> None:
    mode = standings.subject.mode
    for at, (name, result) in enumerate(standings.rows.items()):
        styles = _styles(standings, name)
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


def _add_legend(values: Axes, standings: Standings, whole: bool) -> None:
    mode, results = standings.subject.mode, standings.rows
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
