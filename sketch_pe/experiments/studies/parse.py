"""From a study file to a checked `Study`, so that a mistake shows before any work is done."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sketch_pe.core import checks
from sketch_pe.envs import ENVS, builtin, make_env
from sketch_pe.envs.base import BuiltinEnv
from sketch_pe.experiments.studies.grids import check_grid, parse_grids, shared_options
from sketch_pe.experiments.studies.study import Panel, Problem, Study, Trend, Truth
from sketch_pe.experiments.studies.values import bounded, plain, several, table, text, within
from sketch_pe.features import FEATURES, make_features

MAX_FILE_BYTES = 2**20
MAX_PANELS = 100
MAX_RUNS = 100_000
MAX_STEPS = 10**9
MAX_CHECKPOINTS = 1000

STUDY_KEYS = ["title", "seed", "runs", "selection_runs", "panel"]
# At the top of a file, these are the defaults of every panel.
PANEL_KEYS = [
    *("env", "features", "agent", "agent_kwargs", "divide_by_l1_norm"),
    *("steps", "checkpoints", "gamma", "n_states", "n_rollouts", "horizon"),
    *("select_from", "samples_per_second", "against"),
]


def read_study(source: str | os.PathLike[str] | Mapping[str, Any]) -> Study:
    if isinstance(source, Mapping):
        return parse_study(source, "study")
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"A study is the path of a TOML file, or a dict, not {source!r}.")
    path = Path(source)
    with within(str(path)):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"A study file may have at most {MAX_FILE_BYTES:,} bytes.")
        try:
            keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"This is not valid TOML in UTF-8: {error}") from error
        return parse_study(keys, re.sub(r"[^\w-]", "_", path.stem))


def parse_study(source: Mapping[str, Any], name: str) -> Study:
    keys = table("key", source, STUDY_KEYS + PANEL_KEYS)
    seed = bounded("seed", keys.get("seed", 0), 2**63 - 1, least=0)
    runs = bounded("runs", keys.get("runs", 10), MAX_RUNS)
    selection_runs = bounded("selection_runs", keys.get("selection_runs", 0), MAX_RUNS, least=0)
    title = text("title", keys.get("title", name[:100]))
    defaults = {key: keys[key] for key in PANEL_KEYS if key in keys}
    panels: dict[str, Panel] = {}
    for number, entry in enumerate(several("panel", keys.get("panel", {})), 1):
        with within(f"Panel {number}" if "panel" in keys else ""):
            own = table("panel key", entry, ["title", *PANEL_KEYS])
            options = shared_options(defaults) | shared_options(own)
            for panel in _panels(defaults | own | {"agent_kwargs": options}, seed, number):
                if len(panels) == MAX_PANELS:
                    raise ValueError(f"A study may have {MAX_PANELS} panels. Split this one.")
                unique = panel.title + f" ({len(panels) + 1})" * (panel.title in panels)
                panels[unique] = replace(panel, title=unique)
    return Study(name, title, seed, runs, selection_runs, list(panels.values()))


def _panels(keys: dict[str, Any], seed: int, number: int) -> Iterator[Panel]:
    """One panel for each env and each feature map."""
    if "env" not in keys:
        raise ValueError(f'The key env is missing. Add, say, env = "{next(iter(ENVS))}".')
    grids = parse_grids(keys)
    given = text("title", keys["title"]) if "title" in keys else None
    select_from = checks.unit_interval(
        "select_from", plain("select_from", keys.get("select_from", 0))
    )
    if select_from == 1:
        raise ValueError("select_from is 1, which leaves no steps to select on. Lower it.")
    rate = keys.get("samples_per_second")
    if rate is not None:
        rate = checks.positive("samples_per_second", plain("samples_per_second", rate))
    env_ids = [text("env", each) for each in several("env", keys["env"])]
    for env_id in env_ids:
        env_id, env = _env(env_id)
        maps = several("features", keys.get("features", next(iter(env.feature_presets))))
        for entry in maps:
            problem = _problem(keys, env_id, env, _features(entry, env), seed)
            n_features = _check_size(problem, env)
            for label, grid in grids.items():
                with within(f"Agent {label!r}"):
                    check_grid(grid, n_features, problem.checkpoints)
            place = env_id.rpartition("/")[2]
            heading = ", ".join(filter(None, [given, place if len(env_ids) > 1 else None]))
            trend = _trend(keys, heading or f"Panel {number}, {place}", problem.features)
            parts = [heading or place]
            if trend:
                parts.append(f"{trend.option} = {trend.value:g}")
            elif len(maps) > 1 or not given:
                parts.append(entry if isinstance(entry, str) else problem.features["kind"])
            yield Panel(", ".join(parts), problem, grids, select_from, rate, trend)


def _env(env_id: str) -> tuple[str, BuiltinEnv]:
    spellings = {name.lower(): name for name in ENVS}
    env_id = spellings.get(env_id.lower(), env_id)
    try:
        env = make_env(env_id)
    except (ImportError, TypeError) as error:  # from an id of the form module:name
        raise ValueError(f"The env {env_id!r} cannot be made: {error}") from error
    env.close()
    core = builtin(env)
    if core is None:
        hint = checks.unknown_name("env for a sweep", env_id, ENVS)
        raise ValueError(f"A sweep needs an env with its own behaviour policy. {hint}")
    return spellings.get(f"sketch_pe/{env_id.lower()}", env_id), core


def _features(entry: Any, env: BuiltinEnv) -> dict[str, Any]:
    """A preset's name, a kind, or a table, spelled out as a kind and its options."""
    if not isinstance(entry, Mapping):
        name = checks.canonical_name("features", entry, {**env.feature_presets, **FEATURES})
        entry = env.feature_presets.get(name, {"kind": name})
    kinds = [value for key, value in entry.items() if str(key).lower() == "kind"]
    if not kinds:
        raise ValueError(f"The features {entry!r} need a kind: one of {', '.join(FEATURES)}.")
    kind = checks.canonical_name("kind of features", kinds[0], FEATURES)
    options = table(f"{kind} option", entry, ["kind", *checks.keyword_options(FEATURES[kind])])
    return {name: plain(name, value) for name, value in options.items()} | {"kind": kind}


def _problem(
    keys: dict[str, Any], env_id: str, env: BuiltinEnv, features: dict[str, Any], seed: int
) -> Problem:
    steps = bounded("steps", keys.get("steps", env.paper_steps), MAX_STEPS)
    checkpoints = bounded("checkpoints", keys.get("checkpoints", 20), MAX_CHECKPOINTS)
    truth = Truth(
        env_id,
        checks.unit_interval("gamma", keys.get("gamma", env.gamma)),
        bounded("n_states", keys.get("n_states", 2000), 10**6),
        bounded("n_rollouts", keys.get("n_rollouts", 1000), 10**6),
        bounded("horizon", keys["horizon"], 10**6) if "horizon" in keys else None,
        seed,
    )
    return Problem(truth, features, steps, min(checkpoints, steps))


def _check_size(problem: Problem, env: BuiltinEnv) -> int:
    """Build the features once, to check their options and that a run's rows fit in memory."""
    options: dict[str, Any] = {"seed": 0, **problem.features}
    with within("Features"):
        features = make_features(space=env.observation_space, **options)
    rows = problem.steps + problem.truth.n_states
    checks.require_memory(
        rows * (8.0 * features._row_entries + 100),
        f"A run of {problem.steps:,} steps on {features.n_features:,} features",
        "Lower steps or n_states, or use fewer features.",
    )
    return features.n_features


def _trend(keys: dict[str, Any], title: str, features: dict[str, Any]) -> Trend | None:
    if "against" not in keys:
        return None
    option = checks.canonical_name(
        "option of these features, in against:", keys["against"], features
    )
    return Trend(title, option, checks.positive(f"{option}, to plot against,", features[option]))
