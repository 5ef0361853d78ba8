"""Draw docs/images/frontier.png: `python -m benchmarks.frontier`. It takes a few minutes."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox
from threadpoolctl import threadpool_limits

from benchmarks.tuned import fitted, timed, truth_of
from benchmarks.workloads import domain, preset
from sketch_pe.core.plotting import colour, new_figure, save_figure
from sketch_pe.evaluation.recipe import AGENT_NAMES

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "frontier.png"
PANELS = {
    "Mountain Car": ("MountainCar", "rbf"),
    "Puddle World": ("PuddleWorld", "rbf"),
    "Acrobot": ("Acrobot", "tiles"),
    "Energy Allocation": ("EnergyAllocation", "tiles"),
}
SEEDS = range(5)
SIDES = [
    ((7, 0), "left", "center"),
    ((-7, 0), "right", "center"),
    ((5, 4), "left", "bottom"),
    ((0, 6), "center", "bottom"),
    ((0, -7), "center", "top"),
    ((-5, -5), "right", "top"),
]
# These hold a d × d matrix.
SQUARE, MOST_FOR_SQUARE = ("lstd", "brm"), 4096


def run(name, kind, agent, seed):
    env = domain(name)
    options = {"agent": agent, "features": preset(env, kind, seed), "seed": seed}
    result, seconds = timed(lambda: fitted(env, steps=env.unwrapped.paper_steps, **options))
    return seconds, truth_of(env).rmse(result)


def points(name, kind):
    """The median CPU time and RMSE of each learner, with no option given."""
    env, found = domain(name), {}
    for agent in AGENT_NAMES:
        if agent not in SQUARE or preset(env, kind).n_features <= MOST_FOR_SQUARE:
            fitted(env, agent=agent, features=kind, steps=400, seed=0)
            found[agent] = np.median([run(name, kind, agent, seed) for seed in SEEDS], axis=0)
    return found


def draw(panels):
    figure, axes = new_figure(4, columns=2, size=(5.0, 3.4), xscale="log", yscale="log")
    for panel, (title, found) in zip(axes, panels.items(), strict=True):
        name, kind = PANELS[title]
        env = domain(name)
        size = f"{preset(env, kind).n_features:,} {'RBFs' if kind == 'rbf' else kind}"
        panel.set_title(f"{title}: {size}, {env.unwrapped.paper_steps:,} steps", fontsize=10.5)
        panel.set(xlabel="CPU time (s)", ylabel="RMSE")
        seconds, errors = np.transpose(sorted(map(tuple, found.values())))
        best = np.minimum.accumulate(errors)
        panel.step(seconds, best, where="post", color="#BBBBBB", linewidth=1, zorder=1)
        for agent, point in found.items():
            marker, area = ("*", 170) if agent == "auto" else ("o", 42)
            panel.scatter(*point, marker=marker, s=area, color=colour(agent), zorder=2)
        panel.margins(x=0.2, y=0.12)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
    figure.draw_without_rendering()
    for panel, found in zip(axes, panels.values(), strict=True):
        _label(panel, found)
    return figure


def _label(panel, found):
    """Put each name on whichever side of its point covers the least."""
    centres = panel.transData.transform(list(found.values()))
    taken = [Bbox([centre - 5, centre + 5]) for centre in centres]
    for agent, point in sorted(found.items(), key=lambda item: item[1][1]):
        tries = [
            panel.annotate(
                agent, point, offset, textcoords="offset points", ha=across, va=up, fontsize=8.5
            )
            for offset, across, up in SIDES
        ]
        kept = min(tries, key=lambda text: text.get_window_extent().count_overlaps(taken))
        for text in tries:
            if text is not kept:
                text.remove()
        kept.set(bbox={"color": "white", "pad": 0.3}, zorder=1.5)
        taken.append(kept.get_window_extent())


if __name__ == "__main__":
    with threadpool_limits(1):
        save_figure(draw({title: points(*each) for title, each in PANELS.items()}), PICTURE)
