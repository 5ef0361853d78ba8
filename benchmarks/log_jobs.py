"""Three decisions from a company's table, beside fitted Q evaluation by boosted trees.

    python -m benchmarks.log_jobs FOLDER

FOLDER holds a module for each job, with its table, rules and true values, and `rival.py`. Errors
are shares of the range of the rules' true values. The rival is run on the first seed.
"""

import importlib
import sys
import time
import warnings
from collections.abc import Iterator

import numpy as np
import torch  # noqa: F401  (its threads can be limited only once it is loaded)
from threadpoolctl import threadpool_limits

import sketch_pe as spe
from benchmarks.harness import Figure

JOBS, SEEDS = ("marketing", "inventory", "heating"), range(4)


def measured(name: str) -> Iterator[tuple[np.ndarray, list[bool], bool, float]]:
    """For each seed: errors, which intervals hold, whether the best stands alone, and seconds."""
    job = importlib.import_module(name)
    true = {rule: job.rollout(policy) for rule, policy in job.POLICIES.items()}
    best = (min if job.QUESTION.get("minimise") else max)(true, key=true.get)
    policies = {rule: spe.by_rows(policy) for rule, policy in job.POLICIES.items()}
    for seed in SEEDS:
        table, started = job.table(seed), time.process_time()
        log = spe.Log.from_table(table, **job.COLUMNS)
        results = spe.compare(log, policies, **job.QUESTION, seed=seed)
        seconds = time.process_time() - started
        errors = np.array([results[rule].value - true[rule] for rule in true])
        holds = [
            results[rule].interval[0] <= true[rule] <= results[rule].interval[1] for rule in true
        ]
        alone = [row["policy"] for row in results.records() if row["may_be_best"]] == [best]
        yield abs(errors) / np.ptp([*true.values()]), holds, alone, seconds


def all_jobs() -> Iterator[Figure]:
    runs = {}
    for name in JOBS:
        errors, holds, alone, seconds = runs[name] = list(zip(*measured(name), strict=True))
        detail = (
            f"best alone in {sum(alone)} of {len(alone)}; {np.sum(holds)} of {np.size(holds)} hold"
        )
        yield Figure(
            f"{name}: mean error", np.mean(errors), "", detail=f"{detail}; {seconds[-1]:.0f} s"
        )
    yield Figure(
        "Mean error", np.mean([np.mean(run[0]) for run in runs.values()]), "", at_most=0.04
    )
    alone = sum(sum(run[2]) for run in runs.values())
    yield Figure("The best rule surely above all others, of 12", alone, "", at_least=11)
    holds = np.concatenate([np.ravel(run[1]) for run in runs.values()])
    yield Figure("Intervals that hold", 100 * holds.mean(), "%", at_least=90)
    rival, started = importlib.import_module("rival"), time.process_time()
    for name in JOBS:
        rival.estimate(importlib.import_module(name))
    theirs, ours = time.process_time() - started, sum(np.mean(run[3]) for run in runs.values())
    detail = f"{ours:.0f} s against {theirs:.0f} s"
    yield Figure("Our time over the trees'", ours / theirs, "×", at_most=0.25, detail=detail)


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for figure in all_jobs():
            print(figure, flush=True)
