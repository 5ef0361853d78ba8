"""The paper's figures as studies, and the protocols that run them at four sizes."""

import tomllib
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

from sketch_pe import checks
from sketch_pe.experiments.parse import parse_study
from sketch_pe.experiments.study import Grid, Panel, Study

FIGURES = {str(number): f"figure-{number}" for number in range(1, 9)} | {"sketches": "sketches"}


class Protocol(NamedTuple):
    """What to change in a figure's file, which holds the paper's own protocol."""

    keys: dict[str, int]
    lambdas: list[float] | None = None
    stride: int = 1  # keep every so many values of the other grids


PROTOCOLS = {
    "smoke": Protocol(
        {"runs": 2, "steps": 120, "checkpoints": 4, "n_states": 30, "n_rollouts": 3}, [0.9], 6
    ),
    "quick": Protocol(
        {"runs": 5, "selection_runs": 2, "checkpoints": 10, "n_states": 500, "n_rollouts": 100},
        [0.5, 0.9, 1],
        2,
    ),
    "standard": Protocol({"selection_runs": 3}),
    "paper": Protocol({}),
}


def figure_names(figure: str) -> list[str]:
    name = checks.canonical_name("figure", figure, [*FIGURES, "all"])
    return list(FIGURES) if name == "all" else [name]


def figure_study(figure: str, protocol: str) -> Study:
    stem = checks.choose("figure", figure, FIGURES)
    protocol = checks.canonical_name("protocol", protocol, PROTOCOLS)
    changes = PROTOCOLS[protocol]
    source = files("sketch_pe.experiments").joinpath("figures", f"{stem}.toml")
    study = parse_study(
        tomllib.loads(source.read_text("utf-8")) | changes.keys, f"{stem}-{protocol}"
    )
    panels = [_coarser(panel, changes) for panel in study.panels]
    return replace(study, title=f"{study.title} ({protocol})", panels=panels)


def _coarser(panel: Panel, protocol: Protocol) -> Panel:
    def thinned(grid: Grid) -> Grid:
        options: dict[str, list[Any]] = {
            name: (protocol.lambdas or values) if name == "lambda_" else values[:: protocol.stride]
            for name, values in grid.options.items()
        }
        return replace(grid, options=options)

    return replace(panel, grids={label: thinned(grid) for label, grid in panel.grids.items()})
