"""The paper's figures as studies, and the protocols that run them at four sizes."""

import tomllib
from importlib.resources import files
from typing import NamedTuple

from sketch_pe.core import checks
from sketch_pe.experiments.studies.parse import parse_study
from sketch_pe.experiments.studies.study import Study
from sketch_pe.experiments.studies.values import axis

FIGURES = {str(number): f"figure-{number}" for number in range(1, 9)}
FIGURES |= {"sketches": "sketches", "rivals": "rivals"}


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
    keys = tomllib.loads(source.read_text("utf-8"))
    keys |= changes.keys
    keys["title"] += f" ({protocol})"
    grids = {name: axis(name, value) for name, value in keys["agent_kwargs"].items()}
    keys["agent_kwargs"] = {
        name: (changes.lambdas or values) if name == "lambda_" else values[:: changes.stride]
        for name, values in grids.items()
    }
    return parse_study(keys, f"{stem}-{protocol}")
