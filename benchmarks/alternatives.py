"""Draw docs/images/alternatives.png, the default beside what a user would do instead.

Run `python -m benchmarks.alternatives`. Given the recordings that the `tasks` topic makes, it takes
about ten minutes.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from threadpoolctl import threadpool_limits

from benchmarks.yardstick import recording
from benchmarks.yardstick.catalogue import TRAINED
from benchmarks.yardstick.rivals import critic_rmse, trees_rmse
from benchmarks.yardstick.scoring import rms, score
from benchmarks.yardstick.task import Task, truth
from sketch_pe.core.plotting import new_figure, save_figure

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "alternatives.png"
SEEDS, LAMBDAS = 3, (0.5, 0.8, 0.9, 0.97, 1.0)
# On Breakout's pixels the trees are too slow to tune.
TASKS = [task for task in TRAINED if task.name != "breakout"]
ROLLED_STATES, TAIL = 100, 0.01
OURS, TREES, CRITIC, ROLLOUTS = "sketch_pe", "Boosted trees", "Neural critic", "Rollouts"
STYLES = {
    OURS: {"marker": "*", "s": 190, "color": "#D55E00", "zorder": 3},
    ROLLOUTS: {"marker": "o", "s": 120, "facecolor": "none", "edgecolor": "#222222"},
    TREES: {"marker": "^", "s": 55, "color": "#009E73"},
    CRITIC: {"marker": "s", "s": 45, "color": "#0072B2"},
}


def at_its_best(rmse: Callable[[Task, int, float], float], task: Task) -> float:
    """A rival's error, with the λ that the true values favour on the first seed."""
    best = min(LAMBDAS, key=lambda lam: rmse(task, 0, lam))
    return rms([rmse(task, seed, best) for seed in range(SEEDS)])


def rollouts_rmse(task: Task) -> float:
    """The standard error left when the steps are shared among rollouts from the states asked about.

    The noise of a return is that of the oracle's own rollouts. Cutting them is taken to be free.
    """
    run, horizon = recording(task, 0), math.log(TAIL) / math.log(task.gamma)
    steps, ends = np.arange(task.steps), np.r_[np.flatnonzero(run.ended), task.steps - 1]
    end = ends[np.searchsorted(ends, steps)]
    length = np.where(run.terminated[end], np.minimum(end - steps + 1, horizon), horizon).mean()
    each = task.steps / ROLLED_STATES / length
    return truth(task).noise * math.sqrt(task.world.n_rollouts / each)


def errors(task: Task) -> tuple[dict[str, float], dict[str, float]]:
    """The start value's, in percent, and visited states', over the spread of their values."""
    ours, true = score(task, SEEDS), truth(task)
    starts = {OURS: ours.column("start_value"), ROLLOUTS: ours.column("mean_return")}
    states = {
        OURS: rms(ours.column("rmse")),
        ROLLOUTS: rollouts_rmse(task),
        TREES: at_its_best(trees_rmse, task),
        CRITIC: at_its_best(critic_rmse, task),
    }
    return (
        {name: 100 * rms(each / true.start_value - 1) for name, each in starts.items()},
        {name: each / true.spread for name, each in states.items()},
    )


def draw(found: dict[str, tuple[dict[str, float], dict[str, float]]]):
    figure, axes = new_figure(2, columns=2, size=(4.8, 3.9), xscale="log")
    titles = "The value of the start", "The values of visited states"
    labels = "Error (% of the true value)", "RMSE ÷ the spread of the true values"
    rows = np.arange(len(found))
    for side, panel in enumerate(axes):
        for shift, (name, style) in zip((0, 0, -0.15, 0.15), STYLES.items(), strict=True):
            points = [each[side].get(name, np.nan) for each in found.values()]
            panel.scatter(points, rows + shift, label=name, **{"zorder": 2} | style)
        panel.set(title=titles[side], xlabel=labels[side], ylim=(len(rows) - 0.4, -0.6))
        panel.set_yticks(rows, [""] * len(rows) if side else list(found))
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    with threadpool_limits(1):
        measured = {task.world.env_id: errors(task) for task in TASKS}
    for env_id, each in measured.items():
        print(env_id, *each, sep="\n  ")
    save_figure(draw(measured), PICTURE)
