"""`sweep`: the stages of a study, each of which computes only what the store lacks."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Literal, overload

from sketch_pe.core.checks import canonical_name
from sketch_pe.core.parallel import Pool, Processes, cluster, count_workers
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.types import Options
from sketch_pe.experiments.reports.folder import FORMATS, SweepResult, write_report
from sketch_pe.experiments.studies.parse import read_study
from sketch_pe.experiments.studies.study import Study, Task, Truth, digest
from sketch_pe.experiments.studies.values import several
from sketch_pe.experiments.work.cost import SweepCost, sweep_cost
from sketch_pe.experiments.work.scores import clock_task, measure, select
from sketch_pe.experiments.work.store import Record, Store
from sketch_pe.experiments.work.tasks import SETTINGS_PER_JOB, run_tasks
from sketch_pe.experiments.work.truths import compute_truth

StudyLike = str | os.PathLike[str] | Options
Job = Callable[[], Sequence[tuple[Task | Truth, Record]]]


@overload
def sweep(
    study: StudyLike,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    format: str | Sequence[str] | None = None,
    dry_run: Literal[False] = False,
) -> SweepResult: ...
@overload
def sweep(
    study: StudyLike,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    format: str | Sequence[str] | None = None,
    dry_run: Literal[True],
) -> SweepCost: ...
def sweep(
    study: StudyLike,
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    format: str | Sequence[str] | None = None,
    dry_run: bool = False,
) -> SweepResult | SweepCost:
    """Run a study, or resume it, and write its tables and plots under `out`.

    Args:
        study: A TOML file, or the same keys in a dict, which may hold your own objects.
        out: Where tasks and results go. Studies that share a folder share their tasks.
        workers: Local processes; one for each core by default.
        scheduler: The address of a Dask scheduler, to run there instead.
        progress: Show each stage's progress and time remaining on stderr.
        format: "pdf", "svg" or both, to save the plots so as well as in PNG.
        dry_run: Write nothing, and estimate the time and memory of what is left to do.

    Returns:
        A `SweepResult` with `summary`, `folder` and `computed`; from a dry run, a `SweepCost`.

    Notes:
        **The study.** Case, `-` for `_`, CRLF and a byte-order mark make no difference, and an
        unknown key is an error before any work. `initial_weights` is one vector, and not a grid.
        The limits are a 1 MiB file; 100 panels, or agents in one; 100,000 runs; 10⁹ steps; 1,000
        checkpoints; 10⁶ `n_states`, `n_rollouts` or `horizon`; 10,000 settings in a grid; 10⁶
        settings × checkpoints; 200 characters in a title; and 1,024 workers. A worker holds one
        run's features in memory.

        **Your own code.** Each run gets a fresh copy of each object, and a `seed` argument gets the
        run's seed. The global generators are seeded, and so is any that an env or a policy draws
        from. An env is refused if its first steps show it to differ each time that it is made. A
        learner's options are numbers, text, booleans or lists of them. "auto" is tuned afresh at
        each checkpoint, so give it few. It chooses its own features unless given some, and has no
        clock.

        **Scores.** A run has diverged after a `DivergenceError`, an overflow, or an error 1,000
        times that of predicting 0. It is left out of the means, and settings rank first by how many
        runs diverged. With a `behaviour`, `lambda_` is 0 unless given, and errors are taken at the
        behaviour's states in a built-in env and at the policy's in any other. "rmspbe" is √((b −
        Aw)ᵀC⁺(b − Aw)), with A = E[ρx(x − γ′x′)ᵀ], b = E[ρrx] and C = E[xxᵀ]. It is exact in the
        small built-in problems. Elsewhere it comes from a separate run of `n_states` steps, 20,000
        by default, which leaves a floor of about √(d/n_states) times the TD error's deviation.
        `evaluate` repeats any row of the results from its `seed` and options.

        **The clock** feeds each chosen setting one sample at a time, and reads it after each. A
        step lasts its mean CPU time or 1/`samples_per_second`, whichever is longer. Timings are
        stored, so take them on a quiet machine.

        **Resuming.** A changed grid is computed whole, and a new `title`, `select_from` or
        `against` only redraws. An upgrade renews the tasks that rely on a default or call sketch_pe
        from your code, and `task_versions` lists what computed the rest. A task with your own code
        is renewed if the code changes, or a file that it opened, or its outputs over a seeded run
        of 100 steps. Use a new folder after a change that none of those shows, as in a database.
        After editing a module in a running session, reload it. Two processes can share a folder,
        but repeat each other's work. A kill may leave a hidden `.partial` file, which is never
        read. Tables and plots are written again only if the study, its results or sketch_pe have
        changed, or if one of them has been edited or deleted.

        **On a cluster**, jobs carry their input and your modules, so no shared disk is needed.
        Workers may join or die at any time. A dry run gives `tasks`, `stored`, `cpu_seconds`,
        `worker_bytes` and `workers`, and leaves out start-up, plots and the clock.

        **Columns.** Every CSV row starts with `panel` and `label`. A missing number is an empty
        cell, and text that starts like a formula gets a leading apostrophe. Most errors have a
        `_stderr` column beside them.

        - NAME.csv: `env`, `features`, `agent`, the options, `chosen`, `stage` ("selection" or
          "report"), `run`, `seed`, `l1_norm`, `mean_rmse`, `final_rmse`, `diverged` and
          `divide_by_l1_norm`.
        - summary.csv: `env`, `features`, `agent`, the options, `mean_rmse`, `median_rmse`,
          `final_rmse`, `late_rmse` (after `select_from`), `runs`, `diverged_runs`, `settings`,
          `diverged_settings`, `l1_norm`, `cpu_seconds`, `seconds_per_sample`, `at_edge` and
          `divide_by_l1_norm`.
        - curves.csv: `step` and `rmse`.
        - sensitivity.csv: `option`, `value`, `mean_rmse`, `runs` and `diverged_runs`.

    Example:
        >>> from tempfile import mkdtemp
        >>> study = {"env": "PuddleWorld-v0", "agent": "td", "steps": 20, "n_states": 5}
        >>> spe.sweep(study | {"runs": 3}, out=mkdtemp(), dry_run=True).tasks  # 1 truth, 3 runs
        4
    """
    parsed = read_study(study)
    if dry_run:
        return sweep_cost([parsed], Path(out), count_workers(workers))
    return run_study(parsed, Path(out), workers, scheduler, progress, format)


def run_study(
    study: Study,
    out: Path,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
    format: str | Sequence[str] | None,
) -> SweepResult:
    formats = [canonical_name("format", f, FORMATS) for f in several("format", format or "png")]
    if workers is not None and scheduler is not None:
        raise ValueError("workers counts local processes, so leave it out with a scheduler.")
    if scheduler is not None or count_workers(workers) > 1:
        for own in study.own_parts():
            own.pack()
    store = Store(out)
    local = Processes(workers, reuse=not any(study.own_parts()))
    with nullcontext(local) if scheduler is None else cluster(scheduler) as pool:
        out.mkdir(parents=True, exist_ok=True)
        stages = Stages(study, store, pool, progress)
        stages.run("grids", partial(study.tasks, study.first_stage, study.whole_grids()))
        chosen = [select(store, study, p, label) for p in study.panels for label in p.grids]
        if study.selection_runs:
            winners = [(each.panel.setup, each.winner) for each in chosen]
            stages.run("winners", partial(study.tasks, "report", winners))
        timed = [clock_task(study, each) for each in chosen if each.panel.samples_per_second]
        stages.run("clocks", {digest(task): [task] for task in timed}.values)
    outcomes = [measure(store, study, selection) for selection in chosen]
    return write_report(study, outcomes, store, out, formats, computed=stages.computed)


class Stages:
    """Finds a study's true values, then hands out jobs a few at a time and stores each result."""

    def __init__(self, study: Study, store: Store, pool: Pool, progress: bool) -> None:
        self._name, self._store, self._pool = study.name, store, pool
        self._progress, self.computed = progress, 0
        missing = store.missing(study.truths())
        self._finish("true values", len(missing), (partial(compute_truth, t) for t in missing))
        self._truths = {digest(truth): store.read(truth) for truth in study.truths()}
        for record in self._truths.values():
            if "problem" in record:
                warnings.warn(record["problem"], RuntimeWarning, stacklevel=4)

    def run(self, stage: str, groups: Callable[[], Iterable[list[Task]]]) -> None:
        """Each group is the tasks of one run of one setup. They are never all held."""
        total = sum(len(self._store.missing(group)) for group in groups())
        self._finish(stage, total, (job for group in groups() for job in self._jobs(group)))

    def _jobs(self, group: list[Task]) -> Iterator[Job]:
        # Looked up again at the last moment, in case another process shares the folder.
        batches: list[list[Task]] = []
        for task in self._store.missing(group):
            if not batches or sum(each.grid.size for each in batches[-1]) >= SETTINGS_PER_JOB:
                batches.append([])
            batches[-1].append(task)
        for batch in batches:
            yield partial(run_tasks, batch, self._truths[digest(batch[0].setup.truth)])

    def _finish(self, stage: str, total: int, jobs: Iterable[Job]) -> None:
        if not total:
            return
        bar = progress_bar(f"{self._name}: {stage} ({total:,} tasks)", total, self._progress)
        with bar as advance, closing(self._pool.map(jobs)) as results:
            for finished in results:
                for task, record in finished:
                    self._store.write(task, record)
                self.computed += len(finished)
                advance(len(finished))
