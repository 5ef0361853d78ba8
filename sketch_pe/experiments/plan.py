"""The tasks of one stage of a study, without repeats and without holding them all."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from sketch_pe.experiments.store import digest
from sketch_pe.experiments.study import Grid, Problem, Study
from sketch_pe.experiments.tasks import Task

Item = TypeVar("Item")

# Small tasks travel together, to encode their run once. Large ones go alone, to spread evenly.
SETTINGS_PER_JOB = 50


def distinct(items: Iterable[Item]) -> list[Item]:
    return list({digest(item): item for item in items}.values())


class StagePlan:
    """Yields the tasks of one run of one problem at a time.

    Runs are the outer loop, so that cheap and dear tasks mix evenly and the time remaining holds.
    """

    def __init__(self, study: Study, stage: str, work: Iterable[tuple[Problem, Grid]]) -> None:
        self._study, self._stage = study, stage
        self._problems: dict[str, tuple[Problem, list[Grid]]] = {}
        for problem, grid in distinct(work):
            self._problems.setdefault(digest(problem), (problem, []))[1].append(grid)

    def __iter__(self) -> Iterator[list[Task]]:
        for run in range(self._study.n_runs(self._stage)):
            seed = self._study.run_seed(self._stage, run)
            for problem, grids in self._problems.values():
                yield [Task(problem, seed, grid) for grid in grids]


def first_plan(study: Study) -> StagePlan:
    work = [(panel.problem, grid) for panel in study.panels for grid in panel.grids.values()]
    return StagePlan(study, study.first_stage, work)
