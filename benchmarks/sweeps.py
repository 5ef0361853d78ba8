"""Sweeps: shared work, the gain from a second worker, the driver's memory, and Ctrl-C."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import Figure, best_times
from sketch_pe.experiments.paper import figure_study
from sketch_pe.experiments.work.tasks import EncodedRun
from sketch_pe.experiments.work.truths import compute_truth

Command = Callable[[Path, int], psutil.Popen]

# Enough that start-up and plots, which a second worker cannot share, are a small part.
DENSE_RUNS = 150
STUDY = """
env = "sketch_pe/PuddleWorld-v0"
features = "{features}"
runs = {runs}
steps = {steps}
n_states = 500
n_rollouts = 10
agent = ["td", "atd-l"]
divide_by_l1_norm = ["alpha", "eta"]

[agent_kwargs]
lambda_ = [0.5, 0.9, 1]
alpha = {{ geomspace = [0.00078125, 3.2, 13] }}
eta = {{ geomspace = [0.000078125, 0.32, 13] }}
"""


def thirteen_etas() -> Iterator[Figure]:
    """On Figure 2's panels, with all 20 checkpoints scored at 2,000 states."""
    for panel in figure_study("2", "paper").panels:
        ((_, truth),) = compute_truth(replace(panel.setup.truth, n_rollouts=2))
        run = EncodedRun(panel.setup, 0, truth)
        grid = panel.grids["atd-l"].narrowed({"lambda_": 0.9})
        grids = [grid, grid.narrowed({"eta": 0.01})]
        every, one = best_times(*(partial(run.errors, each) for each in grids))
        work = f"Sweep, ATD-L's 13 η against one, {panel.setup.features['kind']}"
        detail = f"{every * 1e3:.0f} ms and {one * 1e3:.0f} ms a run"
        yield Figure(work, every / one, "×", at_most=2.5, detail=detail)


def start(out: Path, workers: int, *arguments: str) -> psutil.Popen:
    command = [sys.executable, "-c", "from sketch_pe.cli import main; main()", *arguments]
    command += ["--out", str(out), "--workers", str(workers)]
    quiet = subprocess.DEVNULL
    return psutil.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True)


def sweep(out: Path, workers: int, **study: object) -> psutil.Popen:
    (out / "study.toml").write_text(STUDY.format(**study))
    return start(out, workers, "sweep", str(out / "study.toml"))


def smoke(out: Path, workers: int) -> psutil.Popen:
    return start(out, workers, "reproduce", "2", "--protocol", "smoke")


def whole(command: Command, workers: int) -> tuple[float, float]:
    """The seconds from start to exit, plots included, and the driver's peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        began, peak = time.perf_counter(), 0
        driver = command(Path(folder), workers)
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(0.05)
        if driver.returncode:
            raise RuntimeError(f"The sweep ended with status {driver.returncode}.")
        return time.perf_counter() - began, peak


def seconds_to_stop(command: Command, workers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        driver = command(Path(folder), workers)
        while driver.poll() is None and len(list(Path(folder).glob("tasks/*/*.json"))) < 4:
            time.sleep(0.05)
        began = time.perf_counter()
        os.killpg(driver.pid, signal.SIGINT)
        driver.wait()
        return time.perf_counter() - began


def figures() -> Iterator[Figure]:
    # A background job ignores Ctrl-C, and the commands that it starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield from thirteen_etas()

    whole(smoke, 1)  # compiles
    yield Figure("Figure 2 at the smoke protocol", whole(smoke, 2)[0], " s", at_most=25)

    dense = partial(sweep, features="rbf", runs=DENSE_RUNS, steps=5000)
    stop = max(seconds_to_stop(dense, workers) for workers in (1, 2))
    yield Figure("Sweep, from Ctrl-C to exit", stop, " s", at_most=2)
    one, two = (whole(dense, workers)[0] for workers in (1, 2))
    detail = f"{one:.1f} s and {two:.1f} s, whole commands"
    yield Figure("Sweep, two workers against one", one / two, "×", at_least=1.7, detail=detail)

    few, many = (whole(partial(sweep, features="tiles", runs=n, steps=200), 2) for n in (30, 300))
    detail = f"{few[1] / 2**20:.0f} MiB for 60 tasks, {many[1] / 2**20:.0f} MiB for 600"
    work = "Sweep, ten times the tasks"
    yield Figure(f"{work}: driver's memory", many[1] / few[1], "×", at_most=1.1, detail=detail)
    detail = f"{few[0]:.1f} s and {many[0]:.1f} s"
    yield Figure(f"{work}: time", many[0] / few[0], "×", at_most=10, detail=detail)
