"""Where caches live, and writing a file so that it is either whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_folder(*parts: str) -> Path | None:
    """A writable folder under SKETCH_PE_CACHE or the user's cache, or None if there is none."""
    root = os.environ.get("SKETCH_PE_CACHE") or platformdirs.user_cache_dir("sketch_pe")
    folder = Path(root, *parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block ends without an error.

    A file that was there keeps its mode, and a link stays a link to the file that is replaced.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            # Before anything is written, so that a private file is never open to others.
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
