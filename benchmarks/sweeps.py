"""Sweeps: the gain from a second worker, the driver's memory, and the answer to Ctrl-C."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import Figure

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


def start(folder: Path, workers: int, **study: object) -> psutil.Popen:
    (folder / "study.toml").write_text(STUDY.format(**study))
    command = [sys.executable, "-c", "from sketch_pe.cli import main; main()", "sweep"]
    command += [f"{folder}/study.toml", "--out", str(folder), "--workers", str(workers)]
    quiet = subprocess.DEVNULL
    return psutil.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True)


def whole_command(workers: int, **study: object) -> tuple[float, float]:
    """The seconds from start to exit, plots included, and the driver's peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        began, peak = time.perf_counter(), 0
        driver = start(Path(folder), workers, **study)
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(0.05)
        if driver.returncode:
            raise RuntimeError(f"The sweep ended with status {driver.returncode}.")
        return time.perf_counter() - began, peak


def seconds_to_stop(workers: int, **study: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        driver = start(Path(folder), workers, **study)
        while driver.poll() is None and len(list(Path(folder).glob("tasks/*/*.json"))) < 4:
            time.sleep(0.05)
        began = time.perf_counter()
        os.killpg(driver.pid, signal.SIGINT)
        driver.wait()
        return time.perf_counter() - began


def figures() -> Iterator[Figure]:
    whole_command(1, features="rbf", runs=1, steps=100)  # compiles
    dense = {"features": "rbf", "runs": 100, "steps": 5000}
    one, two = (whole_command(workers, **dense)[0] for workers in (1, 2))
    detail = f"{one:.1f} s and {two:.1f} s, whole commands"
    yield Figure("Sweep, two workers against one", one / two, "×", at_least=1.7, detail=detail)
    stop = max(seconds_to_stop(workers, **dense) for workers in (1, 2))
    yield Figure("Sweep, from Ctrl-C to exit", stop, " s", at_most=2)

    whole_command(1, features="tiles", runs=1, steps=100)
    few, many = (whole_command(2, features="tiles", runs=runs, steps=200) for runs in (100, 1000))
    detail = f"{few[1] / 2**20:.0f} MiB for 200 tasks, {many[1] / 2**20:.0f} MiB for 2,000"
    work = "Sweep, ten times the tasks"
    yield Figure(f"{work}: driver's memory", many[1] / few[1], "×", at_most=1.1, detail=detail)
    detail = f"{few[0]:.1f} s and {many[0]:.1f} s"
    yield Figure(f"{work}: time", many[0] / few[0], "×", at_most=10, detail=detail)
