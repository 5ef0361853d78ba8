"""The rows of a log, a batch at a time, and the checks that need no other row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Mask

# A batch holds about this many numbers, so memory does not grow with the log.
BATCH_ENTRIES = 2**23
# How Python, NumPy and pandas print a missing value. A label that is spelled so is a real one.
MISSING = ("None", "nan", "NaT", "<NA>")


@dataclass
class LogRows:
    """Arrays with an entry for each row. Observations and actions are (rows, dimensions).

    Attributes:
        number: Each row's place in the whole log.
        resumed: Marks a row that follows no known reset, as the oldest in a replay buffer does.
    """

    number: Indices
    observations: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[Any]
    terminations: Mask
    truncations: Mask
    next_observations: NDArray[Any] | None = None
    episodes: NDArray[Any] | None = None
    probabilities: NDArray[Any] | None = None
    resumed: Mask | None = None

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: slice | Indices | Mask) -> Self:
        picked: list[Any] = [None if each is None else each[rows] for each in self._columns()]
        return type(self)(*picked)

    def __add__(self, other: Self) -> Self:
        pairs = zip(self._columns(), other._columns(), strict=True)
        joined: list[Any] = [None if pair[0] is None else np.concatenate(pair) for pair in pairs]
        return type(self)(*joined)

    def _columns(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]


@dataclass(frozen=True)
class Naming:
    """How errors name a cell: by the table's own columns, or by the arguments of `Log`."""

    columns: Mapping[str, list[str]]
    row: Callable[[int], str] = "row {}".format

    def cell(self, role: str, row: int, column: int = 0) -> str:
        names = self.columns.get(role)
        return f"{f'column {names[column]!r}' if names else role}, {self.row(int(row))}"

    def require(self, valid: Mask, role: str, values: Any, rows: Indices, rule: str) -> None:
        if not valid.all():
            where = np.unravel_index(np.argmin(valid), valid.shape)
            cell = self.cell(role, rows[where[0]], int(where[1]) if len(where) > 1 else 0)
            raise ValueError(f"In {cell}, {shown(values[where])}. {rule}")


def shown(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if (not isinstance(value, str | float) and str(value) in MISSING) or str(value) == "":
        return "the cell is blank"
    is_nan = isinstance(value, float) and math.isnan(value)
    return f"the value is {value!r:.60}" + " or blank" * is_nan


def checked_rows(first: int, columns: Mapping[str, Any], naming: Naming) -> LogRows:
    """Rows from number `first` on. `columns` are equally long, and named as `Log`'s arguments."""
    rows = first + np.arange(len(columns["rewards"]))
    checked: dict[str, Any] = {"terminations": np.zeros(len(rows), bool)}
    checked["truncations"] = checked["terminations"]
    for role, values in columns.items():
        if role in ("episodes", "actions") and values.dtype.kind in "OUS":
            checked[role] = _texts(role, values, rows, naming)
            continue
        values = values.reshape(len(rows), -1)
        if values.dtype.kind not in "biuf":
            values = _numbers(role, values, rows, naming)
        rule = "Every value must be a finite number: repair or drop that row."
        naming.require(np.isfinite(values), role, values, rows, rule)
        if role in ("terminations", "truncations", "resumed"):
            rule = "It must be true or false, or 1 or 0."
            naming.require((values == 0) | (values == 1), role, values, rows, rule)
            values = values != 0
        is_vector = role in ("observations", "next_observations", "actions")
        if not is_vector and values.shape[1] != 1:
            raise ValueError(f"{role} must have one value a row, not {values.shape[1]}.")
        checked[role] = values if is_vector else values[:, 0]
    return LogRows(rows, **checked)


def _numbers(role: str, cells: Any, rows: Indices, naming: Naming) -> Any:
    valid = np.vectorize(is_number, otypes=[bool])(cells)
    naming.require(valid, role, cells, rows, "It must be a number.")
    return cells.astype(float)


def is_number(cell: Any) -> bool:
    try:
        return not np.iscomplexobj(cell) and isinstance(float(cell), float)
    except (TypeError, ValueError, OverflowError):
        return False


def _texts(role: str, cells: Any, rows: Indices, naming: Naming) -> Any:
    """Labels. Actions of which most are numbers are numbers, and the rest of them mistakes."""
    cells = cells.reshape(len(rows), -1)
    if role == "actions":
        some = cells[:: len(cells) // 1000 + 1].ravel()
        if cells.shape[1] > 1 or 2 * sum(map(is_number, some)) > len(some):
            values = _numbers(role, cells, rows, naming)
            naming.require(np.isfinite(values), role, values, rows, "It must be finite.")
            return values
    elif cells.shape[1] > 1:
        raise ValueError(f"{role} must have one value a row, not {cells.shape[1]}.")
    texts = np.char.strip(cells.astype(str))
    given, doubtful = texts != "", np.isin(texts, MISSING)
    given[doubtful] = [isinstance(cell, str | bytes) for cell in cells[doubtful]]
    naming.require(given, role, cells, rows, "Every row needs one.")
    return texts if role == "actions" else texts[:, 0]
