"""From the named columns of a frame or of files to a log's rows."""

import bisect
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import missing_extra, require_memory
from sketch_pe.sources.logs.columns import Column, Numbers
from sketch_pe.sources.logs.rows import FLAG, FLAGS, Naming, RowStore
from sketch_pe.sources.logs.tables import keys, kinds, numerals
from sketch_pe.sources.logs.tables.cells import Cells
from sketch_pe.sources.logs.tables.files import Files
from sketch_pe.sources.logs.tables.frames import Frame, table_of
from sketch_pe.sources.logs.tables.parts import TablePart, matches
from sketch_pe.sources.logs.tables.pieces import Piece, fields_of

NUMBERS = ("rewards", "probabilities", "weights", "durations", *FLAGS)
KEYS = ("time", "episodes")


class Table:
    """A frame, a file or a folder. It is kept, so that a policy's column can be read later.

    Args:
        named: The columns of each role.
        categories: Those that hold labels, whatever their cells.
    """

    def __init__(
        self, given: object, named: Mapping[str, Sequence[Hashable]], categories: Sequence[Hashable]
    ) -> None:
        usable = [*named["observations"], *named["actions"], *named.get("next_observations", ())]
        for name in categories:
            if not matches(usable, [name, str(name).partition(".")[0]]):
                raise ValueError(
                    f"categories names {name!r}, which is not among the observations or actions."
                )
        is_path = isinstance(given, str | os.PathLike)
        self._source = Files(Path(given)) if is_path else Frame(given)  # type: ignore[arg-type]
        self._named, self._categories = named, categories
        # The column that is being read.
        self._current: Hashable = None

    def _parts(self, *more: Hashable) -> list[TablePart]:
        wanted = list(dict.fromkeys(chain(*self._named.values(), more)))
        parts = [each for each in self._source.parts(wanted) if each.rows]
        if not parts:
            raise ValueError("The table has no rows, so the log has no steps.")
        self._places = [each.place for each in parts]
        self._firsts = list(accumulate((each.rows for each in parts), initial=0))
        require_memory(16 * self._firsts[-1], f"{self._firsts[-1]:,} rows", "Read fewer.")
        return parts

    def place(self, row: int) -> str:
        index = bisect.bisect_right(self._firsts, row) - 1
        return self._places[index](row - self._firsts[index])

    def rows(self, *, numbers_only: bool) -> RowStore:
        """Observations in a given space are `numbers_only`."""
        parts, named = self._parts(), self._named
        store = RowStore(self._firsts[-1], Naming({}, self.place), self._firsts[1:-1])
        roles = [role for role in ("observations", "next_observations") if role in named]
        with self._casting():
            if len({len(named[role]) for role in roles}) == 1:
                store.observed = self._keep(store, parts, roles, numbers_only)
            else:
                # One may be a column of lists, where the other is a column for each number.
                store.observed, _ = (self._keep(store, parts, [role], True) for role in roles)
            several = len(list(islice(self._fields(parts, named["actions"]), 2))) > 1
            store.acted = self._keep(store, parts, ["actions"], several)
            for role in filter(named.__contains__, NUMBERS + KEYS):
                columns = self._named_cells(parts, role, store.naming)
                if role in KEYS:
                    found = keys.numbered(role, columns, store.naming, rising="time" in named)
                    setattr(store, role, found)
                    continue
                for cells in columns:
                    store.keep(role, _numbers(role, cells))
        return store

    def _fields(self, parts: list[TablePart], names: Sequence[Hashable]) -> Iterator[list[Piece]]:
        for self._current in names:
            yield from fields_of(parts, self._current)
            # Arrow would keep the memory of that column.
            pa.default_memory_pool().release_unused()

    @contextmanager
    def _casting(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise ValueError(
                f"The column {self._current!r} is damaged, or is of a type that cannot be read: "
                f"{error!s:.200}. Save it as numbers, text or dates."
            ) from error

    def _named_cells(self, parts: list[TablePart], role: str, naming: Naming) -> Iterator[Cells]:
        for cells in map(Cells, self._fields(parts, self._named[role])):
            naming.columns.setdefault(role, []).append(cells.name)
            if cells.values.size > len(cells.values) or (cells.path[1:] and role in NUMBERS[1:]):
                raise ValueError(
                    f"{role} must have one value a row, but {cells.path[0]!r} has more."
                )
            yield cells

    def _keep(
        self, store: RowStore, parts: list[TablePart], roles: list[str], numbers_only: bool
    ) -> tuple[Column, ...]:
        """Observations or actions. The roles' columns are of one kind, pair by pair."""
        columns, acts = [], roles == ["actions"]
        for group in zip_longest(*(self._fields(parts, self._named[role]) for role in roles)):
            if not all(group):
                raise ValueError("observations and next_observations need the same fields.")
            cells = Cells([*chain(*group)])
            is_category = bool(matches([cells.name, cells.path[0]], self._categories))
            column, values = kinds.typed(
                cells, is_category=is_category, acts=acts, numbers_only=numbers_only
            )
            for role, own, each in zip(roles, group, np.split(values, len(roles)), strict=True):
                names = [".".join(own[0].path)] * column.width
                store.naming.columns.setdefault(role, []).extend(names)
                store.keep(role, each)
            columns.append(column)
        return tuple(columns)

    def column(self, name: str, like: Sequence[Column]) -> tuple[Sequence[Column], Numbers]:
        """A further column, read as actions `like` the log's, row by row."""
        plain, fields = like[0].kind != "label", self._fields(self._parts(name), [name])
        typed = partial(kinds.typed, is_category=not plain, acts=plain, numbers_only=plain)
        with self._casting():
            found = [typed(Cells(each)) for each in fields]
        return [column for column, _ in found], np.column_stack([values for _, values in found])

    def frame(self, columns: Sequence[Column], cells: Matrix) -> object:
        """A frame of the table's own kind, with these cells."""
        table = table_of(columns, cells)
        if isinstance(self._source, Frame):
            return self._source.like(table)
        try:
            return table.to_pandas()
        except ImportError as error:
            raise missing_extra("tables") from error


def _numbers(role: str, cells: Cells) -> Numbers:
    if role == "durations" and kinds.kind_in(cells, acts=False) == "duration":
        raise ValueError(
            f"The column {cells.name!r} holds spans of time, which do not say what unit gamma is "
            "for. Divide it by that unit, such as one day, so that it holds numbers."
        )
    if role in FLAGS:
        return cells.numbers(numerals.FLAGS, FLAG, units=False)
    return cells.numbers(numerals.ANSWERS)
