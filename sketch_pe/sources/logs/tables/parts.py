"""A part of a table: one frame, file or sheet, of which only the named columns are read."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from sketch_pe.core.checks import unknown_name
from sketch_pe.sources.logs.columns import is_blank


class TableError(ValueError):
    """Its message says what is wrong with a file, and where."""


class NotTheTable(TableError):
    """Nothing in a file shows that it was meant to be the table."""


class RowNames(NamedTuple):
    """Names a row by its number in a part: as `start` for the first, between two texts."""

    before: str = "row "
    start: int = 0
    after: str = ""

    def __call__(self, row: int) -> str:
        return f"{self.before}{self.start + row}{self.after}"


class TablePart(NamedTuple):
    """The columns of a part are read one at a time, so that a wide table need not fit in memory.

    Attributes:
        columns: For each name, what reads that column.
        typed: The columns whose text is meant as text. In a CSV, a number is text too.
        coded: The columns of plain text that come as dictionaries only because that is quicker.
        separator: That of a delimited file.
    """

    rows: int
    columns: Mapping[Hashable, Callable[[], list[pa.Array]]]
    place: RowNames
    typed: Collection[Hashable] = ()
    coded: Collection[Hashable] = ()
    separator: str = ""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Damage shows as dozens of kinds of error, from codecs, parsers and allocators."""
    try:
        yield
    except (TableError, ImportError, PermissionError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise TableError(
            f"Cannot read {name!r} as a table. It may be damaged or cut short: {reason}"
        ) from error


def spelling(name: object) -> str:
    return "" if name is None else " ".join(str(name).split()).casefold()


def matches(header: Collection[object], wanted: Collection[Hashable]) -> int:
    return len(set(map(spelling, header)) & set(map(spelling, wanted)))


def find(
    header: Sequence[object], wanted: Collection[Hashable], owner: str, spared: Collection[str] = ()
) -> dict[Hashable, int]:
    """The place of each wanted column: by its exact name, or else in any letter case.

    Those whose spelling is `spared` may be missing.
    """
    places, spelled = {}, list(map(spelling, header))
    for name in wanted:
        own = spelling(name)
        alike = [at for at, each in enumerate(spelled) if each == own]
        found = [at for at in alike if header[at] == name] or alike
        if len(found) > 1:
            raise TableError(f"{owner} has {len(found)} columns named {name!r}. Rename one.")
        if found:
            places[name] = found[0]
        elif own not in spared:
            hint = unknown_name("column", name, [str(each) for each in header if spelling(each)])
            kind = TableError if matches(header, wanted) else NotTheTable
            raise kind(f"{owner} lacks a column. {hint!s:.600}")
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


def chunks_of(column: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return list(getattr(column, "chunks", [column]))
