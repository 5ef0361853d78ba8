"""A part of a table: one frame, file or sheet, of which only the named columns are read."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from sketch_pe.core.checks import unknown_name
from sketch_pe.sources.logs import rows as stored
from sketch_pe.sources.logs.columns import is_blank

# The header may lie this far below a title.
HEADER_ROWS = 50
# An array for each column that was asked for.
Arrays: TypeAlias = list[pa.Array]


class NotTheTable(ValueError):
    """A file cannot be read as the table. It `is_table` if it shows that it was meant to be."""

    def __init__(self, message: str, is_table: bool = True) -> None:
        super().__init__(message)
        self.is_table = is_table


class RowNames(NamedTuple):
    """Names a row by its number in a part: as `start` for the first, between two texts."""

    before: str = "row "
    start: int = 0
    after: str = ""

    def __call__(self, row: int) -> str:
        return f"{self.before}{self.start + row}{self.after}"


@dataclass(frozen=True, eq=False)
class TablePart:
    """Its `batches` can be read once.

    Attributes:
        separator: That of a delimited file.
        is_text: Whether its format has no type for a date or a category.
        untyped: The columns in which a number may be written as text, as all are in a CSV.
        coded: The columns of plain text that come as dictionaries only because that is quicker.
    """

    batches: Iterator[Arrays]
    place: RowNames
    separator: str | None = None
    is_text: bool = False
    untyped: frozenset[Hashable] = frozenset()
    coded: frozenset[Hashable] = frozenset()


def batch_rows(n_columns: int) -> int:
    return max(stored.BLOCK_ENTRIES // (n_columns + 8), HEADER_ROWS)


def spelling(name: object) -> str:
    return "" if name is None else " ".join(str(name).split()).casefold()


def matches(header: Sequence[object], wanted: Sequence[Hashable]) -> int:
    return len(set(map(spelling, header)) & set(map(spelling, wanted)))


def find(header: Sequence[object], wanted: Sequence[Hashable], owner: str) -> list[int]:
    """The place of each wanted column: by its exact name, or else in any letter case."""
    places = []
    for name in wanted:
        found = [at for at, each in enumerate(header) if each == name] or [
            at for at, each in enumerate(header) if spelling(each) == spelling(name)
        ]
        if not found:
            hint = unknown_name("column", name, [str(each) for each in header if spelling(each)])
            raise NotTheTable(f"{owner} lacks a column. {hint!s:.600}", matches(header, wanted) > 0)
        if len(found) > 1:
            raise ValueError(f"{owner} has {len(found)} columns named {name!r}. Rename one.")
        places += found
    return places


def array_of(values: Sequence[object]) -> pa.Array:
    """Python objects as an Arrow array. If they mix types, it is of their text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return pa.array([None if is_blank(each) else _text(each) for each in values], pa.string())


def _text(value: object) -> str:
    text = str(value)
    # Three decimals alone could pass for a group of thousands.
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." else text
