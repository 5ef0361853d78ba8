"""A study's results as tidy rows, and those rows as CSV."""

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from sketch_pe.core.tables import write_csv
from sketch_pe.experiments.studies.study import Grid, Setting, Stage, Study
from sketch_pe.experiments.work.scores import Performance, Selection, stored_runs
from sketch_pe.experiments.work.store import Store

Row: TypeAlias = dict[str, Any]


def _names(selection: Selection) -> Row:
    return {"panel": selection.panel.title, "label": selection.label}


def _columns(study: Study) -> Setting:
    """An empty column for each option of the study, so that all rows have the same keys."""
    grids = [grid for panel in study.panels for grid in panel.grids.values()]
    return dict.fromkeys(sorted({option for grid in grids for option in grid.options}))


def _setup(selection: Selection) -> Row:
    setup = selection.panel.setup
    names = {"env": str(setup.truth.env), "features": str(setup.features["kind"])}
    return _names(selection) | names | {"agent": str(selection.grid.agent)}


def summary_rows(study: Study, outcomes: list[Performance]) -> Iterator[Row]:
    columns, score = _columns(study), study.score
    for outcome in outcomes:
        selection, errors = outcome.selection, outcome.selection.errors
        yield {
            **_setup(selection),
            **(columns | selection.setting),
            f"mean_{score}": float(outcome.error.mean[0]),
            f"mean_{score}_stderr": float(outcome.error.stderr[0]),
            f"median_{score}": outcome.median,
            f"final_{score}": float(outcome.curve.mean[-1]),
            f"final_{score}_stderr": float(outcome.curve.stderr[-1]),
            "runs": outcome.error.runs,
            "diverged_runs": int(outcome.error.diverged[0]),
            "settings": selection.grid.size,
            "diverged_settings": int((errors.diverged > 0).sum()),
            "l1_norm": outcome.l1_norm,
            "cpu_seconds": outcome.cpu_seconds,
            "seconds_per_sample": outcome.seconds_per_sample,
            f"late_{score}": float(outcome.late.mean[0]),
            f"late_{score}_stderr": float(outcome.late.stderr[0]),
            "at_edge": " ".join(selection.grid.edges(selection.setting)),
            "divide_by_l1_norm": " ".join(selection.grid.divide_by_l1_norm),
        }


def curve_rows(study: Study, outcomes: list[Performance]) -> Iterator[Row]:
    score = study.score
    for outcome in outcomes:
        steps, curve = outcome.selection.panel.setup.scored_steps, outcome.curve
        for step, error, stderr in zip(steps, curve.mean, curve.stderr, strict=True):
            yield _names(outcome.selection) | {
                "step": step,
                score: error,
                f"{score}_stderr": stderr,
            }


def sensitivity_rows(study: Study, outcomes: list[Performance]) -> Iterator[Row]:
    score = study.score
    for selection in (outcome.selection for outcome in outcomes):
        errors = selection.errors
        mean, stderr = errors.mean, errors.stderr
        for option, values in selection.grid.options.items():
            if len(values) == 1:
                continue
            for value, best in zip(values, selection.sensitivity(option), strict=True):
                yield _names(selection) | {
                    "option": option,
                    "value": value,
                    f"mean_{score}": mean[best],
                    f"mean_{score}_stderr": stderr[best],
                    "runs": errors.runs,
                    "diverged_runs": errors.diverged[best],
                }


def run_rows(study: Study, outcomes: list[Performance], store: Store) -> Iterator[Row]:
    """One row for each setting on each run."""
    columns, score = _columns(study), study.score
    for selection in (outcome.selection for outcome in outcomes):
        setup, chosen = _setup(selection), selection.setting
        stages: dict[Stage, Grid] = {"report": selection.winner, study.first_stage: selection.grid}
        for stage, grid in stages.items():
            settings = grid.settings()
            for run in stored_runs(store, study, stage, selection.panel, grid):
                means = run.rmse.mean(axis=1)
                for setting, mean, final in zip(settings, means, run.rmse[:, -1], strict=True):
                    yield {
                        **setup,
                        **(columns | setting),
                        "chosen": setting == chosen,
                        "stage": stage,
                        "run": run.number,
                        "seed": run.seed,
                        "l1_norm": run.record["l1_norm"],
                        f"mean_{score}": mean,
                        f"final_{score}": final,
                        "diverged": math.isnan(mean),
                        "divide_by_l1_norm": " ".join(grid.divide_by_l1_norm),
                    }


def write_rows(path: Path, rows: Iterator[Row]) -> None:
    """No rows make no file."""
    if first := next(rows, None):
        write_csv(path, first, (row.values() for row in chain([first], rows)), style=".7g")
