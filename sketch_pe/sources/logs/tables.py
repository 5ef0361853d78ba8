"""The named columns of a data frame or of table files, as batches of arrays."""

import bisect
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sketch_pe.core.checks import missing_extra, unknown_name
from sketch_pe.sources.logs.rows import BATCH_ENTRIES, Naming

try:
    import duckdb
    import narwhals.stable.v2 as nw
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sketch_pe.sources.logs import cells
except ImportError as error:
    raise missing_extra("tables") from error

PARQUET, TEXT = (".parquet", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# The header may lie this far below a title.
HEADER_ROWS = 50
VECTORS = ("observations", "next_observations", "actions")


class Table:
    """Iterate over it once. Each batch maps an argument of `Log` to an array.

    Attributes:
        naming: Names a row by its file, and by its place in that file.
    """

    def __init__(self, source: Any, named: Mapping[str, Any]) -> None:
        self._columns = {role: _names(role, names) for role, names in named.items()}
        self._wanted = list(dict.fromkeys(chain(*self._columns.values())))
        self._size = max(BATCH_ENTRIES // (len(self._wanted) + 8), HEADER_ROWS)
        self._files = _files(Path(source)) if isinstance(source, str | os.PathLike) else []
        self.naming, self._firsts, self._done = Naming(self._columns, self._row), [0], 0
        self._batches = self._from_files() if self._files else self._from_frame(source)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._batches

    def _row(self, number: int) -> str:
        if not self._files:
            return f"row {number}"
        index = bisect.bisect_right(self._firsts, number) - 1
        file, row = self._files[index], number - self._firsts[index]
        if _is_parquet(file):
            return f"row {row} of {file.name!r}"
        return f"row {row + 1} below the header of {file.name!r}"

    def _from_frame(self, source: Any) -> Iterator[dict[str, Any]]:
        try:
            frame = nw.from_native(source)
        except TypeError:
            raise ValueError(
                "table must be a pandas, Polars or Arrow frame, or the path of a file or a folder, "
                f"not {type(source).__name__}. For arrays, use Log(...)."
            ) from None
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"The table's columns need names that differ. {error}") from error
        header = frame.collect_schema().names()
        found = [header[at] for at in self._find(header, "The table")]
        if isinstance(frame, nw.LazyFrame):
            frame = frame.select(*dict.fromkeys(found)).collect()
        for start in range(0, len(frame), self._size):
            part = frame[start : start + self._size]
            yield from self._arrays([[cells.of_series(part.get_column(name)) for name in found]])

    def _from_files(self) -> Iterator[dict[str, Any]]:
        for file in self._files:
            try:
                read = self._parquet if _is_parquet(file) else self._text
                yield from self._arrays(read(file))
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                reason = " ".join(str(error).splitlines()[:3])
                need = "" if _is_parquet(file) else " It must be UTF-8, with one kind of line end."
                raise ValueError(f"Cannot read {str(file)!r} as a table.{need} {reason}") from error
            self._firsts.append(self._done)

    def _parquet(self, file: Path) -> Iterator[list[Any]]:
        options = {"pre_buffer": False, "buffer_size": 2**20, "page_checksum_verification": True}
        with pq.ParquetFile(file, **options) as stored:
            header = stored.schema_arrow.names
            found = [header[at] for at in self._find(header, repr(file.name))]
            for batch in stored.iter_batches(self._size, columns=list(dict.fromkeys(found))):
                yield [batch[name] for name in found]

    def _text(self, file: Path) -> Iterator[list[Any]]:
        """DuckDB finds the separator. The header is the first row to hold the names asked for."""
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            options: Any = {
                "header": False,
                "all_varchar": True,
                "null_padding": True,
                "comment": "",
            }
            rows = database.read_csv(glob.escape(str(file.resolve())), **options, parallel=False)
            found = None
            for batch in rows.to_arrow_reader(self._size // 4 + HEADER_ROWS):
                if found is None:
                    top = [list(row.values()) for row in batch[:HEADER_ROWS].to_pylist()]
                    at = max(range(len(top)), key=lambda row: self._matches(top[row]))
                    found, batch = self._find(top[at], repr(file.name)), batch[at + 1 :]
                    width = max(place for place, name in enumerate(top[at]) if name) + 1
                batch = cells.without_blank_rows(batch)
                if (row := cells.first_filled(batch.columns[width:])) is not None:
                    raise ValueError(
                        f"There are more cells than the header has names in "
                        f"{self._row(self._done + row)}. Quote any cell that holds the separator."
                    )
                yield [batch.column(place) for place in found]

    def _matches(self, header: Sequence[Any]) -> int:
        return len(set(map(_spelling, header)) & set(map(_spelling, self._wanted)))

    def _find(self, header: Sequence[Any], owner: str) -> list[int]:
        """The place of each wanted column: by its exact name, or else in any letter case."""
        places = []
        for name in self._wanted:
            found = [at for at, each in enumerate(header) if each == name] or [
                at for at, each in enumerate(header) if _spelling(each) == _spelling(name)
            ]
            if not found:
                known = [str(each) for each in header if each is not None]
                raise ValueError(f"{owner} lacks a column. {unknown_name('column', name, known)}")
            if len(found) > 1:
                raise ValueError(f"{owner} has {len(found)} columns named {name!r}. Rename one.")
            places += found
        return places

    def _arrays(self, batches: Iterable[list[Any]]) -> Iterator[dict[str, Any]]:
        reader = cells.CellReader(self.naming)
        for batch in batches:
            if length := len(batch[0]):
                named = dict(zip(self._wanted, batch, strict=True))
                columns = {role: [named[n] for n in names] for role, names in self._columns.items()}
                arrays = reader.arrays(columns, self._done)
                self._done += length
                yield arrays


def _names(role: str, given: Any) -> list[str]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if is_list else [given]
    most = len(names) if role in VECTORS else 1
    if not 0 < len(names) <= most or any(np.ndim(name) for name in names):
        more = ", or a list of them" if role in VECTORS else ""
        raise ValueError(f"{role} must be the name of a column{more}, not {given!r:.60}.")
    return names


def _spelling(name: Any) -> str:
    return "" if name is None else str(name).strip().casefold()


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() in PARQUET


def _files(path: Path) -> list[Path]:
    """The file, or a folder's tables, with part-2 before part-10."""
    path = path.expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.name.lower().endswith(PARQUET + TEXT) and file.is_file()
        if not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]
    if not files:
        raise ValueError(f"The folder {str(path)!r} holds no CSV or Parquet file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
