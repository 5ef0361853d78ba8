"""The manual's code runs, its commands exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from sketch_pe.cli import app

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for pattern in [
        "README.md",
        "CHANGELOG.md",
        "benchmarks/README.md",
        "docs/*.md",
        "docs/tutorials/*.md",
    ]
    for page in sorted(ROOT.glob(pattern))
}
# What each tutorial tells its reader to see, given the names that its code leaves.
LESSONS = {
    "paper.md": lambda result, **_: (
        final_error(result, "atd-l")
        < final_error(result, "lstd-l")
        < 0.6 * final_error(result, "lstd-p")
    ),
    "pixels.md": lambda error, **_: error < 0.7,
    "training-runs.md": lambda low, results, **_: low > 0 and results.best.startswith("fast"),
    "csv.md": lambda results, **_: results.difference("below 3", "logged")[1] > 0,
}


def final_error(result, agent):
    return next(row["final_rmse"] for row in result.summary if row["agent"] == agent)


def pages_with(pattern):
    flags = re.MULTILINE | re.DOTALL
    found = {name: re.findall(pattern, PAGES[name].read_text("utf-8"), flags) for name in PAGES}
    cases = [pytest.param(PAGES[name], each, id=name) for name, each in found.items() if each]
    return pytest.mark.parametrize(("page", "matches"), cases)


@pages_with(r"^```python\n(.*?)^```")
def test_the_python_runs(page, matches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    names = {"__name__": "__main__"}
    exec(compile("\n".join(matches), page.name, "exec"), names)
    if page.parent.name == "tutorials":
        [shown] = re.findall(r"^!\[.*\]\((.*)\)", page.read_text("utf-8"), re.MULTILINE)
        assert list(tmp_path.rglob(Path(shown).name))
        assert LESSONS[page.name](**names)


@pages_with(r"^ *sketch-pe ([a-z](?:\\\n|[^\n])*)")
def test_the_commands_take_the_flags_shown(page, matches):
    commands = typer.main.get_command(app).commands
    for name, *words in (shlex.split(line, comments=True) for line in matches):
        known = {flag for each in commands[name].params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known


@pages_with(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
def test_the_links_lead_somewhere(page, matches):
    for path, anchor in matches:
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
