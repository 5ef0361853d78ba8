"""The learners of a study file, and the grid of options that each is to try."""

from collections.abc import Mapping
from typing import Any

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.core import checks
from sketch_pe.experiments.studies.study import Grid
from sketch_pe.experiments.studies.values import MAX_SETTINGS, axis, several, table, text, within

MAX_AGENTS = 100
MAX_SCORES = 10**6  # settings × checkpoints, which is the size of one stored task


def _options_of(agent: str) -> list[str]:
    """Not the seed, which is the run's, nor an array."""
    options = checks.keyword_options(AGENTS[agent])
    return [option for option in options if option not in ("seed", "initial_weights")]


def _all_options() -> list[str]:
    return sorted({option for agent in AGENTS for option in _options_of(agent)})


def shared_options(keys: Mapping[str, Any]) -> dict[str, list[Any]]:
    with within("agent_kwargs"):
        options = table("option", keys.get("agent_kwargs", {}), _all_options())
        return {name: axis(name, value) for name, value in options.items()}


def parse_grids(keys: Mapping[str, Any]) -> dict[str, Grid]:
    """Each agent's grid, by label: its own options, over those of agent_kwargs that it takes."""
    if "agent" not in keys:
        raise ValueError('The key agent is missing. Add, say, agent = ["td", "atd-l"].')
    entries = several("agent", keys["agent"])
    if len(entries) > MAX_AGENTS:
        raise ValueError(f"There are {len(entries):,} agents, and a panel may have {MAX_AGENTS}.")
    divided = keys.get("divide_by_l1_norm", [])
    scaled = {
        checks.canonical_name("option in divide_by_l1_norm:", name, _all_options())
        for name in (divided if isinstance(divided, list | tuple) else [divided])
    }
    grids: dict[str, Grid] = {}
    for entry in entries:
        label, agent, own = _agent(entry if isinstance(entry, Mapping) else {"name": entry})
        if label in grids:
            raise ValueError(f"Two agents are called {label!r}. Give each its own label.")
        takes = _options_of(agent)
        options = {name: v for name, v in keys["agent_kwargs"].items() if name in takes} | own
        grids[label] = Grid(agent, options, sorted(scaled & options.keys()))
    return grids


def _agent(entry: Mapping[str, Any]) -> tuple[str, str, dict[str, list[Any]]]:
    names = [value for key, value in entry.items() if str(key).lower() == "name"]
    if not names:
        raise ValueError(f'The agent {dict(entry)!r} has no name. Add, say, name = "atd-l".')
    agent = checks.canonical_name("agent", names[0], AGENTS)
    keys = table(f"{agent} option", entry, ["name", "label", *_options_of(agent)])
    label = text("label", keys.pop("label", agent))
    with within(f"Agent {label!r}"):
        return label, agent, {name: axis(name, v) for name, v in keys.items() if name != "name"}


def check_grid(grid: Grid, n_features: int, checkpoints: int) -> None:
    """Let the learner itself judge every value, without building every combination."""
    if grid.size > MAX_SETTINGS or grid.size * checkpoints > MAX_SCORES:
        raise ValueError(
            f"The grid has {grid.size:,} settings, at {checkpoints:,} checkpoints. The limits are "
            f"{MAX_SETTINGS:,} settings and {MAX_SCORES:,} scores a run. Use fewer."
        )
    for name in grid.divide_by_l1_norm:
        for value in grid.options[name]:
            checks.positive(f"{name}, to be divided by the l1 norm,", value, or_zero=True)
    for index in range(max(map(len, grid.options.values()), default=1)):
        setting = {name: values[index % len(values)] for name, values in grid.options.items()}
        make_agent(grid.agent, n_features, seed=0, **setting)
