"""What a user's code takes from the disk as it runs, which no hash of the code can show."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

from sketch_pe.core.files import cache_folder
from sketch_pe.core.naming import is_users_file
from sketch_pe.core.outputs import file_hash
from sketch_pe.experiments.studies.fingerprint import is_users

# The hash of each file, by the path that it was opened with. None where there was no such file.
Files: TypeAlias = dict[str, str | None]

# What Python and Numba keep of their compiling, and what only looks like a file.
COMPILED, SYSTEM_FOLDERS = (".pyc", ".nbi", ".nbc"), ("/proc/", "/sys/")
# A file this large is hashed again only if its size or its times have changed.
LARGE_BYTES = 2**20

# The files read in the innermost `files_read`, and all the paths that it has dealt with.
_watch: ContextVar[tuple[Files, set[str]] | None] = ContextVar("watch", default=None)
# For each module that a study has used: which import of it that was, and its file's hash then.
_first_seen: dict[str, tuple[object, str | None]] = {}
_imported_late: set[str] = set()


@functools.cache
def watch_opening() -> None:
    """Have Python report each file that is opened. This lasts, so it waits for a user's code."""
    ours = (*SYSTEM_FOLDERS, *(str(folder) + os.sep for folder in [cache_folder()] if folder))

    def note(event: str, arguments: tuple[object, ...]) -> None:
        if event not in ("open", "sqlite3.connect") or not (watch := _watch.get()):
            return
        (files, met), (given, *rest) = watch, arguments
        if not isinstance(given, str | bytes | os.PathLike) or (path := os.fsdecode(given)) in met:
            return
        met.add(path)
        # A file that the code writes before it reads it is none of its inputs.
        is_written = event == "open" and int(str(rest[-1])) & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        is_ours = path.startswith(ours) or path.endswith(COMPILED)
        if not (is_written or is_ours) and is_users_file(os.path.realpath(path)):
            files[path] = _hash(path)

    sys.addaudithook(note)


@contextmanager
def files_read() -> Iterator[Files]:
    """The user's files that this thread opens to read, outside any inner `files_read`."""
    files: Files = {}
    token = _watch.set((files, set()))
    try:
        yield files
    finally:
        _watch.reset(token)


def unchanged(files: Files) -> bool:
    return all(_hash(path) == then for path, then in files.items())


def _hash(path: str) -> str | None:
    with suppress(OSError, ValueError):
        if (now := Path(path).stat()).st_size > LARGE_BYTES:
            return _hash_once(path, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
    return file_hash(path)


@functools.lru_cache(256)
def _hash_once(path: str, *status: int) -> str | None:
    return file_hash(path)


def note_imports(before: set[str]) -> Files:
    """Note the user's modules that their code has imported as it ran, and give all such files."""
    _imported_late.update(filter(is_users, sys.modules.keys() - before))
    return module_files(late_modules())


def late_modules() -> set[str]:
    return _imported_late & sys.modules.keys()


def module_files(names: Iterable[str]) -> Files:
    """Refuses a module that this process still holds as it was before its file was edited."""
    files: Files = {}
    for name in filter(is_users, names):
        spec, path = sys.modules[name].__spec__, str(sys.modules[name].__file__)
        with files_read():
            files[path] = _hash(path)
        if name not in _first_seen or _first_seen[name][0] is not spec:
            _first_seen[name] = spec, files[path]
        elif _first_seen[name][1] != files[path]:
            raise ValueError(
                f"{path} has changed since Python imported it, so its old code would run. "
                f"Restart Python, or call importlib.reload(sys.modules[{name!r}])."
            )
    return files
