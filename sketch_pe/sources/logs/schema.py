"""What a log's columns are. Its spaces, its features' inputs and the policy's view follow from it.

A state is one flat row of finite numbers. It holds, in this order:

1. A number for each cell, with a typical one in place of a blank.
2. A flag for each cell that is blank somewhere in the log.
3. The cycles of each date.
4. With history, the number of earlier rows if episodes are many, and what each one saw and did.

For a table of plain numbers that is the row itself, in the shape of its space.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count, float_array
from sketch_pe.core.spaces import ARRAY_SPACES, Batch, Space, as_batch, export_space, rebuild_space
from sketch_pe.core.state import Saved, State
from sketch_pe.sources.logs.columns import Column, Numbers, places
from sketch_pe.sources.logs.layouts import flattened, unflattened

VERSION = 1
DAY = 86_400
# The seconds in which each smooth cycle comes round. The weekday is a label instead.
PERIODS = {"hour": DAY, "season": 365.2425 * DAY}
WEEKDAY = "weekday"


class SchemaEntry(NamedTuple):
    """One number of a state or of an action.

    Attributes:
        kind: A "label" has no order. A "whole" number may be a label or an amount.
        levels: The values that either of those takes, in rising order.
        lag: How many rows earlier it was seen.
    """

    name: str
    kind: Literal["amount", "whole", "label"]
    levels: Vector | None = None
    lag: int = 0


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a log's observations and actions, and how their cells become states.

    Attributes:
        space: Of the states. Where it is a `Tuple`, a batch is still one flat array.
        own_space: Of the table's own numbers, as a function of one observation gets them.
        entries, action_entries: One for each number of a state, and of an action.
        blanks, fills: The cells that are blank somewhere, and what stands in for each.
        cycles: The cell of a date, and the name of one of its cycles.
        history: How many earlier rows a state holds.
        lagged: The entries that it holds of each of them, besides the action.
        no_action: What stands for the action of a row before the episode's first.
    """

    observations: tuple[Column, ...]
    actions: tuple[Column, ...]
    space: Space
    own_space: Space
    entries: list[SchemaEntry]
    action_entries: list[SchemaEntry]
    blanks: Indices
    fills: Vector
    cycles: tuple[tuple[int, str], ...]
    history: int
    lagged: Indices
    no_action: Vector

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and data_equivalence(self.export(), other.export(), True)

    @cached_property
    def width(self) -> int:
        """How many cells an observation has."""
        return sum(each.width for each in self.observations)

    @cached_property
    def is_plain(self) -> bool:
        """Whether states are the table's own numbers, and nothing more."""
        are_numbers = all(each.kind not in ("label", "date") for each in self.observations)
        return are_numbers and len(self.entries) == self.width

    @cached_property
    def counts_rows(self) -> bool:
        """Whether a state holds how many earlier rows it has."""
        n_current = self.current(np.zeros((1, self.width))).shape[1]
        return bool(sum(each.lag == 0 for each in self.entries) > n_current)

    @property
    def is_numeric(self) -> bool:
        """Whether a function of one observation gets numbers, and not a dict."""
        return all(each.is_numeric for each in self.observations)

    def current(self, cells: Numbers) -> Matrix:
        """The part of each state that its own row gives."""
        filled = cells.astype(float)
        for column, at in places(self.observations):
            if None in column.labels:
                filled[np.isnan(filled[:, at.start]), at] = column.labels.index(None)
        missing = np.isnan(filled[:, self.blanks])
        filled[:, self.blanks] = np.where(missing, self.fills, filled[:, self.blanks])
        more = [missing, *(cycle(name, filled[:, cell]) for cell, name in self.cycles)]
        return np.hstack([filled, *more]) if self.cycles or len(self.blanks) else filled

    def batch(self, rows: Numbers) -> Batch:
        """Flat states, as a batch of `space`."""
        if self.is_plain or isinstance(self.space, ARRAY_SPACES):
            return unflattened(self.space, rows)
        return rows

    def cells(self, states: Batch) -> Matrix:
        """The cells of each state's own row. A blank label keeps its code."""
        rows = flattened("observations", self.space, states).reshape(len(states), -1)
        cells = rows[:, : self.width].astype(float)
        missing = rows[:, self.width : self.width + len(self.blanks)] != 0
        cells[:, self.blanks] = np.where(missing, np.nan, cells[:, self.blanks])
        return cells

    def shown(self, states: Batch) -> Batch:
        """What a function of one observation gets at each state."""
        cells, columns = self.cells(states), places(self.observations)
        if not self.is_numeric:
            values = {column.name: column.values(cells[:, at]) for column, at in columns}
            return [dict(zip(values, row, strict=True)) for row in zip(*values.values())]  # noqa: B905
        numbers = np.hstack([column.own_numbers(cells[:, at]) for column, at in columns])
        if not isinstance(self.own_space, ARRAY_SPACES):
            return unflattened(self.own_space, numbers)
        return numbers.reshape(-1, *(self.own_space.shape or ())).astype(self.own_space.dtype)

    def encoded(self, observations: object) -> Batch:
        """The states of observations like those `shown`, or of a frame's rows.

        With history, each is taken to begin an episode.
        """
        cells = self._cells_of(observations)
        rows = self.current(cells)
        if not (known := np.isfinite(rows[:, : self.width]).all(axis=0)).all():
            name = self.entries[int(np.argmin(known))].name
            raise ValueError(
                f"An observation's {name!r} is blank or infinite, as none in the log is. "
                "Fill in a number."
            )
        if self.history:
            nothing = np.tile(self.no_action, (len(rows), 1))
            earlier = [rows[:, self.lagged], nothing] * self.history
            rows = np.hstack([rows, np.zeros((len(rows), int(self.counts_rows))), *earlier])
        batch: Batch = as_batch(self.space, self.batch(rows))
        return batch

    def _cells_of(self, observations: Any) -> Matrix:
        if hasattr(observations, "columns"):
            from sketch_pe.sources.logs.tables.frames import as_lists

            observations = as_lists(observations, {each.path[0] for each in self.observations})
        if not isinstance(observations, Mapping):
            if isinstance(observations, str) or not isinstance(observations, Iterable):
                raise ValueError(f"Expected a sequence of observations, not {observations!r:.60}.")
            observations = list(observations)
        if not len(observations):
            return np.empty((0, self.width))
        if not isinstance(self.own_space, ARRAY_SPACES):
            return flattened("observations", self.own_space, observations).astype(float)
        if isinstance(observations, Mapping) or isinstance(observations[0], Mapping):
            return np.hstack([each.cells(_named(each, observations)) for each in self.observations])
        if self.is_numeric and self.width > len(self.observations):
            observations = float_array("observations", observations)
        rows = np.array(observations, object).reshape(len(observations), -1)
        if rows.shape[1] != self.width:
            names = [each.name for each in self.observations]
            raise ValueError(f"An observation holds {names}, not {observations[0]!r:.60}.")
        return np.hstack(
            [
                column.cells(list(rows[:, at].astype(float) if column.shape else rows[:, at.start]))
                for column, at in places(self.observations)
            ]
        )

    def export(self) -> State:
        return {
            "version": VERSION,
            "observations": _listed([each.export(hidden=True) for each in self.observations]),
            "actions": _listed([each.export() for each in self.actions]),
            "space": export_space(self.space),
            "own_space": export_space(self.own_space),
            "entries": _export_entries(self.entries),
            "action_entries": _export_entries(self.action_entries),
            "cycles": [list(each) for each in self.cycles],
            "history": self.history,
        } | {name: getattr(self, name) for name in ("blanks", "fills", "lagged", "no_action")}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        if (version := saved.value("version", int)) != VERSION:
            problem = f"is {version}, but this release reads {VERSION}. Upgrade it"
            raise saved.error("version", problem)
        observed, acted = (
            tuple(map(Column.rebuild, _parts(saved.part(name))))
            for name in ("observations", "actions")
        )
        blanks = saved.array("blanks", (None,), np.int64)
        schema = cls(
            observed,
            acted,
            rebuild_space(saved.part("space")),
            rebuild_space(saved.part("own_space")),
            _rebuild_entries(saved.part("entries")),
            _rebuild_entries(saved.part("action_entries")),
            blanks,
            saved.array("fills", blanks.shape),
            tuple((int(cell), str(name)) for cell, name in saved.value("cycles", list)),
            count("history", saved.value("history"), least=0),
            saved.array("lagged", (None,), np.int64),
            saved.array("no_action", (None,)),
        )
        try:
            schema.current(np.zeros((1, schema.width)))[:, schema.lagged]
        except LookupError as error:
            raise saved.error("observations", f"lacks a cell or a cycle: {error}") from error
        return schema


def needed(schema: Schema | None) -> Schema | None:
    """The schema, if a result needs it to value an observation as the table has it.

    It keeps none of the values that a column was seen to take.
    """
    if schema is None or schema.is_plain:
        return None
    return replace(schema, entries=[each._replace(levels=None) for each in schema.entries])


def cycle(name: str, seconds: Vector) -> Matrix:
    """The weekday from Monday's 0, or the cosine and sine of the place in a smooth cycle."""
    if name == WEEKDAY:
        return np.asarray((seconds // DAY + 3) % 7)[:, None]
    angles = 2 * np.pi * (seconds % PERIODS[name]) / PERIODS[name]
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _named(column: Column, observations: Any) -> Sequence[object]:
    """A column's values, from a dict for each observation or from one dict of sequences."""
    try:
        is_stacked = isinstance(observations, Mapping)
        path = (
            (column.name,)
            if column.name in (observations if is_stacked else observations[0])
            else column.path
        )
        values = observations[path[0]] if is_stacked else [row[path[0]] for row in observations]
        return [None if each is None else reduce(getitem, path[1:], each) for each in values]
    except (KeyError, TypeError):
        raise ValueError(f"Each observation needs a value for {column.name!r}.") from None


def _listed(states: Sequence[State]) -> State:
    return {"count": len(states)} | {str(at): each for at, each in enumerate(states)}


def _parts(saved: Saved) -> list[Saved]:
    return [saved.part(str(at)) for at in range(saved.value("count", int))]


def _export_entries(entries: Sequence[SchemaEntry]) -> State:
    levels = [np.empty(0) if each.levels is None else each.levels for each in entries]
    described = [[e.name, e.kind, len(own), e.lag] for e, own in zip(entries, levels, strict=True)]
    return {"described": described, "levels": np.concatenate(levels, dtype=float)}


def _rebuild_entries(saved: Saved) -> list[SchemaEntry]:
    described = saved.value("described", list)
    sizes = [count("levels", each[2], least=0) for each in described]
    levels = np.split(saved.array("levels", (sum(sizes),)), np.cumsum(sizes)[:-1])
    return [
        SchemaEntry(str(name), kind, own if size else None, count("lag", lag, least=0))
        for (name, kind, size, lag), own in zip(described, levels, strict=True)
    ]
