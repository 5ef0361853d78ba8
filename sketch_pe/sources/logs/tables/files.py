"""A table that is a file, or all the files in a folder or an archive."""

import re
import warnings
import zipfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import unquote

import pyarrow as pa

from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.tables.formats import FileReader
from sketch_pe.sources.logs.tables.parts import NotTheTable, TablePart, reading, spelling

TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq", ".parq", ".feather", ".arrow", ".ipc"),
    *(".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls", ".ods", ".orc", ".avro"),
}
# What operating systems and writers of tables leave beside the data.
LITTER = re.compile(r"\._.*|~\$.*|\.DS_Store|.*\.crc|_SUCCESS|_(common_)?metadata|Thumbs\.db")
BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Files:
    """The files are listed once, so that a column which is read later has the same rows."""

    def __init__(self, path: Path) -> None:
        self._path = path = path.expanduser().absolute()
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")
        self._folder = path if path.is_dir() else path.parent
        self._paths = sorted(_listed(path, set()), key=_by_name) if path.is_dir() else [path]
        self._stamps = self._stamped()

    def _stamped(self) -> list[tuple[int, int] | None]:
        found = (each.stat() if each.exists() else None for each in self._paths)
        return [each and (each.st_size, each.st_mtime_ns) for each in found]

    def parts(self, wanted: Sequence[Hashable]) -> Iterator[TablePart]:
        """A column that a file lacks may be in the name of a folder above it, as key=value."""
        if self._stamped() != self._stamps:
            raise ValueError(f"{str(self._path)!r} has changed since it was read. Read it again.")
        files = [each for path in self._paths for each in self._files_in(path)]
        spool: SpillList[pa.Array] = SpillList()
        is_alone, skipped = len(files) == 1 and self._path != self._folder, []
        for name, opened in files:
            if not is_alone and any(part[0] in "._" for part in name.parts):
                skipped.append(str(name))
                continue
            pairs = (each.split("=", 1) for each in (self._folder / name).parts[:-1] if "=" in each)
            keys = {spelling(unquote(key)): unquote(value) for key, value in pairs}
            try:
                parts = FileReader(str(name), wanted, keys, spool).parts(opened)
            except NotTheTable:
                if is_alone or TABLE_SUFFIXES & {each.lower() for each in name.suffixes}:
                    raise
                skipped.append(str(name))
                continue
            for part in parts:
                lacking = (each for each in wanted if each not in part.columns)
                more = {n: partial(_repeated, keys[spelling(n)], part.rows) for n in lacking}
                yield part._replace(columns={**part.columns, **more})
        if len(skipped) == len(files):
            raise ValueError(f"{str(self._path)!r} holds no table with the columns {wanted}.")
        if skipped:
            warnings.warn(
                f"These files in {str(self._path)!r} were not read, because they are hidden or are "
                f"no tables with these columns: {skipped!r:.400}.",
                RuntimeWarning,
                stacklevel=5,
            )

    def _files_in(self, path: Path) -> list[tuple[PurePath, Callable[[], object]]]:
        """The name of the file, or of each member of an archive, with what opens it."""
        name = path.relative_to(self._folder)
        with reading(str(name)), path.open("rb") as file:
            if file.read(4) == b"PK\x03\x04":
                archive = zipfile.ZipFile(path)
                # A workbook is an archive too.
                if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                    return [
                        (name / each.lstrip("/"), partial(archive.open, each))
                        for each in sorted(archive.namelist(), key=_by_name)
                        if not (each.endswith("/") or LITTER.fullmatch(PurePath(each).name))
                    ]
        return [(name, partial(path.open, "rb"))]


def _listed(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and what is reached twice is listed once."""
    for path in sorted(folder.iterdir(), key=lambda each: (each.is_symlink(), each.name)):
        if not path.exists():
            raise ValueError(f"The link {str(path)!r} leads nowhere. Mend it, or remove it.")
        if not LITTER.fullmatch(path.name) and (target := path.resolve()) not in seen:
            seen.add(target)
            yield from _listed(path, seen) if path.is_dir() else [path] * path.is_file()


def _by_name(path: object) -> str:
    """Sorts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _repeated(value: str, rows: int) -> list[pa.Array]:
    return [pa.repeat("" if value == BLANK_PARTITION else value, rows)]
