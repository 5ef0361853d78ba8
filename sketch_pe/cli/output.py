"""How commands speak: results on stdout, all else on stderr, and users' text as plain text."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sketch_pe.core.files import atomic_write

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def note(text: object) -> None:
    print(text, file=sys.stderr)


def complain(label: str, message: object) -> None:
    """One line on stderr. Gymnasium colours its own messages, even when they go to a file."""
    note(f"{label}: {' '.join(COLOUR_CODE.sub('', str(message)).split())}")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1
) -> None:
    """The first `text_columns` are aligned left, and the rest, which hold numbers, right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, column in enumerate(columns):
        justify: Any = "left" if index < text_columns else "right"
        table.add_column(Text(column), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console().print(table)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in [columns, *rows])
    with atomic_write(path) as file:
        file.write(text.getvalue().encode())
    return path


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell


def figure(value: float) -> str:
    """A number to three significant digits, or to the unit if it is larger."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")
