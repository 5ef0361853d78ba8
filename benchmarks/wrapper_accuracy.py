"""The accuracy of `SketchedEvaluator` with no options, against LSTD's on the same steps.

To tune, name the tasks: `python -m benchmarks.wrapper_accuracy taxi puddle-world --seeds 1`.
"""

import argparse
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.yardstick import TASKS, Task, recording, truth
from benchmarks.yardstick.catalogue import TABULAR
from benchmarks.yardstick.replay import drive, members, stage
from benchmarks.yardstick.rivals import tabular_lstd

TABULAR_STEPS, TABULAR_SEEDS = 100_000, 10
PLANES, PLANE_STEPS, PLANE_SEEDS = ("mountain-car", "puddle-world"), 200_000, 5


def tabular_errors(task: Task, seed: int) -> tuple[float, float]:
    """The wrapper's RMSE, which is infinite if it diverges, and exact LSTD's."""
    true, (env, policy) = truth(task), stage(task, seed)
    exact = true.rmse(tabular_lstd(recording(task, seed), task.gamma, true.observations))
    wrapped = spe.SketchedEvaluator(env, gamma=task.gamma, seed=seed)
    try:
        drive(wrapped, policy, task.steps, seed)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            values = wrapped.predict(members(env.observation_space, true.observations))
    except spe.DivergenceError:
        return math.inf, exact
    return true.rmse(values), exact


def plane_errors(task: Task, features: str, seed: int) -> tuple[float, float]:
    true, options = truth(task), {"features": features, "seed": seed}
    wrapped = spe.SketchedEvaluator(task.world.env(), **options)
    # LSTD steps the wrapper, so both learn from one trajectory.
    lstd = spe.evaluate(wrapped, agent="lstd", steps=PLANE_STEPS, **options)
    return tuple(true.rmse(each.predict(true.observations)) for each in (wrapped, lstd))


def tabular_figures(tasks: list[Task], seeds: int) -> Iterator[Figure]:
    diverged = []
    for task in tasks:
        longer, true = replace(task, steps=TABULAR_STEPS), truth(task)
        ours, exact = np.transpose([tabular_errors(longer, seed) for seed in range(seeds)])
        # A run that ends further from the truth than it began has diverged, raise or not.
        diverged += [task.name] * np.count_nonzero(~(ours <= true.size))
        detail = f"{ours.mean():.3g} against {exact.mean():.3g}; spread {true.spread:.3g}"
        work = f"{task.name}: mean RMSE, {TABULAR_STEPS:,} steps, {seeds} seeds"
        yield Figure(work, ours.mean() / exact.mean(), "× exact LSTD's", at_most=2, detail=detail)
    work, detail = f"Runs that diverged, of {seeds * len(tasks)}", ", ".join(sorted(set(diverged)))
    yield Figure(work, len(diverged), "", at_most=0, detail=detail)


def plane_figures(tasks: list[Task], seeds: int) -> Iterator[Figure]:
    ratios = []
    for task in tasks:
        for features in ("tiles", "rbf"):
            ours, lstd = np.mean([plane_errors(task, features, seed) for seed in range(seeds)], 0)
            ratios.append(ours / lstd)
            work = f"{task.name}, {features}: mean RMSE, {PLANE_STEPS:,} steps, {seeds} seeds"
            yield Figure(work, ratios[-1], "× LSTD's", detail=f"{ours:.3g} against {lstd:.3g}")
    yield Figure("The mean of those ratios", np.mean(ratios), "× LSTD's", at_most=1.35)


NAMES = (*(task.name for task in TABULAR), *PLANES)


def figures(names=NAMES, seeds: int | None = None) -> Iterator[Figure]:
    if tabular := [TASKS[name] for name in names if name not in PLANES]:
        yield from tabular_figures(tabular, seeds or TABULAR_SEEDS)
    if planes := [TASKS[name] for name in names if name in PLANES]:
        yield from plane_figures(planes, seeds or PLANE_SEEDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=NAMES)
    parser.add_argument("--seeds", type=int)
    for figure in figures(**vars(parser.parse_args())):
        print(figure, flush=True)
