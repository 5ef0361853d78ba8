"""Timing and reporting for the benchmarks. A topic is a module whose `figures()` yields Figures."""

import time
from collections.abc import Callable
from dataclasses import dataclass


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
