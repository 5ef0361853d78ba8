"""`sketch-pe sweep` and `sketch-pe reproduce`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from sketch_pe.cli.options import Json
from sketch_pe.cli.output import note, print_json

if TYPE_CHECKING:
    from sketch_pe.experiments.studies.study import Study


class Running(NamedTuple):
    out: Annotated[
        Path, Option(help="The folder for results. Give it again to resume, or to share work.")
    ] = Path("out")
    workers: Annotated[int | None, Option(help="Processes to use. [default: all cores]")] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
    ] = None
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate the time and memory of what is left.")
    ] = False
    progress: Annotated[bool, Option(help="Show progress and the time remaining.")] = True
    as_json: Json = False
    format: Annotated[
        list[str] | None, Option(metavar="pdf|svg", help="A format for the plots, besides PNG.")
    ] = None


def sweep(
    study: Annotated[Path, Argument(help="The study, as a TOML file.")], how: Running
) -> None:
    """Compare learners over envs, features, settings and runs."""
    from sketch_pe.experiments.studies.parse import read_study

    _carry_out([read_study(study)], how)


def reproduce(
    figure: Annotated[
        str, Argument(help="1 to 8; sketches, for Section 4; rivals, for later methods; or all.")
    ],
    protocol: Annotated[
        str, Option(help="From the shortest to the longest: smoke, quick, standard or paper.")
    ] = "quick",
    *,
    how: Running,
) -> None:
    """Reproduce a figure of Pan, Azer and White's paper."""
    from sketch_pe.experiments.paper import figure_names, figure_study

    _carry_out([figure_study(name, protocol) for name in figure_names(figure)], how)


def _carry_out(studies: "list[Study]", how: Running) -> None:
    from sketch_pe.core.parallel import count_workers
    from sketch_pe.experiments.runner import run_study
    from sketch_pe.experiments.work.cost import sweep_cost

    out, workers, scheduler, dry_run, progress, as_json, format = how
    if dry_run:
        cost = sweep_cost(studies, out, count_workers(workers))
        if as_json:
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
        if not as_json:
            print(result, end="\n\n")
        note(f"Computed {result.computed:,} tasks. The tables and plots are in {result.folder}.")
    if as_json:
        print_json(rows)
