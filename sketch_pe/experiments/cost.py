"""What is left of a sweep will cost: timed on a slice of each kind of task, then scaled up."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from sketch_pe.core.checks import GIB
from sketch_pe.experiments.plan import SETTINGS_PER_JOB
from sketch_pe.experiments.scores import select
from sketch_pe.experiments.store import Record, Store, digest
from sketch_pe.experiments.study import Grid, Panel, Problem, Study, Truth
from sketch_pe.experiments.tasks import EncodedRun, Task, compute_truth, one_thread

SLICE_LAMBDAS = 3
SLICE_STATES = 200
SLICE_ROLLOUTS = 10


@dataclass(frozen=True)
class SweepCost:
    tasks: int
    stored: int
    cpu_seconds: float
    worker_bytes: float
    workers: int

    def __str__(self) -> str:
        return (
            f"{self.tasks:,} tasks, of which {self.stored:,} are stored. The rest need about "
            f"{_duration(self.cpu_seconds)} of CPU: {_duration(self.cpu_seconds / self.workers)} "
            f"at best with workers = {self.workers}, "
            f"and {self.worker_bytes / GIB:.1f} GiB for each."
        )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def sweep_cost(studies: list[Study], out: Path, workers: int) -> SweepCost:
    store, timer = Store(out), Timer()
    seen: set[str] = set()
    tasks, stored, seconds = 0, 0, 0.0
    with one_thread():
        for study in studies:
            for key, found, cost in _work(study, store, timer):
                if key not in seen:
                    seen.add(key)
                    tasks, stored = tasks + 1, stored + found
                    seconds += 0.0 if found else cost()
    return SweepCost(tasks, stored, seconds, timer.peak_bytes, workers)


def _work(
    study: Study, store: Store, timer: "Timer"
) -> Iterator[tuple[str, bool, Callable[[], float]]]:
    """Each task's name, whether it is stored, and a function that gives its cost."""
    for panel in study.panels:
        problem, truth = panel.problem, panel.problem.truth
        yield digest(truth), store.find(truth) is not None, partial(timer.truth, truth)
        for label, grid in panel.grids.items():
            stages, known = {study.first_stage: grid}, True
            if study.selection_runs:
                stages["report"], known = _winner(store, study, panel, label)
            for stage, tried in stages.items():
                cost = partial(timer.task, problem, tried, len(panel.grids))
                for run in range(study.n_runs(stage)):
                    task = Task(problem, study.run_seed(stage, run), tried)
                    found = (known or tried is grid) and store.find(task) is not None
                    yield digest(task), found, cost


def _winner(store: Store, study: Study, panel: Panel, label: str) -> tuple[Grid, bool]:
    """The chosen setting if selection is over, or else one from mid-grid to stand in for it."""
    grid = panel.grids[label]
    seeds = (study.run_seed("selection", run) for run in range(study.selection_runs))
    if all(store.find(Task(panel.problem, seed, grid)) for seed in seeds):
        return select(store, study, panel, label).winner, True
    return grid.narrowed({name: v[len(v) // 2] for name, v in grid.options.items()}), False


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


class Timer:
    """Times each slice once, after a first pass that compiles whatever it needs."""

    def __init__(self) -> None:
        self._truths: dict[Truth, tuple[Record, float]] = {}
        self._tasks: dict[str, float] = {}
        self._slice: tuple[Problem, EncodedRun, float] | None = None
        self.peak_bytes = 0.0

    def truth(self, truth: Truth) -> float:
        return self._sample(truth)[1]

    def task(self, problem: Problem, grid: Grid, sharing: int) -> float:
        key = digest([problem, grid])
        if key not in self._tasks:
            self._tasks[key] = self._time_task(problem, grid, sharing)
        return self._tasks[key]

    def _sample(self, truth: Truth) -> tuple[Record, float]:
        """A stand-in for the true values, and the cost of the real ones."""
        if truth not in self._truths:
            states, rollouts = (
                min(truth.n_states, SLICE_STATES),
                min(truth.n_rollouts, SLICE_ROLLOUTS),
            )
            # With no seed, the oracle cannot answer from its cache.
            small = replace(truth, n_states=states, n_rollouts=rollouts, seed=None)
            compute_truth(replace(small, n_rollouts=1))
            ((_, record),) = compute_truth(small)
            exact = record["stderr"] == 0
            scale = 1 if exact else truth.n_states * truth.n_rollouts / (states * rollouts)
            copies = -(-truth.n_states // states)
            full = {
                key: (record[key] * copies)[: truth.n_states] for key in ("observations", "values")
            }
            self._truths[truth] = full, record["cpu_seconds"] * scale
        return self._truths[truth]

    def _time_task(self, problem: Problem, grid: Grid, sharing: int) -> float:
        run, encoding = self._slice_of(problem)
        # Each λ is a pass of its own, so a few tell the cost of all.
        lambdas = grid.options.get("lambda_", [])
        few = lambdas[:: -(-len(lambdas) // SLICE_LAMBDAS)] if lambdas else []
        part = replace(grid, options=grid.options | {"lambda_": few}) if few else grid
        run.errors(part)
        seconds = _seconds(partial(run.errors, part)) * problem.checkpoints * grid.size / part.size
        results = 8 * grid.size * problem.checkpoints * problem.truth.n_states
        self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss + results)
        return seconds + encoding / (1 if grid.size >= SETTINGS_PER_JOB else sharing)

    def _slice_of(self, problem: Problem) -> tuple[EncodedRun, float]:
        """One checkpoint's worth of a run, and the time to encode all of that run."""
        if self._slice is None or self._slice[0] != problem:
            self._slice = None  # never two in memory
            truth = self._sample(problem.truth)[0]
            EncodedRun(replace(problem, steps=1, checkpoints=1), 0, _first_state(truth))
            start = time.process_time()
            run = EncodedRun(problem, 0, truth)
            self._slice = problem, run, time.process_time() - start
            run.thin()
        return self._slice[1:]


def _first_state(truth: Record) -> Record:
    return {key: values[:1] for key, values in truth.items()}
