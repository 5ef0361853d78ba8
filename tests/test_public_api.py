"""Nothing public ever goes. Lines are added to fixtures/public-api.txt, and never removed."""

import inspect
import re
from pathlib import Path

import gymnasium as gym
import typer

import sketch_pe
import sketch_pe.sb3
from sketch_pe.agents import AGENTS
from sketch_pe.agents.sketches import SKETCHES
from sketch_pe.cli import app
from sketch_pe.features import FEATURES

ROOT = Path(__file__).parent.parent
PROMISED = set((ROOT / "tests/fixtures/public-api.txt").read_text("utf-8").splitlines())
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (sketch_pe, sketch_pe.sb3)
    for name in module.__all__
}
# Users receive these, or implement them, and never call them.
NOT_CONSTRUCTED = {
    *("Agent", "FeatureMap", "DivergenceError", "Estimate", "TunedEstimate", "TrueValues"),
    *("Comparison", "PolicyValue", "CriticAudit", "LogEstimate", "LSPIResult", "GreedyPolicy"),
    "EpisodicEstimate",
}


def arguments(name, function):
    """Each way to pass each argument: by position, by keyword, or not at all."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name} argument {position} is {each.name}"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}({each.name}=){'' if each.default is each.empty else ' optional'}"


def python_names():
    for name, item in PUBLIC.items():
        yield name
        if item.__name__ not in NOT_CONSTRUCTED:
            yield from arguments(name, item)
            if inspect.isclass(item):  # Its own signature is that of `__new__`, if it has one.
                yield from arguments(name, item.__init__)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"sketch-pe {name}"
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"sketch-pe {name} {flag}"


def registered_names():
    for env_id, spec in gym.registry.items():
        if str(spec.entry_point).startswith("sketch_pe."):
            env = gym.make(env_id).unwrapped
            yield f"env {env_id}"
            yield from arguments(f"env {env_id}", type(env))
            offered = [each for each in ("P", "target_policy") if hasattr(env, each)]
            yield from (f"env {env_id} attribute {each}" for each in offered)
            yield from (f"env {env_id} features {name}" for name in env.feature_presets)
    for kind, names in {"agent": AGENTS, "features": FEATURES, "sketch": SKETCHES}.items():
        yield from (f"{kind} {name}" for name in names)


def members():
    """All that a class offers, of which only what the docs name is promised."""
    for name, kind in PUBLIC.items():
        for base in kind.__mro__ if inspect.isclass(kind) else ():
            start = vars(base).get("__init__")
            assigned = start.__code__.co_names if inspect.isfunction(start) else ()
            for member in {*vars(base), *inspect.get_annotations(base), *assigned}:
                yield f"{name}.{member}"
                method = getattr(kind, member, None)
                if inspect.isfunction(getattr(method, "__func__", method)):
                    yield from arguments(f"{name}.{member}", method)


def surface():
    # To promise a method is to promise its arguments.
    methods = {line for line in members() if re.split(r"[ (]", line)[0] in PROMISED}
    return {*python_names(), *commands(), *registered_names(), *methods}


def test_all_that_was_promised_is_still_there():
    present = surface() | set(members())
    # An argument that was required may become optional.
    present |= {line.removesuffix(" optional") for line in present}
    assert sorted(PROMISED - present) == []


def test_all_that_is_public_is_promised():
    assert sorted(surface() - PROMISED) == []


def test_the_manual_lists_every_public_name():
    promised = "\n".join(PROMISED)
    names = {name.rpartition(".")[2] for name in PUBLIC}
    pages = {
        "reference.md": names | set(re.findall(r"^sketch-pe (\w+)$", promised, re.MULTILINE)),
        "environments.md": set(re.findall(r"^env sketch_pe/([\w-]+)$", promised, re.MULTILINE)),
        "algorithms.md": set(AGENTS),
    }
    for page, wanted in pages.items():
        words = re.findall(r"`([\w-]+)`", (ROOT / "docs" / page).read_text("utf-8"))
        assert sorted(wanted - set(words)) == [], page
