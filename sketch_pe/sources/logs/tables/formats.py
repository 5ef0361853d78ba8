"""The parts that a file holds. Its first bytes tell its format and its compression."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, product
from operator import itemgetter
from typing import Any

import pyarrow as pa

from sketch_pe.core.checks import memory_limit, missing_extra
from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.tables.parts import (
    NotTheTable,
    RowNames,
    TableError,
    TablePart,
    array_of,
    chunks_of,
    find,
    matches,
    reading,
    spelling,
)

UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
}
SEPARATORS = ",;\t| "
# The header may lie this far below a title.
HEADER_ROWS = 50
BATCH_CELLS, LONGEST_LINE, SHEET_ROWS = 2**18, 2**24, 2**20
# What bytes that are no UTF-8 decode to.
NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass
class FileReader:
    """Reads the `wanted` columns of the file that messages call `name`.

    Attributes:
        spared: The spellings of those that it may lack.
        spool: Holds the columns of formats that can only be read row by row.
    """

    name: str
    wanted: Sequence[Hashable]
    spared: Collection[str]
    spool: SpillList[pa.Array]

    def parts(self, opened: Callable[[], Any]) -> list[TablePart]:
        with reading(self.name), ExitStack() as stack:
            stream = stack.enter_context(opened())
            path = stream.name if isinstance(stream, io.BufferedReader) else None
            for magic, unpack in UNPACKERS.items():
                if stream.peek(8).startswith(magic):
                    stream, path = stack.enter_context(io.BufferedReader(unpack(stream))), None
            start = stream.peek(8)[:64]
            if start.startswith(b"PAR1"):
                return [self._parquet(path or pa.py_buffer(self._whole(stream)))]
            if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
                opener = pa.ipc.open_stream if start[0] == 0xFF else pa.ipc.open_file
                return [self._arrow(partial(opener, path or pa.py_buffer(self._whole(stream))))]
            if start.startswith(b"PK\x03\x04"):
                return list(self._sheets(stream if path else io.BytesIO(self._whole(stream))))
            if start.startswith(b"\xd0\xcf\x11\xe0"):
                raise TableError(
                    f"{self.name!r} is an old or a locked workbook. Save it as a plain .xlsx file."
                )
            if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", start):
                return [self._json(iter(json.loads(self._whole(stream))))]
            if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start):
                return [self._json(self._records(self._lines(stream)))]
            stack.callback(csv.field_size_limit, csv.field_size_limit(LONGEST_LINE))
            return list(self._delimited(self._lines(stream)))

    def _whole(self, stream: Any) -> bytes:
        """Some formats cannot be read as they are unpacked."""
        whole, most = io.BytesIO(), memory_limit() / 4
        while whole.write(stream.read(2**20)):
            if whole.tell() > most:
                raise TableError(
                    f"{self.name!r} is too large to be read whole. Save it as a Parquet, CSV or "
                    "JSON Lines file, or raise SKETCH_PE_MAX_GIB."
                )
        return whole.getvalue()

    def _find(self, header: Sequence[object], owner: str = "") -> dict[Hashable, int]:
        return find(header, self.wanted, owner or repr(self.name), self.spared)

    def _parquet(self, source: object) -> TablePart:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(source) as file:
            schema, metadata = file.schema_arrow, file.metadata
        places, texts = self._find(schema.names), (pa.string(), pa.large_string())
        coded = {name: at for name, at in places.items() if schema.field(at).type in texts}

        def read(at: int) -> pa.ChunkedArray:
            name = schema.field(at).name
            options = {"read_dictionary": [name] * (at in coded.values()), "metadata": metadata}
            with ParquetFile(source, page_checksum_verification=True, **options) as file:
                return file.read([name], use_threads=False)[name]

        return self._of_columns(metadata.num_rows, places, read)._replace(coded=coded)

    def _arrow(self, opened: Callable[..., Any]) -> TablePart:
        def read(at: int) -> pa.ChunkedArray:
            with opened(options=pa.ipc.IpcReadOptions(included_fields=[at])) as file:
                return file.read_all().column(0)

        with opened() as file:
            places = self._find(file.schema.names)
        return self._of_columns(len(read(min(places.values()))), places, read)

    def _of_columns(
        self, rows: int, places: dict[Hashable, int], read: Callable[[int], pa.ChunkedArray]
    ) -> TablePart:
        def checked(at: int) -> list[pa.Array]:
            with reading(self.name):
                # Arrow trusts a file's offsets, and would crash on one that is damaged.
                (column := read(at)).validate(full=True)
                if len(column) != rows:
                    raise OSError(f"it should have {rows:,} rows, but has {len(column):,}")
                return chunks_of(column)

        columns = {name: partial(checked, at) for name, at in places.items()}
        return TablePart(rows, columns, RowNames(after=f" of {self.name!r}"), typed=places)

    def _of_rows(
        self, rows: Iterable[Sequence[object]], places: dict[Hashable, int], place: RowNames
    ) -> TablePart:
        # A further cell makes every row a tuple. Only cells are kept, as many rows slow the GC.
        picked, width = map(itemgetter(*places.values(), 0), rows), len(places) + 1
        start, n = len(self.spool), 0
        while cells := list(chain.from_iterable(islice(picked, BATCH_CELLS // width + 1))):
            n += len(cells) // width
            for at in range(len(places)):
                self.spool.append(array_of(cells[at::width]))
        batches = range(start, len(self.spool), len(places))

        def read(at: int) -> list[pa.Array]:
            return [self.spool[batch + at] for batch in batches]

        return TablePart(n, {name: partial(read, at) for at, name in enumerate(places)}, place)

    def _lines(self, stream: Any) -> Iterator[str]:
        with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="") as text:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                # UTF-16 holds zero bytes, and so does a file whose writer crashed.
                if "\0" in line or (not line.isascii() and NOT_UTF8.search(line)):
                    raise (NotTheTable if number <= HEADER_ROWS else TableError)(
                        f"Line {number} of {self.name!r} is not UTF-8 text. If the file is not "
                        "damaged, save it as UTF-8, which Excel calls 'CSV UTF-8'."
                    )
                if len(line) == LONGEST_LINE:
                    raise OSError(f"line {number} has over {LONGEST_LINE:,} characters")
                yield line

    def _records(self, lines: Iterator[str]) -> Iterator[object]:
        for number, line in enumerate(lines, 1):
            try:
                yield from [{**json.loads(line)}] if line.strip() else ()
            except (ValueError, TypeError, RecursionError) as error:
                raise (NotTheTable if number == 1 else TableError)(
                    f"Line {number} of {self.name!r} is not a JSON record: "
                    f"{getattr(error, 'msg', error)}."
                ) from error

    def _json(self, records: Iterator[Any]) -> TablePart:
        """A record that lacks a key has a blank there."""
        top = list(islice(records, 2**14))
        header = list(dict.fromkeys(chain.from_iterable(top)))
        places = self._find(header)
        keys = [header[at] for at in places.values()]
        rows = (list(map(record.get, keys)) for record in chain(top, records))
        places = {name: at for at, name in enumerate(places)}
        return self._of_rows(rows, places, RowNames("record ", 1, f" of {self.name!r}"))

    def _delimited(self, lines: Iterator[str]) -> Iterator[TablePart]:
        """Quotes are read as RFC 4180 has them, and one that is out of place is an error."""
        top = list(islice(lines, HEADER_ROWS + 1))
        if not "".join(top).strip():
            return
        above, separator = self._dialect(top)
        rows = csv.reader(
            chain(top[above:], lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        place = RowNames("row ", 1, f" below the header of {self.name!r}")
        places = self._find(header := next(rows))
        part = self._of_rows(_regular(rows, header, places.values(), place), places, place)
        yield part._replace(separator=separator)

    def _dialect(self, top: Sequence[str]) -> tuple[int, str]:
        """The line and the separator under which a row holds most of the columns' names."""
        # If none does, the error can still list the names that the file has.
        best, found = (0, True), (0, max(SEPARATORS[:-1], key=top[0].count))
        needed = sum(spelling(name) not in self.spared for name in self.wanted)
        for at, separator in product(range(len(top)), SEPARATORS):
            with suppress(csv.Error):
                rows = csv.reader(top[at : at + 5], delimiter=separator, skipinitialspace=True)
                # A sentence in a title may name the columns too, so spaces come last.
                score = matches(next(rows), self.wanted), separator != " "
                if score > best and (score[1] or score[0] >= needed):
                    best, found = score, (at, separator)
                if best == (len(self.wanted), True):
                    break
        return found

    def _sheets(self, file: Any) -> Iterator[TablePart]:
        """Every sheet that holds most of the names is a part. Others are notes or summaries."""
        try:
            import openpyxl
        except ImportError as error:
            raise missing_extra("tables") from error

        score, headers = partial(matches, wanted=self.wanted), [()]
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # The size that a sheet states may be wrong.
            sheet.reset_dimensions()
            rows = sheet.iter_rows(values_only=True)
            top = list(islice(rows, HEADER_ROWS + 1))
            headers.append(header := max(top, key=score, default=()))
            if 2 * score(header) <= len(self.wanted):
                continue
            owner = f"sheet {sheet.title!r} of {self.name!r}"
            below = chain(top[top.index(header) + 1 :], islice(rows, SHEET_ROWS))
            blanks = (None,) * len(header)
            filled = ((*row, *blanks) for row in below if any(map(spelling, row)) and row != header)
            place = RowNames("row ", 1, f" below the header of {owner}")
            part = self._of_rows(filled, self._find(header, f"The {owner}"), place)
            if next(rows, None) is not None:
                raise OSError("a sheet has more rows than any can have")
            for name, read in part.columns.items():
                if 0 < part.rows == sum(each.null_count for each in read()):
                    raise TableError(
                        f"The column {name!r} in {owner} has no value. If it holds formulas, open "
                        "and save the workbook, so that their results are stored."
                    )
            yield part
        self._find(max(headers, key=score))


def _regular(
    rows: Iterator[list[str]], header: list[str], places: Collection[int], place: RowNames
) -> Iterator[list[str]]:
    """Without blank rows, and without the header where files were joined end to end."""
    width, done = max(at for at, name in enumerate(header) if name.strip()) + 1, 0
    name = header[probe := min(places)].strip()
    unusual = {"", name, f"\ufeff{name}"}
    try:
        for row in rows:
            if len(row) != width or row[probe].strip() in unusual:
                if not "".join(row).strip() or [row[0].lstrip("\ufeff"), *row[1:]] == header:
                    continue
                if "".join(row[width:]).strip():
                    raise TableError(
                        f"There are more cells than the header has names in {place(done)}. Quote "
                        "any cell that holds the separator."
                    )
                if len(row) <= max(places):
                    raise TableError(
                        f"There are {len(row)} cells in {place(done)}, but the header has {width} "
                        "names. If the file is whole, give each blank cell its separator."
                    )
            done += 1
            yield row
    except csv.Error as error:
        raise TableError(
            f"Cannot read {place(done)}: {error}. A cell that begins with a quote must end with "
            "one, and any quote within it must be doubled."
        ) from error
