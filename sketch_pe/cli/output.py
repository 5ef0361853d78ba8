"""How commands speak: results on stdout, all else on stderr, and users' text as plain text."""

import json
import re
import sys
import traceback
from pathlib import Path

from sketch_pe.core.naming import is_users_file
from sketch_pe.core.outputs import Outputs

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
FRAME = re.compile(r'^  File "([^<].*)", line (\d+), in (.*)', re.MULTILINE)


def note(text: object) -> None:
    print(text, file=sys.stderr)


def complain(label: str, message: object) -> None:
    """One line on stderr. Gymnasium colours its own messages, even when they go to a file."""
    note(f"{label}: {' '.join(COLOUR_CODE.sub('', str(message)).split())}")


def users_line(error: BaseException) -> str:
    """Where in the user's own code an error arose, if it did. No traceback will tell them."""
    # A worker's frames come back only as text.
    for file, line, name in reversed(FRAME.findall("".join(traceback.format_exception(error)))):
        if is_users_file(file):
            return f"(at {file}, line {line}, in {name})"
    return ""


def print_json(value: object) -> None:
    """JSON has no NaN and no infinity, so they become null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def publish(stage: Path, run: object, stem: str = "") -> None:
    """Move the staged files to the folder that holds the stage, and say where they are.

    `run` is JSON that tells this run from any other: its options, and what it found.
    """
    paths = Outputs(stage.parent, json.dumps(run, sort_keys=True)).publish(stage, stem)
    *others, last = paths.values()
    note(f"Wrote {', '.join(map(str, others))} and {last}")
    if last.name not in paths:
        note(
            "These names are numbered because other files had the usual ones, and were left alone."
        )
