"""Finished tasks on disk: one JSON file each, named by a hash of all that it depends on."""

import functools
import hashlib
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
    """Writes are atomic and a task has one result, so processes can share a store with no lock.

    Attributes:
        versions_read: What computed the results that `read` has given.
        results_read: A running hash of those results.
    """

    def __init__(self, out: Path) -> None:
        self._folder = out / "tasks"
        self.versions_read: list[dict[str, str]] = []
        self.results_read = hashlib.sha256()

    def write(self, task: Task | Truth, record: Record) -> None:
        path = self._path(task)
        path.parent.mkdir(parents=True, exist_ok=True)
        whole = {"format": FORMAT, "task": as_data(task), "result": record, "check": digest(record)}
        with atomic_write(path) as file:
            file.write(json.dumps(whole, allow_nan=False, separators=(",", ":")).encode())

    def missing(self, tasks: Iterable[Item]) -> list[Item]:
        """Those that have no result, a damaged one, or one from other files than the user has."""
        return [task for task in tasks if not self._is_current(task)]

    def _is_current(self, task: Task | Truth) -> bool:
        path = self._path(task)
        try:
            whole = json.loads(path.read_bytes())
            newer = whole["format"] > FORMAT
            intact = newer or (
                whole["check"] == digest(whole["result"]) and digest(whole["task"]) == path.stem
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
            return False
        if newer:
            raise ValueError(
                f"{path} has format {whole['format']}, from a later release. "
                "Upgrade sketch_pe, or use another out folder."
            )
        if not intact:
            return False
        files = whole["result"].get("files", {})
        # Code that had a file in a cache of its own did not open it, so its result lacks it.
        return task.files.keys() <= files.keys() and unchanged(files)

    def read(self, task: Task | Truth) -> Record:
        """The result of a task that is known not to be `missing`."""
        path = self._path(task)
        try:
            record: Record = json.loads(text := path.read_bytes())["result"]
        except (FileNotFoundError, ValueError) as error:
            raise ValueError(
                f"{path} was removed or damaged during the sweep. Run it again."
            ) from error
        self.results_read.update(text)
        if record["versions"] not in self.versions_read:
            self.versions_read.append(record["versions"])
        return record

    def _path(self, task: Task | Truth) -> Path:
        key = digest(task)
        return self._folder / key[:2] / f"{key}.json"
