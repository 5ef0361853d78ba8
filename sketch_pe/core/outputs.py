"""Writing results into a user's folder, without replacing their files or another run's.

A run writes its files in a hidden folder, and then publishes them together. A ledger in the user's
folder has a line for each file that was published: the line's format, the run, a hash of the
contents, and the path. A file may be replaced only by the run that wrote it, and only if nobody has
changed it since. A line in another format is skipped, so its file is left alone.
"""

import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sketch_pe.core.files import atomic_write

LEDGER, FORMAT = ".sketch-pe-outputs", 1


class LedgerLine(NamedTuple):
    contents: str | None
    name: str


def file_hash(path: str | os.PathLike[str]) -> str | None:
    """A hash of a file's contents, or None if it is not a regular file that can be read."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return None


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, in which to write the files that will be published."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as stage:
        yield Path(stage)


class Outputs:
    """The files of one run in a folder.

    Args:
        run: Text that is the same when the run is repeated, and differs for any other run.
    """

    def __init__(self, folder: Path, run: str) -> None:
        self._folder = folder
        self._prefix = f"{FORMAT} {hashlib.sha256(ascii(run).encode()).hexdigest()[:32]} "

    def earlier(self) -> set[Path]:
        """Every path at which this run has published a file."""
        return {self._folder / line.name for line in self._ledger()}

    def adopt(self, paths: Iterable[Path]) -> None:
        """Take files for this run's own, as those that it wrote before the folder had a ledger."""
        self._record(self._line(path, path) for path in paths if path.is_file())

    def publish(self, stage: Path, stem: str = "") -> dict[str, Path]:
        """Put the staged files in the folder, and return the path that each name got.

        If any name is taken, they all get the same number: after `stem`, which they must then all
        start with, or else before the ending. So `a.csv` becomes `a-2.csv`.
        """
        files = [each for each in sorted(stage.rglob("*")) if each.is_file()]
        names = [each.relative_to(stage).as_posix() for each in files]
        for number in itertools.count(1):
            paths = [self._folder / _numbered(name, stem, number) for name in names]
            # Asked again if another process is first to a name: it may be of this same run.
            while all(map(self._is_free, paths)):
                with suppress(FileExistsError):
                    self._place(files, paths)
                    return dict(zip(names, paths, strict=True))
        raise AssertionError("There is always a free number.")

    def _place(self, files: list[Path], paths: list[Path]) -> None:
        # First, so that a run which is killed half-way still knows its own files.
        self._record(map(self._line, files, paths))
        for file, path in zip(files, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            if self._is_own(path) or not _linked(file, path):
                with file.open("rb") as source, atomic_write(path) as target:
                    shutil.copyfileobj(source, target)
        # What the run no longer makes, in subfolders of its own, would be out of date.
        subfolders = {path.parent for path in paths} - {self._folder}
        for path in self.earlier() - set(paths):
            if path.parent in subfolders and self._is_own(path):
                path.unlink(missing_ok=True)

    def _is_free(self, path: Path) -> bool:
        if os.path.lexists(path):
            return self._is_own(path)
        return path.parent.is_dir() or not os.path.lexists(path.parent)

    def _is_own(self, path: Path) -> bool:
        return self._line(path, path) in self._ledger()

    def _line(self, file: Path, path: Path) -> LedgerLine:
        return LedgerLine(file_hash(file), path.relative_to(self._folder).as_posix())

    def _ledger(self) -> set[LedgerLine]:
        try:
            text = (self._folder / LEDGER).read_text("utf-8", "replace")
        except FileNotFoundError:
            return set()
        lines = (line for line in text.splitlines() if line.startswith(self._prefix))
        fields = (line.removeprefix(self._prefix).partition(" ") for line in lines)
        return {LedgerLine(contents, name) for contents, _, name in fields}

    def _record(self, lines: Iterable[LedgerLine]) -> None:
        """Appended in one write, so that processes can share the ledger with no lock."""
        if new := sorted(set(lines) - self._ledger()):
            with (self._folder / LEDGER).open("ab", buffering=0) as file:
                file.write("".join(f"\n{self._prefix}{each} {name}" for each, name in new).encode())


def _numbered(name: str, stem: str, number: int) -> str:
    stem = stem or name.partition(".")[0]
    return name if number == 1 else f"{stem}-{number}{name.removeprefix(stem)}"


def _linked(file: Path, path: Path) -> bool:
    """Unlike a rename, a link fails if the name has been taken. Some file systems have none."""
    try:
        os.link(file, path)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True
