"""How commands speak: results on stdout, all else on stderr, and users' text as plain text."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from sketch_pe.core.tables import Cells, text_table

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def note(text: object) -> None:
    print(text, file=sys.stderr)


def complain(label: str, message: object) -> None:
    """One line on stderr. Gymnasium colours its own messages, even when they go to a file."""
    note(f"{label}: {' '.join(COLOUR_CODE.sub('', str(message)).split())}")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Cells, *, text_columns: int = 1) -> None:
    print(text_table(columns, rows, text_columns, terminal=True))
