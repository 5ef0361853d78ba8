"""The time of `evaluate` with no options, beyond the env's and the policy's, against trees'.

To tune, name the tasks: `python -m benchmarks.tasks_time hopper ant`.
"""

import argparse
from collections.abc import Iterator
from functools import partial

from threadpoolctl import threadpool_limits

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from benchmarks.yardstick import TASKS, recording
from benchmarks.yardstick.catalogue import TRAINED
from benchmarks.yardstick.replay import drive, stage
from benchmarks.yardstick.rivals import boosted_trees

NAMES = tuple(task.name for task in TRAINED)


def figures(names=NAMES) -> Iterator[Figure]:
    for name in names:
        task = TASKS[name]
        env, policy = stage(task, 0)
        whole, stepping, trees = best_times(
            partial(spe.evaluate, env, policy, gamma=task.gamma, steps=task.steps, seed=0),
            partial(drive, env, policy, task.steps, 0),
            partial(boosted_trees, recording(task, 0), task.gamma),
            repeats=1,
        )
        ours, work = whole - stepping, f"{name}: {task.steps:,} steps"
        detail = f"{ours:.2f} s against {trees:.2f}"
        yield Figure(work, ours / trees, "× the trees' time", at_most=1.5, detail=detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=NAMES)
    with threadpool_limits(1):
        for figure in figures(parser.parse_args().names):
            print(figure, flush=True)
