"""The parts that a file holds. Its first bytes tell its format and its compression."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, compress, islice
from typing import IO, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from sketch_pe.core.checks import missing_extra
from sketch_pe.sources.logs.tables.delimited import delimited_part, lines_of
from sketch_pe.sources.logs.tables.parts import (
    HEADER_ROWS,
    Arrays,
    NotTheTable,
    RowNames,
    TablePart,
    array_of,
    batch_rows,
    find,
    matches,
    spelling,
)

Opener: TypeAlias = Callable[[], IO[bytes]]
Wanted: TypeAlias = Sequence[Hashable]

UNPACKERS: dict[bytes, Callable[[IO[bytes]], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
}
OBJECT_ROWS = 2**14


def parts_of(opened: Opener, name: str, wanted: Wanted) -> Generator[TablePart, None, None]:
    """Each part must be read to its end before the next is asked for."""
    with opened() as file:
        start = file.read(8)
    for magic, unpacker in UNPACKERS.items():
        if start.startswith(magic):
            yield from parts_of(partial(Unpacked, unpacker, opened), name, wanted)
            return
    if start.startswith(b"PAR1"):
        yield from _parquet(opened, name, wanted)
    elif start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        yield from _arrow(opened, name, wanted, is_stream=start[0] == 0xFF)
    elif start.startswith(b"PK\x03\x04"):
        yield from _workbook(opened, name, wanted)
    elif start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{name!r} is an old or a locked workbook. Save it as a plain .xlsx file.")
    elif b"".join(start.removeprefix(b"\xef\xbb\xbf").split())[:2] in (b'{"', b"[{", b"{", b"["):
        yield from _json(opened, name, wanted)
    else:
        yield from delimited_part(opened, name, wanted)


class Unpacked(io.BufferedReader):
    """A stream of unpacked bytes, which closes the packed one when it is closed itself."""

    def __init__(self, unpacker: Callable[[IO[bytes]], object], opened: Opener) -> None:
        self._packed = opened()
        super().__init__(unpacker(self._packed), 2**16)  # type: ignore[arg-type]

    def close(self) -> None:
        with self._packed:
            super().close()


def _at_random(file: IO[bytes]) -> IO[bytes]:
    """Formats with an index at their end need to seek, which is slow or impossible if packed."""
    is_packed = isinstance(file, Unpacked | zipfile.ZipExtFile)
    return io.BytesIO(file.read()) if is_packed else file


def _parquet(opened: Opener, name: str, wanted: Wanted) -> Iterator[TablePart]:
    options = {"pre_buffer": False, "buffer_size": 2**20, "page_checksum_verification": True}
    with opened() as file:
        source = _at_random(file)
        schema = pq.read_schema(source)
        found = [schema.field(at) for at in find(schema.names, wanted, repr(name))]
        is_text = [each.type in (pa.string(), pa.large_string()) for each in found]
        names = [each.name for each in found]
        parquet = pq.ParquetFile(source, read_dictionary=[*compress(names, is_text)], **options)
        columns = list(dict.fromkeys(names))
        batches = parquet.iter_batches(batch_rows(len(names)), columns=columns, use_threads=False)
        yield TablePart(
            ([batch[each] for each in names] for batch in batches),
            RowNames(after=f" of {name!r}"),
            coded=frozenset(compress(wanted, is_text)),
        )


def _arrow(opened: Opener, name: str, wanted: Wanted, *, is_stream: bool) -> Iterator[TablePart]:
    with opened() as file:
        if is_stream:
            batches = reader = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(_at_random(file))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        places, size = find(reader.schema.names, wanted, repr(name)), batch_rows(len(wanted))
        arrays = (
            [batch.column(at)[start : start + size] for at in places]
            for batch in batches
            for start in range(0, len(batch), size)
        )
        yield TablePart(arrays, RowNames(after=f" of {name!r}"))


def _json(opened: Opener, name: str, wanted: Wanted) -> Iterator[TablePart]:
    """An object a line, or one list of objects. One that lacks a key has a blank there."""

    def records(text: Iterator[str]) -> Iterator[object]:
        for number, line in enumerate(text, 1):
            try:
                if line.lstrip().startswith("["):
                    yield from json.loads(line + "".join(text))
                elif line.strip():
                    yield json.loads(line)
            except json.JSONDecodeError as error:
                at = number + error.lineno - 1 if line.lstrip().startswith("[") else number
                raise NotTheTable(
                    f"Line {at} of {name!r} is not a JSON record: {error.msg}.", number > 1
                ) from error

    def batches(rows: Iterator[object]) -> Iterator[Arrays]:
        header: dict[str, None] = {}
        while some := list(islice(rows, OBJECT_ROWS)):
            objects = [each for each in some if isinstance(each, dict)]
            if len(objects) < len(some):
                raise NotTheTable(f"{name!r} holds a JSON value that is no record.", bool(objects))
            header |= dict.fromkeys(chain.from_iterable(objects))
            keys = list(header)
            if not matches(keys, wanted):
                find(keys, wanted, repr(name))
            # A key may first appear further on.
            keys += [str(each) for each in wanted if not matches(keys, [each])]
            found = [keys[at] for at in find(keys, wanted, repr(name))]
            yield [array_of([each.get(key) for each in objects]) for key in found]
        find(list(header), wanted, repr(name))

    with closing(lines_of(opened, name)) as text:
        yield TablePart(
            batches(records(text)), RowNames("record ", 1, f" of {name!r}"), is_text=True
        )


def _workbook(opened: Opener, name: str, wanted: Wanted) -> Iterator[TablePart]:
    """Every sheet that holds most of the names is a part. Others are notes or summaries."""
    try:
        import openpyxl
    except ImportError as error:
        raise missing_extra("tables") from error

    with opened() as file:
        book = openpyxl.load_workbook(_at_random(file), read_only=True, data_only=True)
        nearest: Sequence[object] = ()
        is_read = False
        for sheet in book.worksheets:
            # The size that a sheet states may be wrong.
            sheet.reset_dimensions()
            rows = sheet.iter_rows(values_only=True)
            top = list(islice(rows, HEADER_ROWS + 1)) or [()]
            at = max(range(len(top)), key=lambda row: matches(top[row], wanted))
            nearest = max(top[at], nearest, key=lambda header: matches(header, wanted))
            if 2 * matches(top[at], wanted) > len(wanted):
                is_read, owner = True, f"sheet {sheet.title!r} of {name!r}"
                places = find(top[at], wanted, f"The {owner}")
                yield TablePart(
                    _sheet_batches(chain(top[at + 1 :], rows), top[at], places, owner),
                    RowNames("row ", 1, f" below the header of {owner}"),
                    is_text=True,
                    untyped=frozenset(wanted),
                )
        if not is_read:
            find(nearest, wanted, repr(name))


def _sheet_batches(
    rows: Iterable[Sequence[object]], header: Sequence[object], places: Sequence[int], owner: str
) -> Iterator[Arrays]:
    filled = (row for row in rows if any(map(spelling, row)) and row != header)
    has_value, is_empty = [False] * len(places), True
    while some := list(islice(filled, OBJECT_ROWS)):
        arrays = [array_of([row[at] if at < len(row) else None for row in some]) for at in places]
        has_value = [
            had or each.null_count < len(each) for had, each in zip(has_value, arrays, strict=True)
        ]
        is_empty = False
        yield arrays
    if not (is_empty or all(has_value)):
        raise ValueError(
            f"The column {header[places[has_value.index(False)]]!r} in {owner} has no value. If it "
            "holds formulas, open and save the workbook, so that their results are stored."
        )
