"""`sketch-pe reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from sketch_pe.cli.sweep import DryRun, Format, Json, Out, Progress, Scheduler, Workers, carry_out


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
    carry_out(studies, out, workers, scheduler, dry_run, progress, json, format)
