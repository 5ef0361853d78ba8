"""What is left of a sweep will cost: timed on a slice of each kind of task, then scaled up."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from sketch_pe.core.checks import GIB
from sketch_pe.experiments.studies.study import Grid, Setup, Study, Task, Truth, digest
from sketch_pe.experiments.work.scores import select
from sketch_pe.experiments.work.store import Record, Store
from sketch_pe.experiments.work.tasks import SETTINGS_PER_JOB, EncodedRun, one_thread
from sketch_pe.experiments.work.truths import compute_truth

SLICE_LAMBDAS = 3
# The states, and the rollouts from each, that true values are timed on.
COMPILED_SLICE, STEPPED_SLICE = (200, 10), (20, 4)


@dataclass(frozen=True)
class SweepCost:
    """What a dry run of `sweep` returns. Print it for a sentence.

    Attributes:
        tasks: How many the study has, of which `stored` are done.
        cpu_seconds: An estimate for the rest, which `workers` would share.
        worker_bytes: An estimate of the memory that each worker needs.
    """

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
    stored, seconds = 0, 0.0
    with one_thread():
        for task, settled, sharing in (each for study in studies for each in _work(study, store)):
            if (key := digest(task)) in seen:
                continue
            seen.add(key)
            if settled and not store.missing([task]):
                stored += 1
            else:
                seconds += timer.seconds(task, sharing)
    return SweepCost(len(seen), stored, seconds, timer.peak_bytes, workers)


def _work(study: Study, store: Store) -> Iterator[tuple[Task | Truth, bool, int]]:
    """Each task, whether it is sure to be the one that runs, and how many share its encoding."""
    for panel in study.panels:
        setup, sharing = panel.setup, len(panel.grids)
        yield setup.truth, True, 1
        for label, grid in panel.grids.items():
            tasks = [Task(setup, seed, grid) for seed in study.seeds(study.first_stage)]
            yield from ((task, True, sharing) for task in tasks)
            if study.selection_runs:
                # Until selection is over, a setting from mid-grid stands in for the winner.
                middle = grid.narrowed({name: v[len(v) // 2] for name, v in grid.options.items()})
                over = not store.missing(tasks)
                winner = select(store, study, panel, label).winner if over else middle
                for seed in study.seeds("report"):
                    yield Task(setup, seed, winner), over, sharing


def _slice_of_truth(truth: Truth) -> tuple[Record, float]:
    # With no seed, the oracle cannot answer from its cache.
    small = replace(truth, seed=None)
    if truth.score != "rmse" or not (truth.n_states and truth.n_rollouts):
        ((_, record),) = compute_truth(small)  # which keeps to a small budget of its own
        return record, record["cpu_seconds"]
    is_compiled = isinstance(truth.env, str) and truth.policy is None
    most_states, most_rollouts = COMPILED_SLICE if is_compiled else STEPPED_SLICE
    states, rollouts = min(truth.n_states, most_states), min(truth.n_rollouts, most_rollouts)
    small = replace(small, n_states=states, n_rollouts=rollouts)
    compute_truth(replace(small, n_rollouts=1))
    ((_, record),) = compute_truth(small)
    exact = record["method"] == "exact"
    scale = 1 if exact else truth.n_states * truth.n_rollouts / (states * rollouts)
    if is_compiled:
        for key in "observations", "values":
            record[key] = (record[key] * -(-truth.n_states // states))[: truth.n_states]
    return record, record["cpu_seconds"] * scale


class Timer:
    """Times each slice once, after a first pass that compiles whatever it needs."""

    def __init__(self) -> None:
        self._truths: dict[Truth, tuple[Record, float]] = {}
        self._tasks: dict[str, float] = {}
        self._slice: tuple[Setup, EncodedRun, float] | None = None
        self.peak_bytes = 0.0

    def seconds(self, task: Task | Truth, sharing: int) -> float:
        if isinstance(task, Truth):
            return self._sample(task)[1]
        key = digest([task.setup, task.grid])
        if key not in self._tasks:
            self._tasks[key] = self._time_task(task.setup, task.grid, sharing)
        return self._tasks[key]

    def _sample(self, truth: Truth) -> tuple[Record, float]:
        """A stand-in for the true values, and the cost of the real ones."""
        if truth not in self._truths:
            self._truths[truth] = _slice_of_truth(truth)
        return self._truths[truth]

    def _time_task(self, setup: Setup, grid: Grid, sharing: int) -> float:
        run, encoding = self._slice_of(setup)
        # Each λ is a pass of its own, so a few tell the cost of all.
        lambdas = grid.options.get("lambda_", [])
        few = lambdas[:: -(-len(lambdas) // SLICE_LAMBDAS)] if lambdas else []
        part = replace(grid, options=grid.options | {"lambda_": few}) if few else grid
        run.errors(part)
        start = time.process_time()
        run.errors(part)
        seconds = (time.process_time() - start) * setup.checkpoints * grid.size / part.size
        results = 8 * grid.size * setup.checkpoints * (setup.truth.n_states or 0)
        self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss + results)
        return seconds + encoding / (1 if grid.size >= SETTINGS_PER_JOB else sharing)

    def _slice_of(self, setup: Setup) -> tuple[EncodedRun, float]:
        """One checkpoint's worth of a run, and the time to encode all of that run."""
        if self._slice is None or self._slice[0] != setup:
            self._slice = None  # never two in memory
            truth = self._sample(setup.truth)[0]
            EncodedRun(replace(setup, steps=1, checkpoints=1), 0, truth)
            start = time.process_time()
            run = EncodedRun(setup, 0, truth)
            self._slice = setup, run, time.process_time() - start
            run.thin()
        return self._slice[1:]
