"""Numbers and tables for people and spreadsheets, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from sketch_pe.core.files import atomic_write

Cells: TypeAlias = Iterable[Iterable[object]]

WIDTH, WIDEST_TEXT = 80, 36


def figure(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, or to the unit if it is larger."""
    whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return f"{value:,.0f}" if whole else f"{value:#.{digits}g}".rstrip(".")


def text_table(columns: Iterable[str], rows: Cells, n_text: int = 1) -> str:
    """At most WIDTH wide. The first `n_text` columns are aligned left, and are folded if long.

    Columns that do not fit continue in a further table below, which repeats the first.
    """
    from rich import cells, console, table

    lines = [[c if c.isprintable() else repr(c) for c in map(str, r)] for r in [columns, *rows]]
    widths = [max(map(cells.cell_len, column)) for column in zip(*lines, strict=True)]
    widths[:n_text] = [min(each, WIDEST_TEXT) for each in widths[:n_text]]
    parts = [[0]]
    for at in range(1, len(widths)):
        if sum(widths[each] + 2 for each in parts[-1]) + widths[at] > WIDTH:
            # An interval stays beside its value.
            is_paired = lines[0][at].endswith("interval") and len(parts[-1]) > 2
            parts.append([0, parts[-1].pop()] if is_paired else [0])
        parts[-1].append(at)
    shown = io.StringIO()
    screen = console.Console(
        file=shown, width=WIDTH, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    for part in parts:
        grid = table.Table(box=None, pad_edge=False)
        for at in part:
            side: Any = "left" if at < n_text else "right"
            grid.add_column(lines[0][at], justify=side, overflow="fold", no_wrap=at >= n_text)
        for line in lines[1:]:
            grid.add_row(*(line[at] for at in part))
        screen.print(grid, "")
    return "\n".join(line.rstrip() for line in shown.getvalue().splitlines()).rstrip()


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
