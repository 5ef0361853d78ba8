"""How an object hands over its mathematical state, and how it reads that state back safely."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Values are JSON values, NumPy arrays, or further states.
State: TypeAlias = dict[str, Any]


class Saved:
    """A state that came from a file. Every read is checked, since kernels check no bounds."""

    def __init__(self, state: Mapping[str, Any], path: str = "") -> None:
        self._state, self._path = state, path

    def has(self, name: str) -> bool:
        return self._state.get(name) is not None

    def value(self, name: str, kind: type | tuple[type, ...] = object) -> Any:
        if name not in self._state:
            raise self.error(name, "is missing")
        value = self._state[name]
        if not isinstance(value, kind):
            raise self.error(name, f"has the wrong type, {type(value).__name__}")
        return value

    def number(self, name: str, *, least: float = -math.inf) -> float:
        value = self.value(name, (int, float))
        if not (abs(value) <= np.finfo(float).max.item() and value >= least):
            raise self.error(name, f"is out of range: {value}")
        return float(value)

    def interval(self, name: str) -> tuple[float, float]:
        """Two ends in their order. They may be infinite."""
        ends = self.value(name, (list, tuple))
        if not (len(ends) == 2 and float(ends[0]) <= float(ends[1])):
            raise self.error(name, f"is no interval: {ends!r:.60}")
        return float(ends[0]), float(ends[1])

    def part(self, name: str) -> "Saved":
        return Saved(self.value(name, dict), f"{self._path}{name}.")

    def array(
        self, name: str, shape: tuple[int | None, ...], dtype: DTypeLike = np.float64
    ) -> NDArray[Any]:
        """A finite array of this type and shape, where None admits any length."""
        array = self.value(name, np.ndarray)
        if array.ndim != len(shape) or any(
            wanted not in (None, actual) for wanted, actual in zip(shape, array.shape, strict=True)
        ):
            raise self.error(name, f"has shape {array.shape}, not {shape}")
        if array.dtype != dtype:
            raise self.error(name, f"has type {array.dtype}, not {np.dtype(dtype)}")
        if not np.isfinite(array).all():
            raise self.error(name, "holds NaN or infinity")
        return np.array(array, order="C")

    def error(self, name: str, problem: str) -> ValueError:
        return ValueError(f"The saved entry '{self._path}{name}' {problem}.")
