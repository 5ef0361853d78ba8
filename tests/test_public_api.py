"""The names that the manual shows are the names that there are."""

import re
from pathlib import Path

import gymnasium as gym
import typer

import sketch_pe
import sketch_pe.sb3
from sketch_pe.agents import AGENTS
from sketch_pe.cli import app

DOCS = Path(__file__).parent.parent / "docs"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (sketch_pe, sketch_pe.sb3)
    for name in module.__all__
}
# Users receive these, or implement them, and never call them.
NOT_CONSTRUCTED = {
    *("Agent", "FeatureMap", "DivergenceError", "Estimate", "TunedEstimate", "TrueValues"),
    *("Comparison", "PolicyValue", "CriticAudit", "LogEstimate", "LSPIResult", "GreedyPolicy"),
    *("EpisodicEstimate", "LogPolicy"),
}


def code_words(text):
    return set(re.findall(r"`([\w-]+)`", text))


def page(name):
    return (DOCS / name).read_text("utf-8")


def test_the_reference_lists_exactly_the_public_names():
    rows = [line for line in page("reference.md").splitlines() if line.startswith("| [")]
    listed = code_words(" ".join(row.split("|")[2] for row in rows))
    assert listed == {name.rpartition(".")[2] for name in PUBLIC}


def test_the_api_pages_show_every_public_name():
    shown = set()
    for path in DOCS.glob("api/*.rst"):
        text = path.read_text("utf-8")
        for module in re.findall(r"currentmodule:: (.*)", text):
            shown |= {f"{module}.{name}" for name in re.findall(r"auto\w+:: (\w+)\n", text)}
    assert shown == set(PUBLIC)


def test_every_member_that_the_site_shows_exists():
    listed = re.search(r'PUBLIC_MEMBERS = """(.*?)"""', page("conf.py"), re.DOTALL)[1].split()
    there = {name for item in PUBLIC.values() for name in dir(item)}
    there |= {name for item in PUBLIC.values() for name in getattr(item, "__annotations__", ())}
    assert set(listed) <= there


def test_the_reference_lists_exactly_the_commands():
    sentence = re.search(r"`sketch-pe` has ([^.]+)\.", page("reference.md"))[1]
    assert code_words(sentence) == set(typer.main.get_command(app).commands)


def test_the_manual_has_every_env_and_learner():
    ours = [spec for spec in gym.registry.values() if spec.namespace == "sketch_pe"]
    assert {spec.id.removeprefix("sketch_pe/") for spec in ours} <= code_words(
        page("environments.md")
    )
    assert set(AGENTS) <= code_words(page("algorithms.md"))
