"""Whether the memory of `evaluate` with no options grows from 10⁶ steps to 10⁷. It needs Linux."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.yardstick import TASKS

# A table, a Box that is stepped from Python, and a Box that runs compiled.
NAMES = ("ring-long", "drift", "puddle-world")


def _evaluate(name: str, steps: int) -> float:
    task = TASKS[name]
    spe.evaluate(task.world.env(), task.world.policy(0), gamma=task.gamma, steps=steps, seed=0)
    # Unlike getrusage's, this peak is not inherited from the parent.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def peak_mib(name: str, steps: int) -> float:
    """The peak resident memory of a fresh process, which counts what compiled code holds too."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_evaluate, name, steps).result()


def figures() -> Iterator[Figure]:
    for name in NAMES:
        # The first run may compile, which would flatter the ratio.
        _, short, long = (peak_mib(name, steps) for steps in (10**6, 10**6, 10**7))
        work, detail = f"{name}: peak memory, 10⁷ steps", f"{long:.0f} MiB against {short:.0f}"
        yield Figure(work, long / short, "× that of 10⁶", at_most=1.05, detail=detail)
