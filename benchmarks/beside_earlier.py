"""Learning in this checkout, beside the same in an earlier one.

    python -m benchmarks.beside_earlier CHECKOUT [JOB ...]

Each checkout runs this file in a process of its own, and the two take turns at each job.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.learners import Work
from benchmarks.workloads import domain, fine_tiles, preset
from benchmarks.wrapper import drive, good_actions

ROUNDS = 12
# As slow as the earlier checkout, but for the noise of timing.
NO_SLOWER = 1.05
# What a step with a read may cost beside release 35ab64e's, whose learner was less accurate.
READ_COST = 1.25


def atd_l(features, steps):
    car = domain("MountainCar")
    return Work(car, features(car), steps).atd_l()[0]


def new_wrapper(read):
    actions = good_actions(20_000)
    make = partial(spe.SketchedEvaluator, gamma=0.99, seed=0)
    return lambda: drive(make(gym.make("MountainCar-v0")), actions, read)


def settled_wrapper():
    wrapper = spe.SketchedEvaluator(gym.make("MountainCar-v0"), gamma=0.99, seed=0)
    drive(wrapper, actions := good_actions(20_000), True)
    return partial(drive, wrapper, actions[:5000], True)


def energy(**options):
    return partial(spe.evaluate, domain("EnergyAllocation"), seed=0, **options)


# For each: what it is, what makes the job, and the most that it may take of the earlier time.
JOBS = {
    "tiles": (
        "ATD-L, 32,768 tiles",
        partial(atd_l, partial(fine_tiles, size=2**15), 50_000),
        1 / 1.2,
    ),
    "rbf": ("ATD-L, 1,024 RBFs", partial(atd_l, partial(preset, name="rbf"), 5000), 1 / 1.2),
    "wrapper": ("A new wrapper's first 20,000 steps", partial(new_wrapper, False), NO_SLOWER),
    "reads": ("The same, with a read after each", partial(new_wrapper, True), NO_SLOWER),
    "later-reads": ("Later steps, with a read after each", settled_wrapper, READ_COST),
    "energy": ("`evaluate` on Energy Allocation", energy, NO_SLOWER),
    "energy-atd": ("The same with ATD-L", partial(energy, agent="atd-l"), NO_SLOWER),
}


def serve():
    """Time each job that is named on a line of the input."""
    warnings.simplefilter("ignore")
    jobs = {}
    for name in map(str.strip, sys.stdin):
        job = jobs[name] = jobs.get(name) or JOBS[name][1]()
        start = time.process_time()
        job()
        print(time.process_time() - start, flush=True)


def worker(checkout):
    # -P keeps this file's folder off the path, so that the checkout's own code is imported.
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", __file__], env=environment, **pipes)


def seconds(process, name):
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def against(checkout, names=tuple(JOBS)):
    with worker(Path(__file__).parents[1]) as now, worker(Path(checkout).resolve()) as earlier:
        for name in names:
            rounds = [(seconds(now, name), seconds(earlier, name)) for _ in range(ROUNDS)]
            ours, theirs = map(min, zip(*rounds, strict=True))
            (work, _, most), detail = JOBS[name], f"{1e3 * ours:.1f} against {1e3 * theirs:.1f} ms"
            yield Figure(work, ours / theirs, "× the earlier time", None, round(most, 3), detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?")
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    given = parser.parse_args()
    if given.checkout is None:
        serve()
    else:
        figures = [*against(given.checkout, given.jobs or JOBS)]
        print(*figures, sep="\n")
        sys.exit(any(each.missed for each in figures))
