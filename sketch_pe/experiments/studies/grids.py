"""The learners of a study, built-in or the user's own, and the options that each is to try."""

from collections.abc import Collection, Mapping
from typing import cast

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.base import Agent
from sketch_pe.core import checks
from sketch_pe.evaluation.request import AGENT_NAMES, AUTO, off_policy_options
from sketch_pe.experiments.studies.defaults import by_rule, relied_on
from sketch_pe.experiments.studies.own import Own, is_reference, parameters_of, resolved
from sketch_pe.experiments.studies.study import Grid, Setting
from sketch_pe.experiments.studies.values import MAX_SETTINGS, axis, several, table, text, within

MAX_AGENTS = 100
MAX_SCORES = 10**6  # settings × checkpoints, which is the size of one stored task
# The tables have these columns beside the options.
COLUMNS = {"panel", "env", "features", "agent", "chosen", "stage", "run", "runs", "l1_norm"}
PROTOCOL = ("n_features", "update", "weights", "predict")
# What a learner may raise when its weights grow without bound.
BLOW_UPS = (checks.DivergenceError, FloatingPointError, OverflowError)


def parse_grids(keys: Mapping[str, object], shared: list[object]) -> dict[str, Grid]:
    """Each agent's grid, by label: its own options, over those in `shared` that it takes."""
    if "agent" not in keys:
        raise ValueError('The key agent is missing. Add, say, agent = ["td", "atd-l"].')
    entries = several("agent", keys["agent"])
    if len(entries) > MAX_AGENTS:
        raise ValueError(f"There are {len(entries):,} agents, and a panel may have {MAX_AGENTS}.")
    agents = [_agent(each if isinstance(each, Mapping) else {"name": each}) for each in entries]
    known = {name for agent in [*AGENTS, AUTO] for name in _options_of(agent)[0]}
    known |= {name for _, agent, own in agents for name in [*_options_of(agent)[0], *own]}
    with within("agent_kwargs"):
        common = {k: v for each in shared for k, v in table("option", each, sorted(known)).items()}
    divided = keys.get("divide_by_l1_norm", [])
    scaled = {
        checks.canonical_name("option in divide_by_l1_norm:", name, sorted(known))
        for name in (divided if isinstance(divided, list | tuple) else [divided])
    }
    grids: dict[str, Grid] = {}
    for label, agent, own in agents:
        if label in grids:
            raise ValueError(f"Two agents are called {label!r}. Give each its own label.")
        takes, _ = _options_of(agent)
        given = {name: value for name, value in common.items() if name in takes} | own
        if "behaviour" in keys and isinstance(agent, str):
            given = off_policy_options(agent, given)
        is_own = isinstance(agent, Own)
        with within(f"Agent {label!r}"):
            options = {name: axis(name, value, is_own=is_own) for name, value in given.items()}
        defaults = _defaults(agent, options, "features" in keys)
        grids[label] = Grid(agent, options, sorted(scaled & options.keys()), defaults or None)
    return grids


def _agent(entry: Mapping[str, object]) -> tuple[str, str | Own, dict[str, object]]:
    names = [value for key, value in entry.items() if str(key).lower() == "name"]
    if not names:
        raise ValueError(f'The agent {dict(entry)!r} has no name. Add, say, name = "atd-l".')
    agent = _learner(names[0])
    takes, takes_any = _options_of(agent)
    others = [key for key in entry if takes_any and isinstance(key, str) and key != "seed"]
    keys = table(f"{agent} option", entry, ["name", "label", *takes, *others])
    del keys["name"]
    if clash := COLUMNS & keys.keys():
        raise ValueError(f"{min(clash)} names a column of the tables. Rename {agent}'s option.")
    short = str(agent).rpartition(":")[2].rpartition(".")[2]
    return text("label", keys.pop("label", short)), agent, keys


def _defaults(agent: str | Own, options: Collection[str], has_features: bool) -> dict[str, object]:
    if isinstance(agent, Own):
        return {}  # They are part of its code.
    if agent == AUTO:
        return {"agent": by_rule(), "features": "given" if has_features else "chosen"}
    return relied_on(agent, AGENTS[agent], options)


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
    for setting in grid.covering_settings():
        if grid.agent == AUTO:
            checks.positive("max_gib", setting.get("max_gib", 1))
        else:
            make_learner(grid.agent, n_features, 0, setting)


def _learner(entry: object) -> str | Own:
    if isinstance(entry, str) and not is_reference(entry):
        return checks.canonical_name("agent", entry, AGENT_NAMES)
    found, name = resolved(entry)
    for built_in, kind in AGENTS.items():
        if found is kind:
            return built_in
    if not (callable(found) or hasattr(found, "update")):
        raise ValueError(
            f"An agent is a name, module:name, a learner's class or a learner, not {found!r}."
        )
    return Own(found, name)


def _is_built(learner: object) -> bool:
    return hasattr(learner, "update") and not isinstance(learner, type)


def _options_of(agent: str | Own) -> tuple[list[str], bool]:
    """As `parameters_of`, but not the seed, which is the run's."""
    if agent == AUTO:
        return ["max_gib"], False
    build = agent.fresh() if isinstance(agent, Own) else AGENTS[agent]
    named, takes_any = ([], False) if _is_built(build) else parameters_of(build)
    return [name for name in named if name != "seed"], takes_any


def make_learner(agent: str | Own, n_features: int, seed: int, setting: Setting) -> Agent:
    if not isinstance(agent, Own):
        return make_agent(agent, n_features, seed=seed, **setting)
    learner = agent.fresh()
    if not _is_built(learner):
        learner = agent.built(learner, n_features, seed, setting)
    if lacking := [name for name in PROTOCOL if name not in dir(learner)]:
        raise ValueError(f"{agent} has no {' or '.join(lacking)}. It needs {', '.join(PROTOCOL)}.")
    if learner.n_features != n_features:
        raise ValueError(
            f"{agent} takes {learner.n_features} features, but there are {n_features:,}. "
            "Give its class, which is built as Class(n_features, **options)."
        )
    return cast(Agent, learner)
