"""`sketch-pe sweep` and `sketch-pe reproduce`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sketch_pe.cli.output import note, print_json, print_table

if TYPE_CHECKING:
    from sketch_pe.core.report import Report
    from sketch_pe.experiments.studies.study import Study

Out = Annotated[
    Path, typer.Option(help="The folder for results. Use it again to resume or to share tasks.")
]
Workers = Annotated[int | None, typer.Option(help="Local processes. [default: one for each core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only estimate the time and memory of what is left.")
]
Progress = Annotated[bool, typer.Option(help="Show progress and the time remaining on stderr.")]
Format = Annotated[
    list[str] | None, typer.Option(help="Also save the plots as pdf or svg. Repeat it for both.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def sweep(
    study: Annotated[Path, typer.Argument(help="The study, as a TOML file.")],
    out: Out = Path("out"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
    progress: Progress = True,
    json: Json = False,
    format: Format = None,
) -> None:
    """Compare learners over envs, features, parameter grids and runs."""
    from sketch_pe.experiments.studies.parse import read_study

    _carry_out([read_study(study)], out, workers, scheduler, dry_run, progress, json, format)


def reproduce(
    figure: Annotated[
        str, typer.Argument(help="1 to 8, sketches (Section 4), rivals (at their best), or all.")
    ],
    protocol: Annotated[str, typer.Option(help="smoke, quick, standard or paper.")] = "quick",
    out: Out = Path("out"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
    progress: Progress = True,
    json: Json = False,
    format: Format = None,
) -> None:
    """Reproduce a figure of Pan, Azer and White's paper."""
    from sketch_pe.experiments.paper import figure_names, figure_study

    studies = [figure_study(name, protocol) for name in figure_names(figure)]
    _carry_out(studies, out, workers, scheduler, dry_run, progress, json, format)


def _carry_out(
    studies: "list[Study]",
    out: Path,
    workers: int | None,
    scheduler: str | None,
    dry_run: bool,
    progress: bool,
    json: bool,
    format: list[str] | None,
) -> None:
    from sketch_pe.core.parallel import count_workers
    from sketch_pe.experiments.runner import run_study
    from sketch_pe.experiments.work.cost import sweep_cost

    if dry_run:
        cost = sweep_cost(studies, out, count_workers(workers))
        if json:
            print_json(asdict(cost))
        else:
            print(cost)
        return
    rows = []
    for study in studies:
        try:
            result = run_study(study, out, workers, scheduler, progress, format)
        except (KeyboardInterrupt, OSError):
            note(f"Stopped. Any finished tasks are kept in {out}, and the same command resumes.")
            raise
        rows += [{"study": study.name} | row for row in result.summary]
        if not json:
            _print_summary(result.panel_reports)
        note(f"Computed {result.computed:,} tasks. The tables and plots are in {result.folder}.")
    if json:
        print_json([{name: _or_null(value) for name, value in row.items()} for row in rows])


def _or_null(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_summary(panels: "list[Report]") -> None:
    for title, columns, rows, notes, _ in panels:
        print(title)
        # The settings go beneath the table, where a narrow terminal cannot break their numbers.
        print_table([columns[0], *columns[2:]], [[row[0], *row[2:]] for row in rows])
        chosen = [f"{label} chose {setting}" for label, setting, *_ in rows if setting]
        print(*chosen, *notes, "", sep="\n")
