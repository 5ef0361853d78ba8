"""A table that is a file, or all the files in a folder or an archive."""

import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from sketch_pe.sources.logs.tables.formats import Opener, parts_of
from sketch_pe.sources.logs.tables.parts import Arrays, NotTheTable, TablePart, spelling

Item = TypeVar("Item")
AnyPath = TypeVar("AnyPath", bound=PurePath)

TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq", ".parq", ".feather", ".arrow", ".ipc"),
    *(".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls", ".ods", ".orc", ".avro"),
}
# What operating systems and writers of tables leave beside the data.
LITTER = re.compile(r"\._.*|~\$.*|\.DS_Store|.*\.crc|_SUCCESS|_(common_)?metadata|Thumbs\.db")
BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"
DAMAGE = (
    *(pa.ArrowException, OSError, EOFError, KeyError, SyntaxError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class TableFile(NamedTuple):
    """`path` holds the folders that may be partitions, and `name` only those below the table's."""

    opened: Opener
    path: PurePath
    name: str


class Files:
    """The files are listed once, so that a column which is read later has the same rows."""

    def __init__(self, path: Path) -> None:
        self._path = path = path.expanduser().absolute()
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")
        self._is_folder = path.is_dir()
        self._paths = _in_order(list(_listed(path, set()))) if self._is_folder else [path]
        self._stamps = self._stamped()

    def _stamped(self) -> list[tuple[int, int] | None]:
        found = (each.stat() if each.exists() else None for each in self._paths)
        return [each and (each.st_size, each.st_mtime_ns) for each in found]

    def parts(self, wanted: Sequence[Hashable]) -> Iterator[TablePart]:
        if self._stamped() != self._stamps:
            raise ValueError(f"{str(self._path)!r} has changed since it was read. Read it again.")
        files = [each for path in self._paths for each in self._files_in(path)]
        skipped = []
        for file in files:
            is_alone = len(files) == 1 and not self._is_folder
            if not is_alone and any(part[0] in "._" for part in PurePath(file.name).parts):
                skipped.append(file.name)
                continue
            try:
                for part in _checked(file, wanted):
                    # A file is known to be no table by the time that its first batch is read.
                    batches = _guarded(part.batches, file)
                    if (first := next(batches, None)) is not None:
                        yield replace(part, batches=chain([first], batches))
            except NotTheTable as error:
                suffixes = set(PurePath(file.name.lower()).suffixes)
                if is_alone or error.is_table or suffixes & TABLE_SUFFIXES:
                    raise ValueError(str(error)) from error
                skipped.append(file.name)
        if len(skipped) == len(files):
            raise ValueError(f"{str(self._path)!r} holds no table with these columns.")
        if skipped:
            warnings.warn(
                f"These files in {str(self._path)!r} were not read, because they are hidden or are "
                f"no tables with these columns: {skipped!r:.400}.",
                RuntimeWarning,
                stacklevel=5,
            )

    def _files_in(self, path: Path) -> list[TableFile]:
        """The file itself, or the members of an archive."""
        name = str(path.relative_to(self._path)) if self._is_folder else path.name
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        if not is_zip:
            return [TableFile(lambda: path.open("rb"), path, name)]
        try:
            archive = zipfile.ZipFile(path)
        except DAMAGE as error:
            raise _damaged(name, error) from error
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            archive.close()
            return [TableFile(lambda: path.open("rb"), path, name)]
        members = [PurePosixPath(each.filename) for each in archive.infolist() if not each.is_dir()]
        return [
            TableFile(partial(archive.open, str(each)), path / each, f"{name}/{each}")
            for each in _in_order([each for each in members if not LITTER.fullmatch(each.name)])
        ]


def _listed(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and what is reached twice is listed once."""
    for path in sorted(folder.iterdir(), key=lambda each: (each.is_symlink(), each.name)):
        if not path.exists():
            raise ValueError(f"The link {str(path)!r} leads nowhere.")
        if not LITTER.fullmatch(path.name) and (target := path.resolve()) not in seen:
            seen.add(target)
            yield from _listed(path, seen) if path.is_dir() else [path] * path.is_file()


def _in_order(paths: list[AnyPath]) -> list[AnyPath]:
    """With part-2 before part-10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _checked(file: TableFile, wanted: Sequence[Hashable]) -> Iterator[TablePart]:
    """A column that the file lacks may be in the name of a folder above it, as key=value."""
    pairs = (part.partition("=") for part in file.path.parts[:-1] if "=" in part)
    keys = {spelling(unquote(key)): unquote(value) for key, _, value in pairs}
    own = [name for name in wanted if spelling(name) not in keys]
    for name in set(wanted) - set(own):
        with (
            suppress(NotTheTable, *DAMAGE),
            closing(parts_of(file.opened, file.name, [name])) as it,
        ):
            if all(any(True for _ in part.batches) for part in islice(it, 1)):
                own.append(name)

    def completed(arrays: Arrays) -> Arrays:
        held = dict(zip(own, arrays, strict=True))
        values = {name: keys[spelling(name)] for name in wanted if name not in held}
        for name, value in values.items():
            held[name] = pa.repeat("" if value == BLANK_PARTITION else value, len(arrays[0]))
        return [held[name] for name in wanted]

    if not own:
        raise ValueError(f"{wanted[0]!r} is only in the names of folders, so it is no policy.")
    for part in _guarded(parts_of(file.opened, file.name, own), file):
        untyped = part.untyped | (frozenset(wanted) - frozenset(own))
        yield replace(part, batches=map(completed, part.batches), untyped=untyped)


def _guarded(items: Iterator[Item], file: TableFile) -> Iterator[Item]:
    try:
        yield from items
    except DAMAGE as error:
        raise _damaged(file.name, error) from error


def _damaged(name: str, error: Exception) -> ValueError:
    reason = " ".join(str(error).splitlines()[:3])
    return ValueError(f"Cannot read {name!r} as a table. It may be damaged or cut short: {reason}")
