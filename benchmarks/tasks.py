"""Whether `evaluate`, with no options, is right or says that it is not, on tasks of known value.

`python -m benchmarks tasks` scores every task, and reports those that are set aside apart. To tune,
`python -m benchmarks.tasks --only taxi,hopper --seeds 5` prints a line for each task. There, a
ratio in brackets is for episodes that never terminate, and has no target; "!" marks coverage that
is significantly under 90%; and a well-sized interval is about 3.9 RMSEs wide.

The first run trains the policies, records the runs and finds the true values, in about an hour.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.harness import Figure
from benchmarks.yardstick.catalogue import TASKS, TRAINED
from benchmarks.yardstick.scoring import HEADER, Score, score


def _share(work: str, counts: dict[str, int], total: int, most: float) -> Figure:
    where = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
    detail = f"of {total:,} runs" + (f": {where}" if where else "")
    return Figure(work, 100 * sum(counts.values()) / max(total, 1), "%", None, most, detail)


def _listed(ratios: dict[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


def summary(label: str, scores: list[Score]) -> Iterator[Figure]:
    named = {each.task.name: each for each in scores}
    silent = {name: each.count(bad=True, told=False) for name, each in named.items()}
    doubted = {name: each.count(bad=False, told=True) for name, each in named.items()}
    good = sum(doubted.values()) + sum(each.count(bad=False, told=False) for each in scores)
    total = sum(len(each.runs) for each in scores)
    yield _share(f"{label}: bad runs with no `problem`", silent, total, 1)
    yield _share(f"{label}: good runs given a `problem`", doubted, good, 5)

    if starts := {name: each.over_mean_return() for name, each in named.items() if each.terminates}:
        work = f"{label}: RMSE of `start_value`, worst task, less its noise"
        worst = np.max([least for _, least in starts.values()])
        over = _listed({name: ratio for name, (ratio, _) in starts.items() if not ratio <= 1.1})
        detail = f"as measured, over 1.1: {over or 'none'}"
        yield Figure(work, worst, "× the mean return's", at_most=1.1, detail=detail)

    held = [holds for each in scores for holds in each.held]
    work, detail = f"{label}: intervals that hold the truth", f"of {len(held):,}"
    yield Figure(work, 100 * sum(held) / max(len(held), 1), "%", 90, 98, detail)
    under = [name for name, each in named.items() if each.under_covers]
    work = f"{label}: tasks covered significantly under 90%"
    yield Figure(work, len(under), "", at_most=0, detail=", ".join(under))

    if trees := {name: each.over_trees for name, each in named.items() if each.task in TRAINED}:
        work, ratios = f"{label}: RMSE on trained policies", list(trees.values())
        yield Figure(f"{work}, worst", np.max(ratios), "× the trees'", None, 1.05, _listed(trees))
        yield Figure(f"{work}, geometric mean", gmean(ratios), "× the trees'", at_most=0.8)


def figures() -> Iterator[Figure]:
    scores = [score(task) for task in TASKS.values()]
    groups = {
        "Tuning tasks": [each for each in scores if not each.task.set_aside],
        "Set aside": [each for each in scores if each.task.set_aside],
    }
    for label, group in (groups | {"All": scores}).items():
        yield from summary(label, group)
    for label, group in groups.items():
        print(f"\n### {label}\n", HEADER, *group, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score `evaluate` on the tuning tasks.")
    parser.add_argument("--only", help=f"some of: {','.join(TASKS)}")
    parser.add_argument("--seeds", type=int, help="at most this many for each task")
    parser.add_argument("--set-aside", action="store_true", help="score those tasks instead")
    parser.add_argument("--options", type=json.loads, default={}, help="for `evaluate`, as JSON")
    arguments = parser.parse_args()
    offered = [name for name, task in TASKS.items() if task.set_aside == arguments.set_aside]
    names = arguments.only.split(",") if arguments.only else offered
    if unknown := [name for name in names if name not in offered]:
        parser.error(f"{unknown[0]} is not one of {', '.join(offered)}. See also --set-aside.")
    print(HEADER)
    scores = []
    with threadpool_limits(1):
        for name in names:
            scores.append(score(TASKS[name], arguments.seeds, **arguments.options))
            print(scores[-1], flush=True)
    print("", *summary("Set aside" if arguments.set_aside else "Tuning tasks", scores), sep="\n")


if __name__ == "__main__":
    main()
