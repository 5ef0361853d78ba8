"""From stored curves to each learner's chosen setting, its error and its sensitivity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.experiments.studies.study import Grid, Panel, Setting, Stage, Study, Task
from sketch_pe.experiments.work.store import Record, Store


class RunningMeans:
    """Running means and standard errors by Welford's method. NaN counts as diverged."""

    def __init__(self, size: int) -> None:
        self.runs = 0
        self.diverged = np.zeros(size, np.int64)
        self._mean, self._squares = np.zeros(size), np.zeros(size)

    def add(self, values: Vector) -> None:
        self.runs += 1
        self.diverged += np.isnan(values)
        step = np.nan_to_num(values - self._mean)
        with np.errstate(over="ignore"):
            self._mean += step / np.maximum(self.runs - self.diverged, 1)
            self._squares += step * np.nan_to_num(values - self._mean)

    @property
    def mean(self) -> Vector:
        return np.where(self.diverged < self.runs, self._mean, np.nan)

    @property
    def stderr(self) -> Vector:
        finished = self.runs - self.diverged
        return np.sqrt(self._squares / np.where(finished > 1, finished * (finished - 1), np.nan))

    def ranking(self) -> Indices:
        """Best first: the fewest diverged runs, and among those the least mean."""
        return np.lexsort((self.mean, self.diverged))


class StoredRun(NamedTuple):
    number: int
    seed: int
    record: Record
    rmse: Matrix  # (settings, checkpoints); a diverged setting's row is NaN throughout


def stored_runs(
    store: Store, study: Study, stage: Stage, panel: Panel, grid: Grid
) -> Iterator[StoredRun]:
    for number, seed in enumerate(study.seeds(stage)):
        record = store.read(Task(panel.setup, seed, grid))
        rmse = np.array(record["rmse"], dtype=np.float64)
        rmse[np.isnan(rmse).any(axis=1)] = np.nan
        yield StoredRun(number, seed, record, rmse)


@dataclass(frozen=True)
class Selection:
    """One learner's grid on one panel, as the first stage's runs scored it."""

    panel: Panel
    label: str
    best: int
    errors: RunningMeans  # of each setting's mean RMSE over the whole curve
    cpu_seconds: float

    @property
    def grid(self) -> Grid:
        return self.panel.grids[self.label]

    @property
    def setting(self) -> Setting:
        return self.grid.settings()[self.best]

    @property
    def winner(self) -> Grid:
        return self.grid.narrowed(self.setting)

    def sensitivity(self, option: str) -> list[int]:
        """For each value of `option`, the best setting that has it."""
        settings = self.grid.settings()
        best = {settings[index][option]: int(index) for index in self.errors.ranking()[::-1]}
        return [best[value] for value in self.grid.options[option]]


def _counted(panel: Panel) -> Mask:
    return np.array(panel.setup.scored_steps) > panel.select_from * panel.setup.steps


def select(store: Store, study: Study, panel: Panel, label: str) -> Selection:
    """The paper's rule: the least RMSE summed over the steps, from `select_from` of the run on."""
    grid, counted = panel.grids[label], _counted(panel)
    scores, errors, seconds = RunningMeans(grid.size), RunningMeans(grid.size), 0.0
    for run in stored_runs(store, study, study.first_stage, panel, grid):
        scores.add(run.rmse[:, counted].mean(axis=1))
        errors.add(run.rmse.mean(axis=1))
        seconds += run.record["cpu_seconds"]
    return Selection(panel, label, int(scores.ranking()[0]), errors, seconds)


@dataclass(frozen=True)
class Performance:
    """How a chosen setting did on the reported runs."""

    selection: Selection
    curve: RunningMeans  # of the RMSE at each checkpoint
    error: RunningMeans  # of the mean RMSE over the curve
    late: RunningMeans  # and over the part of it that chose the setting
    median: float
    l1_norm: float
    cpu_seconds: float
    seconds_per_sample: float | None


def measure(store: Store, study: Study, selection: Selection) -> Performance:
    panel, fresh = selection.panel, study.selection_runs > 0
    grid, row = (selection.winner, 0) if fresh else (selection.grid, selection.best)
    curve, error, finished = RunningMeans(panel.setup.checkpoints), RunningMeans(1), []
    late, l1_norm, seconds = RunningMeans(1), 0.0, selection.cpu_seconds
    for run in stored_runs(store, study, "report", panel, grid):
        mean = run.rmse[row].mean(keepdims=True)
        curve.add(run.rmse[row])
        error.add(mean)
        late.add(run.rmse[row, _counted(panel)].mean(keepdims=True))
        finished += mean[~np.isnan(mean)].tolist()
        l1_norm += run.record["l1_norm"] / study.runs
        seconds += run.record["cpu_seconds"] if fresh else 0.0
    per_sample = None
    if panel.samples_per_second:
        timed = store.read(clock_task(study, selection))
        per_sample, seconds = timed["seconds_per_sample"], seconds + timed["cpu_seconds"]
    median = float(np.median(finished)) if finished else np.nan
    return Performance(selection, curve, error, late, median, l1_norm, seconds, per_sample)


def clock_task(study: Study, selection: Selection) -> Task:
    return Task(selection.panel.setup, study.seeds("report")[0], selection.winner, "clock")
