"""Finished tasks on disk: one JSON file each, named by a hash of all that it depends on."""

import functools
import json
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from sketch_pe import __version__
from sketch_pe.core.files import atomic_write
from sketch_pe.experiments.studies.study import as_data, digest

FORMAT = 1

Record: TypeAlias = dict[str, Any]
Item = TypeVar("Item")


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("gymnasium", "numba", "numpy", "scipy")}
    return {"sketch_pe": __version__, "python": platform.python_version(), **libraries}


def as_json(array: NDArray[np.float64]) -> list[list[float | None]]:
    """Seven digits of each number, and null for what is not finite."""
    return [[float(f"{x:.7g}") if x < np.inf else None for x in row] for row in array.tolist()]


class Store:
    """Writes are atomic and a task has one result, so processes can share a store with no lock."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "tasks"
        self.versions_read: list[dict[str, str]] = []  # what computed the results handed out

    def write(self, task: Any, record: Record) -> None:
        path = self._path(task)
        path.parent.mkdir(parents=True, exist_ok=True)
        whole = {"format": FORMAT, "task": as_data(task), "result": record, "check": digest(record)}
        with atomic_write(path) as file:
            file.write(json.dumps(whole, allow_nan=False, separators=(",", ":")).encode())

    def find(self, task: Any) -> Record | None:
        """The task's result, or None if it is absent or damaged and so must be computed."""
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
        return [task for task in tasks if self.find(task) is None]

    def read(self, task: Any) -> Record:
        record = self.find(task)
        if record is None:
            raise ValueError(f"{self._path(task)} was removed during the sweep. Run it again.")
        if record["versions"] not in self.versions_read:
            self.versions_read.append(record["versions"])
        return record

    def _path(self, task: Any) -> Path:
        key = digest(task)
        return self._folder / key[:2] / f"{key}.json"
