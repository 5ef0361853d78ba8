"""Where users wait on a log: a million rows, many policies, and ten times the labels or groups.

    python -m benchmarks.waits_logs CHECKOUT

With a checkout of an earlier release, the million rows are timed beside that too.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sketch_pe as spe
from benchmarks import log_scale
from benchmarks.harness import COMMAND, Figure, best_times, children_time, process
from benchmarks.stress import growth

SCORE = """
import sys
import sketch_pe as spe

class Steering:
    def __init__(self, offset):
        self.offset = offset
    def __call__(self, seen):
        return int(seen[0] < seen[1] + self.offset)
    def actions(self, seen):
        return (seen[:, 0] < seen[:, 1] + self.offset).astype(int)

names = {"observations": ["x", "y"], "actions": "u", "rewards": "r", "episodes": "run"}
log, n = spe.Log.from_table(sys.argv[1], **names), int(sys.argv[2])
if n == 1:
    spe.evaluate(log, Steering(0), gamma=0.9, seed=0)
else:
    spe.compare(log, {str(at): Steering(at / 10) for at in range(n)}, gamma=0.9, seed=0)
"""
BY_COLUMN = """
import sys
import sketch_pe as spe

names = {"observations": ["x", "label0"], "actions": "u", "rewards": "r", "episodes": "run"}
log = spe.Log.from_table(sys.argv[1], **names)
print(spe.compare(log, {"rule": "rule"}, gamma=0.9, seed=0))
"""
OPTIONS = "--observations=x,label0 --actions=u --rewards=r --episodes=run --policy=rule --gamma=0.9"


def million_rows(checkout=None):
    with tempfile.TemporaryDirectory() as folder:
        log_scale.write(path := Path(folder, "log.parquet"), 10**6)
        jobs = [process(SCORE, path, 1), process(SCORE, path, 10)]
        jobs += [process(SCORE, path, 1, PYTHONPATH=checkout)] if checkout else []
        one, ten, *earlier = best_times(*jobs, repeats=1, clock=children_time)
    detail = f"{ten:.1f} against {one:.1f} s"
    yield Figure("Ten policies on a million Parquet rows", ten / one, "× one", None, 3, detail)
    for theirs in earlier:
        work, detail = "One policy on a million Parquet rows", f"{one:.1f} against {theirs:.1f} s"
        yield Figure(work, one / theirs, "× the earlier time", None, 0.5, detail)


def customers(rows, columns=1, labels=5):
    rng, run = np.random.default_rng(0), np.arange(rows) // 10
    x, u = rng.normal(size=rows), rng.integers(2, size=rows)
    table = pd.DataFrame({"run": run, "x": x, "u": u, "rule": 1 * (x > 0)})
    for at in range(columns):
        table[f"label{at}"] = np.char.add("l", rng.integers(labels, size=rows).astype(str))[run]
    return table.assign(r=u * x + (table.label0 == "l0") + rng.normal(size=rows))


def compared(table, policies=1):
    seen = ["x", *table.filter(like="label")]
    log = spe.Log.from_table(table, observations=seen, actions="u", rewards="r", episodes="run")
    rules = {str(at): spe.by_rows(lambda f, at=at: 1 * (f.x > at / 20)) for at in range(policies)}
    return spe.compare(log, rules, gamma=0.9, seed=0)


def ten_times(rows=20_000):
    jobs = (partial(compared, customers(rows, columns)) for columns in (2, 20))
    yield from growth("A log with 20 label columns over 2", *jobs)
    jobs = (partial(compared, customers(rows), policies) for policies in (2, 20))
    yield from growth("20 policies over 2, on a log", *jobs)
    jobs = (partial(compared(customers(rows, labels=n)).by, "label0") for n in (8, 80))
    yield from growth("80 groups of a log over 8", *jobs)


def by_command(rows):
    with tempfile.TemporaryDirectory() as folder:
        customers(rows).to_csv(path := Path(folder, "log.csv"), index=False)
        jobs = process(COMMAND, "compare", path, *OPTIONS.split()), process(BY_COLUMN, path)
        command, python = best_times(*jobs, repeats=1, clock=children_time)
    work, detail = f"`compare` on a CSV of {rows:,} rows", f"{command:.1f} against {python:.1f} s"
    return Figure(f"{work}, by the command", command / python, "× Python's", None, 1.2, detail)


def figures() -> Iterator[Figure]:
    yield from million_rows()
    yield from map(by_command, (2000, 200_000))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield from ten_times()


if __name__ == "__main__":
    print(*million_rows(sys.argv[1]), sep="\n")
