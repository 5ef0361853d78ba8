"""`sketch-pe list`."""

from collections.abc import Mapping
from typing import Any

from sketch_pe.cli.options import Json
from sketch_pe.cli.output import print_json
from sketch_pe.core.tables import text_table


def listing(as_json: Json = False) -> None:
    """List the envs, learners, features and sketches."""
    from sketch_pe.agents import AGENTS
    from sketch_pe.agents.sketches import SKETCHES
    from sketch_pe.envs import ENVS
    from sketch_pe.evaluation.request import AUTO
    from sketch_pe.features import FEATURES

    envs = [_describe_env(env_id) for env_id in ENVS]
    agents, features = _describe(AGENTS), _describe(FEATURES)
    agents.append({"name": AUTO, "class": None, "options": ["max_gib"]})
    if as_json:
        print_json({"envs": envs, "agents": agents, "features": features, "sketches": [*SKETCHES]})
        return
    rows = [(each["name"], ", ".join(each["features"]), f"{each['gamma']:g}") for each in envs]
    print(text_table(["Env", "Feature presets (default first)", "gamma"], rows, 2), end="\n\n")
    for heading, described in (("Agent", agents), ("Features", features)):
        rows = [
            (each["name"], each["class"] or "(chosen from the data)", ", ".join(each["options"]))
            for each in described
        ]
        print(text_table([heading, "Class", "Options"], rows, 3), end="\n\n")
    print(f"Sketches: {', '.join(SKETCHES)}")


def _describe_env(env_id: str) -> dict[str, Any]:
    from sketch_pe.envs import builtin, make_env

    with make_env(env_id) as env:
        core = builtin(env)
    assert core is not None
    return {"name": env_id, "gamma": core.gamma, "features": list(core.feature_presets)}


def _describe(classes: Mapping[str, type]) -> list[dict[str, Any]]:
    from sketch_pe.core.checks import keyword_options

    return [
        {"name": name, "class": each.__name__, "options": keyword_options(each)}
        for name, each in classes.items()
    ]
