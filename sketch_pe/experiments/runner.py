"""`sweep`: the stages of a study, each of which computes only what the store lacks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

from rich import progress as bars
from rich.console import Console

from sketch_pe.experiments.backends import Backend, Job, count_workers, open_backend
from sketch_pe.experiments.cost import SweepCost, sweep_cost
from sketch_pe.experiments.parse import read_study
from sketch_pe.experiments.plan import SETTINGS_PER_JOB, StagePlan, distinct, first_plan
from sketch_pe.experiments.report import SweepResult, write_report
from sketch_pe.experiments.scores import clock_task, measure, select
from sketch_pe.experiments.store import Record, Store, digest
from sketch_pe.experiments.study import Study
from sketch_pe.experiments.tasks import Task, compute_truth, run_tasks

Source = str | os.PathLike[str] | Mapping[str, Any]


@overload
def sweep(
    study: Source,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    dry_run: Literal[False] = False,
) -> SweepResult: ...
@overload
def sweep(
    study: Source,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    dry_run: Literal[True],
) -> SweepCost: ...
def sweep(
    study: Source,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    dry_run: bool = False,
) -> SweepResult | SweepCost:
    """Run a study, or resume it, and write its tables and plots under `out`.

    Args:
        study: A TOML file, or the same keys in a dict.
        out: Where tasks and results go. Studies that share a folder share their tasks.
        workers: Local processes; one for each core by default.
        scheduler: The address of a Dask scheduler, to run there instead.
        progress: Show each stage's progress and time remaining on stderr.
        dry_run: Write nothing, and estimate the time and memory of what is left to do.
    """
    parsed = read_study(study)
    if dry_run:
        return sweep_cost([parsed], Path(out), count_workers(workers))
    return run_study(parsed, Path(out), workers=workers, scheduler=scheduler, progress=progress)


def run_study(
    study: Study, out: Path, *, workers: int | None, scheduler: str | None, progress: bool
) -> SweepResult:
    if workers is not None and scheduler is not None:
        raise ValueError("workers counts local processes, so leave it out with a scheduler.")
    store = Store(out)
    with open_backend(count_workers(workers), scheduler) as backend, _bars(progress) as shown:
        out.mkdir(parents=True, exist_ok=True)
        stages = Stages(study, store, backend, shown)
        stages.find_truths()
        stages.run("grids", first_plan(study))
        chosen = [select(store, study, p, label) for p in study.panels for label in p.grids]
        if study.selection_runs:
            stages.run(
                "winners", StagePlan(study, "report", [(c.panel.problem, c.winner) for c in chosen])
            )
        timed = distinct(clock_task(study, c) for c in chosen if c.panel.samples_per_second)
        stages.run("clocks", [[task] for task in timed])
    outcomes = [measure(store, study, selection) for selection in chosen]
    return write_report(study, outcomes, store, out, computed=stages.computed)


class Stages:
    """Hands out a study's jobs a few at a time, and stores each result as it arrives."""

    def __init__(self, study: Study, store: Store, backend: Backend, shown: bars.Progress) -> None:
        self._study, self._store, self._backend, self._shown = study, store, backend, shown
        self._truths: dict[str, Record] = {}
        self.computed = 0

    def find_truths(self) -> None:
        truths = distinct(panel.problem.truth for panel in self._study.panels)
        missing = [truth for truth in truths if self._store.find(truth) is None]
        self._finish("true values", len(missing), (partial(compute_truth, t) for t in missing))
        self._truths = {digest(truth): self._store.read(truth) for truth in truths}

    def run(self, stage: str, groups: Iterable[list[Task]]) -> None:
        """Each group is the tasks of one run of one problem. `groups` is read twice."""
        total = sum(len(self._missing(group)) for group in groups)
        self._finish(stage, total, (job for group in groups for job in self._jobs(group)))

    def _missing(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if self._store.find(task) is None]

    def _jobs(self, group: list[Task]) -> Iterator[Job]:
        # Looked up again at the last moment, in case another process shares the folder.
        batches: list[list[Task]] = []
        for task in self._missing(group):
            if not batches or sum(each.grid.size for each in batches[-1]) >= SETTINGS_PER_JOB:
                batches.append([])
            batches[-1].append(task)
        for batch in batches:
            yield partial(run_tasks, batch, self._truths[digest(batch[0].problem.truth)])

    def _finish(self, stage: str, total: int, jobs: Iterable[Job]) -> None:
        if not total:
            return
        bar = self._shown.add_task(f"{self._study.name}: {stage}", total=total)
        with closing(self._backend(jobs)) as results:
            for finished in results:
                for task, record in finished:
                    self._store.write(task, record)
                self.computed += len(finished)
                self._shown.advance(bar, len(finished))
        self._shown.update(bar, completed=total)


def _bars(progress: bool) -> bars.Progress:
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, quiet=not progress),
        disable=not progress,
        refresh_per_second=2,
        # Tasks differ a thousandfold in cost, so only a long average means anything.
        speed_estimate_period=86_400,
    )
