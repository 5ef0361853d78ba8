"""The ten policies of each DOPE task (Fu et al., 2021), scored from three kinds of log.

    python -m benchmarks.log_dope FOLDER [--earlier CHECKOUT]

FOLDER holds `dope.py`, with the policies' weights and true values. With `--earlier`, that checkout
of sketch_pe is timed on one log too. Errors are shares of the range of a task's true values.
"""

import argparse
import functools
import importlib
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from itertools import product
from types import ModuleType

import numpy as np
import torch  # noqa: F401  (its threads can be limited only once it is loaded)
from threadpoolctl import threadpool_limits

import sketch_pe as spe
from benchmarks.harness import Figure
from sketch_pe.core.files import atomic_write, cache_folder

TIMED = "Walker2d", "replay"


@functools.cache
def scored(dope: ModuleType, task: str, kind: str) -> tuple[spe.Comparison, float]:
    """The comparison, and its seconds of CPU."""
    path = cache_folder("benchmarks", "dope") / f"{task}-{kind}.npz"
    if not path.exists():
        with atomic_write(path) as file:
            np.savez(file, **dope.log(task, kind))
    policies = {str(at): policy for at, policy in enumerate(dope.policies(task))}
    with np.load(path) as columns, warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        started = time.process_time()
        results = spe.compare(spe.Log(**columns), policies, gamma=dope.GAMMA, seed=0)
    return results, time.process_time() - started


def accuracy(dope: ModuleType) -> Iterator[Figure]:
    errors, flagged, ranks = [], [], []
    for task, kind in product(dope.TASKS, dope.LOGGERS):
        (results, seconds), true = scored(dope, task, kind), dope.truth(task)
        values = np.array([each.value for each in results.values()])
        errors.append(abs(values - true) / np.ptp(true))
        flagged.append([bool(each.problem) for each in results.values()])
        ranks.append(dope.scores(values, true)[1])
        marked = " ".join(
            f"{e:.2f}{'!' * bad}" for e, bad in zip(errors[-1], flagged[-1], strict=True)
        )
        detail = f"rank correlation {ranks[-1]:.2f}; {seconds:.0f} s; {marked}"
        yield Figure(f"{task}, {kind}: mean error", errors[-1].mean(), "", detail=detail)
    error, has_problem = np.ravel(errors), np.ravel(flagged)
    yield Figure("Mean error", error.mean(), "", at_most=0.08)
    yield Figure("Mean rank correlation", np.mean(ranks), "", at_least=0.85)
    yield Figure(
        "Off by over 0.25, with no problem", sum(~has_problem[error > 0.25]), "", at_most=1
    )
    alarms = has_problem[error <= 0.1]
    detail = f"{alarms.sum()} of {len(alarms)}"
    yield Figure("Within 0.1, with a problem", 100 * alarms.mean(), "%", at_most=33, detail=detail)


def time_beside(dope: ModuleType, folder: str, checkout: str) -> Figure:
    command = [sys.executable, __file__, folder, "--seconds"]
    environment = os.environ | {"PYTHONPATH": checkout}
    theirs = float(subprocess.check_output(command, env=environment).split()[-1])
    ours = scored(dope, *TIMED)[1]
    detail = f"{ours:.0f} s against {theirs:.0f} s"
    return Figure(
        "CPU time over the earlier one's", ours / theirs, "×", at_most=1.25, detail=detail
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--earlier")
    parser.add_argument("--seconds", action="store_true", help="only time one log")
    given = parser.parse_args()
    sys.path.insert(0, given.folder)
    module = importlib.import_module("dope")
    if given.seconds:
        print(scored(module, *TIMED)[1])
    else:
        for figure in accuracy(module):
            print(figure, flush=True)
        if given.earlier:
            print(time_beside(module, given.folder, given.earlier))
