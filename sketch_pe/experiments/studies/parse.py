"""From a study file to a checked `Study`, so that a mistake shows before any work is done."""

import itertools
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sketch_pe.core import checks
from sketch_pe.envs import ENVS, builtin
from sketch_pe.envs.base import Env
from sketch_pe.envs.tabular import TabularEnv
from sketch_pe.experiments.studies.defaults import by_rule
from sketch_pe.experiments.studies.feature_maps import (
    features_defaults,
    parse_features,
)
from sketch_pe.experiments.studies.grids import parse_grids
from sketch_pe.experiments.studies.inputs import files_read
from sketch_pe.experiments.studies.own import Own
from sketch_pe.experiments.studies.preflight import preflight
from sketch_pe.experiments.studies.study import SCORES, Grid, Panel, Setup, Study, Trend, Truth
from sketch_pe.experiments.studies.subjects import open_env, parse_env, parse_policy
from sketch_pe.experiments.studies.values import bounded, plain, several, table, text, within
from sketch_pe.sources.opening import DEFAULT_STEPS

MAX_FILE_BYTES = 2**20
MAX_PANELS = 100
MAX_RUNS = 100_000
MAX_STEPS = 10**9
MAX_CHECKPOINTS = 1000
# The projected Bellman error is estimated from this many steps.
BELLMAN_STEPS = 20_000

STUDY_KEYS = ["title", "seed", "runs", "selection_runs", "score", "panel"]
# At the top of a file, these are the defaults of every panel.
PANEL_KEYS = [
    *("env", "env_kwargs", "policy", "behaviour"),
    *("features", "agent", "agent_kwargs", "divide_by_l1_norm"),
    *("steps", "checkpoints", "gamma", "n_states", "n_rollouts", "horizon"),
    *("select_from", "samples_per_second", "against"),
]


def read_study(source: str | os.PathLike[str] | Mapping[str, object]) -> Study:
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
        study = parse_study(keys, re.sub(r"[^\w-]", "_", path.stem))
    return replace(study, file=str(path.resolve()))


def parse_study(source: Mapping[str, object], name: str) -> Study:
    keys = table("key", source, STUDY_KEYS + PANEL_KEYS)
    seed = bounded("seed", keys.get("seed", 0), 2**63 - 1, least=0)
    runs = bounded("runs", keys.get("runs", 10), MAX_RUNS)
    selection_runs = bounded("selection_runs", keys.get("selection_runs", 0), MAX_RUNS, least=0)
    title = text("title", keys.get("title", name[:100]))
    defaults = {key: keys[key] for key in PANEL_KEYS if key in keys}
    score = checks.canonical_name("score", keys.get("score", "rmse"), SCORES)
    panels: dict[str, Panel] = {}
    for number, entry in enumerate(several("panel", keys.get("panel", {})), 1):
        with within(f"Panel {number}" if "panel" in keys else ""):
            own = table("panel key", entry, ["title", *PANEL_KEYS])
            given = {k: v for k, v in (defaults | own).items() if v is not None}
            grids = parse_grids(given, [each.get("agent_kwargs") or {} for each in (defaults, own)])
            for panel in _panels(given | {"seed": seed, "score": score}, grids, number):
                if len(panels) == MAX_PANELS:
                    raise ValueError(f"A study may have {MAX_PANELS} panels. Split this one.")
                unique = panel.title + f" ({len(panels) + 1})" * (panel.title in panels)
                panels[unique] = replace(panel, title=unique)
    return Study(name, title, seed, runs, selection_runs, list(panels.values()))


def _panels(keys: dict[str, Any], grids: dict[str, Grid], number: int) -> Iterator[Panel]:
    """One panel for each env and each feature map."""
    if "env" not in keys:
        raise ValueError(f'The key env is missing. Add, say, env = "{next(iter(ENVS))}".')
    given = text("title", keys["title"]) if "title" in keys else None
    select_from = checks.unit_interval(
        "select_from", plain("select_from", keys.get("select_from", 0))
    )
    if select_from == 1:
        raise ValueError("select_from is 1, which leaves no steps to select on. Lower it.")
    rate = keys.get("samples_per_second")
    if rate is not None:
        rate = checks.positive("samples_per_second", plain("samples_per_second", rate))
    with files_read() as registering:
        envs = [parse_env(each, keys.get("env_kwargs", {})) for each in several("env", keys["env"])]
    maps = several("features", keys.get("features"))
    for maker, entry in itertools.product(envs, maps):
        with files_read() as files, open_env(maker) as env:
            setup = _setup(keys, maker, env, parse_features(entry, env))
            if entry is None and (core := builtin(env)):
                entry = next(iter(core.feature_presets))
        setup, checked = preflight(setup, grids, registering | files)
        place = re.sub(r"^\w+/", "", str(maker))
        heading = ", ".join(filter(None, [given, place if len(envs) > 1 else None]))
        trend = _trend(keys, heading or f"Panel {number}, {place}", setup.features)
        parts = [heading or place]
        if trend:
            parts.append(f"{trend.option} = {trend.value:g}")
        elif len(maps) > 1 or not given:
            parts.append(entry if isinstance(entry, str) else str(setup.features["kind"]))
        yield Panel(", ".join(parts), setup, checked, select_from, rate, trend)


def _setup(keys: dict[str, Any], maker: str | Own, env: Env, features: dict[str, Any]) -> Setup:
    usual = getattr(builtin(env), "paper_steps", DEFAULT_STEPS)
    steps = bounded("steps", keys.get("steps", usual), MAX_STEPS)
    checkpoints = min(bounded("checkpoints", keys.get("checkpoints", 20), MAX_CHECKPOINTS), steps)
    truth = _truth(keys, maker, env)
    return Setup(truth, features, steps, checkpoints, features_defaults(features, env) or None)


def _truth(keys: dict[str, Any], maker: str | Own, env: Env) -> Truth:
    core = builtin(env)
    policy = parse_policy("policy", keys.get("policy", "behaviour"), env)
    behaviour = parse_policy("behaviour", keys["behaviour"], env) if "behaviour" in keys else None
    if core is None and "gamma" not in keys:
        raise ValueError("Only sketch_pe's envs have a default discount. Add, say, gamma = 0.99.")
    gamma = checks.unit_interval("gamma", keys.get("gamma", core and core.gamma))
    # Rollouts that are neither compiled nor solved for are dear, so the oracle sizes those.
    is_fast = core and (policy in ("behaviour", "target") or isinstance(core, TabularEnv))
    sizes = {"n_states": 2000, "n_rollouts": 1000} if is_fast else {}
    if keys["score"] == "rmspbe":
        sizes = {"n_states": BELLMAN_STEPS, "n_rollouts": 1}
    n_states, n_rollouts, horizon = (
        bounded(key, keys[key], 10**6) if key in keys else sizes.get(key)
        for key in ("n_states", "n_rollouts", "horizon")
    )
    return Truth(
        *(maker, gamma, n_states, n_rollouts, horizon, keys["seed"]),
        policy=None if policy == "behaviour" else policy,
        behaviour=behaviour,
        score=keys["score"],
        defaults=None if n_states and n_rollouts else by_rule(),
    )


def _trend(keys: dict[str, Any], title: str, features: dict[str, Any]) -> Trend | None:
    if "against" not in keys:
        return None
    option = checks.canonical_name(
        "option of these features, in against:", keys["against"], features
    )
    return Trend(title, option, checks.positive(f"{option}, to plot against,", features[option]))
