"""Finished tasks on disk: one JSON file each, named by a hash of all that it depends on."""

import functools
import json
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from sketch_pe import __version__
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.files import atomic_write
from sketch_pe.experiments.studies.inputs import Files, unchanged
from sketch_pe.experiments.studies.study import Task, Truth, as_data, digest

FORMAT = 1

Record: TypeAlias = dict[str, Any]
Item = TypeVar("Item", bound=Task | Truth)


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("gymnasium", "numba", "numpy", "scipy")}
    return {"sketch_pe": __version__, "python": platform.python_version(), **libraries}


def stamped(record: Record, cpu_seconds: float, files: Files) -> Record:
    """A result with what it cost, and what it was computed with and from."""
    stamp: Record = {"cpu_seconds": cpu_seconds, "versions": versions()}
    return record | stamp | ({"files": files} if files else {})


def as_json(array: Matrix) -> list[list[float | None]]:
    """Seven digits of each number, and null for what is not finite."""
    return [[float(f"{x:.7g}") if x < np.inf else None for x in row] for row in array.tolist()]


class Store:
    """Writes are atomic and a task has one result, so processes can share a store with no lock."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "tasks"
        self.versions_read: list[dict[str, str]] = []  # what computed the results handed out

    def write(self, task: Task | Truth, record: Record) -> None:
        path = self._path(task)
        path.parent.mkdir(parents=True, exist_ok=True)
        whole = {"format": FORMAT, "task": as_data(task), "result": record, "check": digest(record)}
        with atomic_write(path) as file:
            file.write(json.dumps(whole, allow_nan=False, separators=(",", ":")).encode())

    def _find(self, task: Task | Truth) -> Record | None:
        """The task's result, or None if it is absent or damaged."""
        path = self._path(task)
        try:
            whole = json.loads(path.read_bytes())
            newer = whole["format"] > FORMAT
            intact = newer or (
                whole["check"] == digest(whole["result"]) and digest(whole["task"]) == path.stem
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
            return None
        if newer:
            raise ValueError(
                f"{path} has format {whole['format']}, from a later release. "
                "Upgrade sketch_pe, or use another out folder."
            )
        return dict(whole["result"]) if intact else None

    def missing(self, tasks: Iterable[Item]) -> list[Item]:
        """Those that have no result, or one from other files than the user has now."""
        return [task for task in tasks if not self._is_current(task)]

    def _is_current(self, task: Task | Truth) -> bool:
        if (record := self._find(task)) is None:
            return False
        files = record.get("files", {})
        # Code that had a file in a cache of its own did not open it, so its result lacks it.
        return task.files.keys() <= files.keys() and unchanged(files)

    def read(self, task: Task | Truth) -> Record:
        record = self._find(task)
        if record is None:
            raise ValueError(f"{self._path(task)} was removed during the sweep. Run it again.")
        if record["versions"] not in self.versions_read:
            self.versions_read.append(record["versions"])
        return record

    def _path(self, task: Task | Truth) -> Path:
        key = digest(task)
        return self._folder / key[:2] / f"{key}.json"
