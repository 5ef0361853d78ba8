"""Timing and reporting for the benchmarks. A topic is a module whose `figures()` yields Figures."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# What any program that does this work must import. `import scipy` alone loads none of SciPy.
IMPORTS = "import gymnasium, numba, scipy.linalg, scipy.sparse"
COMMAND = "from sketch_pe.cli import main; main()"


@dataclass(frozen=True)
class Figure:
    work: str
    measured: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        low = self.at_least is not None and not self.measured >= self.at_least
        return low or (self.at_most is not None and not self.measured <= self.at_most)

    @property
    def gap(self) -> float | None:
        """How many times worse than its target it is. Below 1, the target is met."""
        gaps = [] if self.at_most is None else [self.measured / self.at_most]
        gaps += [] if self.at_least is None else [self.at_least / self.measured]
        return max(gaps, default=None)

    def __str__(self) -> str:
        bounds = [("≥", self.at_least), ("≤", self.at_most)]
        target = ", ".join(f"{sign} {bound:,g}" for sign, bound in bounds if bound is not None)
        value = f"{self.measured:,.0f}" if self.measured >= 100 else f"{self.measured:.3g}"
        verdict = " (missed)" if self.missed else ""
        return f"| {self.work} | {value}{self.unit} | {target}{verdict} | {self.detail} |"


def best_times(
    *jobs: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """The least time of each job, in seconds of CPU by default.

    The jobs take turns, so that a change in the machine's speed touches both sides of a ratio.
    One more round than `repeats` is run, since the first may compile.
    """
    best = [float("inf")] * len(jobs)
    for _ in range(repeats + 1):
        for index, job in enumerate(jobs):
            start = clock()
            job()
            best[index] = min(best[index], clock() - start)
    return best


def process(code: str, *arguments: object, **variables: str) -> Callable[[], object]:
    """A job that runs `code` in a new process, on one thread. Time it by `children_time`.

    Python may keep its bytecode, as it does for an installed package.
    """
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": ""}
    env = os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"} | variables
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    return lambda: subprocess.run(command, env=env, check=True, capture_output=True)


def children_time() -> float:
    """The seconds of CPU that finished child processes have taken."""
    times = os.times()
    return times.children_user + times.children_system
