"""CSV and its kin. The right separator is the one under which a row holds the columns' names."""

import csv
import io
import re
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from operator import itemgetter
from typing import IO

import pyarrow as pa

from sketch_pe.sources.logs.tables.parts import (
    HEADER_ROWS,
    Arrays,
    NotTheTable,
    RowNames,
    TablePart,
    batch_rows,
    find,
    matches,
)

SEPARATORS = ",;\t| "
LONGEST_CELL = 2**24
# So few rows stay in the cache, and are gone before the garbage collector looks at them.
FEW_ROWS = 256
NOT_UTF8 = "Save it as UTF-8, which Excel calls 'CSV UTF-8'."


def delimited_part(
    opened: Callable[[], IO[bytes]], name: str, wanted: Sequence[Hashable]
) -> Iterator[TablePart]:
    with closing(lines_of(opened, name)) as text, _long_cells():
        top = list(islice(text, HEADER_ROWS + 1))
        if top and "\0" in top[0]:
            message = f"{name!r} is no table that can be read, or is not UTF-8. {NOT_UTF8}"
            raise NotTheTable(message, is_table=False)
        if not "".join(top).strip():
            return
        separator, above = _dialect(top, wanted)
        rows = TextRows(chain(top[above:], text), separator, name, above)
        header = rows.header()
        places = find(header, wanted, repr(name))
        yield TablePart(
            rows.batches(header, places), rows.place, separator, True, frozenset(wanted)
        )


def lines_of(opened: Callable[[], IO[bytes]], name: str) -> Generator[str, None, None]:
    try:
        with io.TextIOWrapper(opened(), "utf-8-sig", newline="") as text:
            yield from text
    except UnicodeDecodeError as error:
        with io.TextIOWrapper(opened(), "utf-8", "surrogateescape") as text:
            bad = (at for at, line in enumerate(text, 1) if re.search("[\udc80-\udcff]", line))
            message = f"Line {next(bad, 1)} of {name!r} is not UTF-8 text. {NOT_UTF8}"
        raise NotTheTable(message, is_table=False) from error


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _dialect(top: Sequence[str], wanted: Sequence[Hashable]) -> tuple[str, int]:
    """The separator, and how many lines lie above the header."""
    best, found = (0, 0), (",", 0)
    for at in range(len(top)):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                lines = iter(top[at : at + 5])
                header = next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
                # A sentence in a title may name the columns too, so spaces come last.
                score = matches(header, wanted), separator != " "
                if score > best and score[0] >= (1 if score[1] else len(wanted)):
                    best, found = score, (separator, at)
    if not best[0] and top:
        # So that the error can list the names that the file has.
        return max(SEPARATORS[:-1], key=top[0].count), 0
    return found


class TextRows:
    """Quotes are read as RFC 4180 has them, and one that is out of place is an error."""

    def __init__(self, lines: Iterator[str], separator: str, name: str, above: int) -> None:
        self._rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        self._above, self._done = above, 0
        self.place = RowNames("row ", 1, f" below the header of {name!r}")

    def header(self) -> list[str]:
        return next(iter(self._read(1)), [])

    def _read(self, n: int) -> list[list[str]]:
        rows: list[list[str]] = []
        try:
            # Unlike list(), this keeps the rows that came before an error.
            rows.extend(islice(self._rows, n))
        except csv.Error as error:
            row = self._done + sum(map(_is_filled, rows))
            raise ValueError(
                f"Cannot read {self.place(row)}, at or before line "
                f"{self._above + self._rows.line_num}: {error}. A cell that begins with a quote "
                "must end with one, and any quote within it must be doubled."
            ) from error
        return rows

    def batches(self, header: list[str], places: Sequence[int]) -> Iterator[Arrays]:
        few, size = self._few_at_a_time(header, places), batch_rows(len(places)) // FEW_ROWS + 1
        while some := list(islice(few, size)):
            yield [pa.concat_arrays(arrays) for arrays in zip(*some, strict=True)]

    def _few_at_a_time(self, header: list[str], places: Sequence[int]) -> Iterator[Arrays]:
        width = max(at for at, name in enumerate(header) if name.strip()) + 1
        probe = itemgetter(places[0])
        own_name = header[places[0]].strip()
        while rows := self._read(FEW_ROWS):
            is_regular = set(map(len, rows)) == {width}
            if is_regular:
                firsts = set(map(str.strip, set(map(probe, rows))))
                is_regular = firsts.isdisjoint(["", own_name, f"\ufeff{own_name}"])
            if not is_regular:
                rows = list(self._regular(rows, header, width, max(places) + 1))
            self._done += len(rows)
            yield [pa.array(list(map(itemgetter(at), rows)), pa.large_string()) for at in places]

    def _regular(
        self, rows: list[list[str]], header: list[str], width: int, needed: int
    ) -> Iterator[list[str]]:
        """Without blank rows, and without the header where files were joined end to end."""
        rows = [row for row in rows if _is_filled(row)]
        rows = [row for row in rows if [row[0].lstrip("\ufeff"), *row[1:]] != header]
        for at, row in enumerate(rows, self._done):
            if _is_filled(row[width:]):
                raise ValueError(
                    f"There are more cells than the header has names in {self.place(at)}. Quote "
                    "any cell that holds the separator."
                )
            if len(row) < needed:
                raise ValueError(
                    f"There are {len(row)} cells in {self.place(at)}, but the header has {width} "
                    "names. If the file is whole, give each blank cell its separator."
                )
            yield row


def _is_filled(row: Sequence[str]) -> bool:
    return bool("".join(row).strip())
