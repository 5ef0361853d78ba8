"""Draw docs/images/frontier.png: `python -m benchmarks.frontier`. It takes a few minutes."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from threadpoolctl import threadpool_limits

from benchmarks.tuned import fitted, timed, truth_of
from benchmarks.workloads import domain, preset
from sketch_pe.core.plotting import new_figure, save_figure
from sketch_pe.evaluation.request import AGENT_NAMES
from sketch_pe.experiments.reports.drawing import style_of

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "frontier.png"
PANELS = {
    "Mountain Car": ("MountainCar", "rbf"),
    "Puddle World": ("PuddleWorld", "rbf"),
    "Acrobot": ("Acrobot", "tiles"),
    "Energy Allocation": ("EnergyAllocation", "tiles"),
}
SEEDS = range(5)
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
        features = f"{preset(env, kind).n_features:,} {'RBFs' if kind == 'rbf' else kind}"
        panel.set_title(f"{title}: {features}, {env.unwrapped.paper_steps:,} steps", fontsize=10.5)
        panel.set(xlabel="CPU time (s)", ylabel="RMSE")
        seconds, errors = np.transpose(sorted(map(tuple, found.values())))
        best = np.minimum.accumulate(errors)
        panel.step(seconds, best, where="post", color="#BBBBBB", linewidth=1, zorder=1)
        for agent, point in found.items():
            size = 14 if agent == "auto" else 7.5
            panel.plot(*point, linestyle="", markersize=size, label=agent, **style_of(agent))
        panel.margins(0.08)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    with threadpool_limits(1):
        save_figure(draw({title: points(*each) for title, each in PANELS.items()}), PICTURE)
