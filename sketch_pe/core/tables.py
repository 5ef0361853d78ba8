"""Numbers and tables for people and spreadsheets, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from sketch_pe.core.files import atomic_write

Cells: TypeAlias = Iterable[Iterable[object]]


def figure(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, or to the unit if it is larger."""
    whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return f"{value:,.0f}" if whole else f"{value:#.{digits}g}".rstrip(".")


def text_table(columns: Iterable[str], rows: Cells, n_text: int = 1, terminal: bool = False) -> str:
    """The first `n_text` columns are aligned left. A `terminal` gets a rule, and folds to fit."""
    from rich import box, console, table

    grid = table.Table(box=box.SIMPLE_HEAD if terminal else None, pad_edge=False)
    for index, column in enumerate(columns):
        grid.add_column(column, justify="left" if index < n_text else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if cell.isprintable() else repr(cell) for cell in map(str, row)))
    screen = console.Console(markup=False, emoji=False, color_system=None, force_jupyter=False)
    screen.width = screen.width if terminal else 10_000
    with screen.capture() as shown:
        screen.print(grid)
    return "\n".join(line.rstrip() for line in shown.get().splitlines())


def write_csv(path: Path, columns: Iterable[str], rows: Cells, *, style: str = "") -> Path:
    """`style` is the floats' format. NaN is left blank."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        cells = ([_cell(each, style) for each in row] for row in chain([columns], rows))
        csv.writer(text, lineterminator="\n").writerows(cells)
        text.detach()
    return path


def _cell(value: object, style: str) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # which a spreadsheet would otherwise run as a formula
    return format(value, style).replace("nan", "") if isinstance(value, float) else value
