"""From the named columns of a frame or of files to a log's rows."""

import bisect
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.checks import missing_extra
from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.columns import Column, Numbers
from sketch_pe.sources.logs.rows import Flags, LogRows, Naming, RowStore, rough
from sketch_pe.sources.logs.tables import keys, kinds, numerals
from sketch_pe.sources.logs.tables.casting import Caster
from sketch_pe.sources.logs.tables.chunks import Cells, Field, UnevenLists, leaves_of
from sketch_pe.sources.logs.tables.files import Files
from sketch_pe.sources.logs.tables.frames import Frame, table_of
from sketch_pe.sources.logs.tables.parts import RowNames, matches, spelling

SINGLE = ("probabilities", "weights", "durations")
FLAG = "It must be true or false, or 1 or 0."


class Table:
    """A frame, a file or a folder. It is kept, so that a policy's column can be read later."""

    def __init__(self, given: object) -> None:
        is_path = isinstance(given, str | os.PathLike)
        self._source = Files(Path(given)) if is_path else Frame(given)  # type: ignore[arg-type]
        # For each part, its first row, and what names a row by its number there.
        self._firsts: list[int] = []
        self._places: list[RowNames] = []

    def place(self, row: int) -> str:
        index = bisect.bisect_right(self._firsts, row) - 1
        return self._places[index](row - self._firsts[index])

    def rows(
        self,
        named: Mapping[str, Sequence[Hashable]],
        categories: Sequence[Hashable],
        *,
        numbers_only: bool,
    ) -> RowStore:
        """`named` has each role's columns. Observations in a given space are `numbers_only`."""
        usable = [*named["observations"], *named["actions"], *named.get("next_observations", ())]
        for name in categories:
            if not matches(usable, [name, str(name).partition(".")[0]]):
                raise ValueError(
                    f"categories names {name!r}, which is not among the observations or actions."
                )
        fields, bounds = self._read(list(dict.fromkeys(chain(*named.values()))))
        by_role = {
            role: [*chain(*(fields[name] for name in names))] for role, names in named.items()
        }
        cast = CastRoles(by_role, self.place, {spelling(name) for name in categories})
        observed = cast.observations(numbers_only=numbers_only)
        acted = cast.actions()
        cast.numbers("rewards", *SINGLE)
        naming = Naming(cast.names, self.place)
        terminations, truncations = (
            cast.flags(role, naming) for role in ("terminations", "truncations")
        )
        store = RowStore(
            *(naming, observed, acted, bounds, lambda index: cast.block(index, bounds)),
            rough(cast.first_rewards()),
            terminations,
            truncations,
            files=self._firsts[1:],
        )
        if "time" in named:
            store.times = keys.time_keys(cast.casters("time"), naming)
        if "episodes" in named:
            names = cast.casters("episodes")
            store.episodes = keys.episode_numbers(names, naming, by_name="time" in named)
        pa.default_memory_pool().release_unused()
        return store

    def _read(self, wanted: Sequence[Hashable]) -> tuple[dict[Hashable, list[Field]], Indices]:
        """Each column's fields, and the row at which each batch begins."""
        spool: SpillList[Cells] = SpillList()
        fields: dict[Hashable, dict[tuple[str, ...], Field]] = {name: {} for name in wanted}
        self._firsts, self._places, bounds = [], [], [0]
        for part in self._source.parts(wanted):
            self._firsts.append(bounds[-1])
            self._places.append(part.place)
            for arrays in (each for each in part.batches if len(each[0])):
                for name, array in zip(wanted, arrays, strict=True):
                    leaves = dict(leaves_of((str(name),), array))
                    if fields[name] and leaves.keys() != fields[name].keys():
                        raise ValueError(
                            f"From {self.place(bounds[-1])} on, the column {name!r} has other "
                            "fields than before. Give each field a column of its own."
                        )
                    for path, leaf in leaves.items():
                        field = fields[name].setdefault(path, Field(path, spool))
                        try:
                            field.add(leaf, bounds[-1], part, name)
                        except UnevenLists as error:
                            place = self.place(bounds[-1] + error.args[0])
                            raise ValueError(
                                f"In column {field.name!r}, {place}, "
                                "the list's length is not that of the first row's."
                            ) from None
                bounds.append(bounds[-1] + len(arrays[0]))
        if len(bounds) == 1:
            raise ValueError("The log has no steps, in 0 rows.")
        return {name: list(each.values()) for name, each in fields.items()}, np.array(bounds)

    def column(self, name: str, like: Sequence[Column]) -> tuple[Sequence[Column], Numbers]:
        """A further column, read as the actions were."""
        fields, _ = self._read([name])
        casters = [Caster([each], fields[name], self.place) for each in fields[name]]
        has_labels = like[0].kind == "label"
        found = [
            kinds.typed(
                each, is_category=has_labels, acts=not has_labels, numbers_only=not has_labels
            )
            for each in casters
        ]
        cells = [np.concatenate([*map(column.rows, values)]) for column, values in found]
        return [column for column, _ in found], np.hstack(cells)

    def frame(self, columns: Sequence[Column], cells: Matrix) -> object:
        table = table_of(columns, cells)
        if isinstance(self._source, Frame):
            return self._source.like(table)
        try:
            return table.to_pandas()
        except ImportError as error:
            raise missing_extra("tables") from error


class CastRoles:
    """Casts each role's columns one at a time, and keeps their cells by batch.

    Attributes:
        names: For each role, the column that each number of a row comes from.
    """

    def __init__(
        self, fields: Mapping[str, list[Field]], place: Callable[[int], str], categories: set[str]
    ) -> None:
        self._fields, self._place, self._categories = fields, place, categories
        self._all = list({id(each): each for each in chain(*fields.values())}.values())
        self._spool: SpillList[Numbers] = SpillList()
        # Each role's columns, and where their batches begin in the spool, if they had to be cast.
        self._held: dict[str, list[tuple[Field, Column, int | None]]] = {}
        self.names = {role: [each.name for each in own] for role, own in fields.items()}

    def casters(self, role: str) -> list[Caster]:
        return [Caster([each], self._all, self._place) for each in self._fields.get(role, [])]

    def _keep(
        self, roles: Sequence[str], caster: Caster, column: Column, values: Iterable[Numbers]
    ) -> None:
        """`values` has each batch of the first role, and then those of the next."""
        needs_no_cast = caster.kinds <= {"number", "boolean"} and column.kind != "label"
        batches = iter(values)
        for role, field in zip(roles, caster.fields, strict=True):
            first = None if needs_no_cast else len(self._spool)
            for each in islice(batches, 0 if needs_no_cast else len(field.batches)):
                self._spool.append(each)
            self._held.setdefault(role, []).append((field, column, first))

    def _cells(self, role: str, at: int, index: int) -> Numbers:
        field, column, first = self._held[role][at]
        return column.rows(
            field.chunk(index).values if first is None else self._spool[first + index]
        )

    def _typed(self, roles: Sequence[str], *, acts: bool, numbers_only: bool) -> tuple[Column, ...]:
        columns = []
        for group in zip(*(self._fields[role] for role in roles), strict=True):
            is_category = bool(
                {spelling(group[0].name), spelling(group[0].path[0])} & self._categories
            )
            caster = Caster(group, self._all, self._place)
            column, values = kinds.typed(
                caster, is_category=is_category, acts=acts, numbers_only=numbers_only
            )
            self._keep(roles, caster, column, values)
            columns.append(column)
        for role in roles:
            pairs = zip(self._fields[role], columns, strict=True)
            self.names[role] = [field.name for field, each in pairs for _ in range(each.width)]
        return tuple(columns)

    def observations(self, *, numbers_only: bool) -> tuple[Column, ...]:
        roles = [role for role in ("observations", "next_observations") if role in self._fields]
        if len({len(self._fields[role]) for role in roles}) == 1:
            return self._typed(roles, acts=False, numbers_only=numbers_only)
        # One may be a column of lists, where the other is a column for each number.
        seen, _ = (self._typed([role], acts=False, numbers_only=True) for role in roles)
        return seen

    def actions(self) -> tuple[Column, ...]:
        return self._typed(["actions"], acts=True, numbers_only=len(self._fields["actions"]) > 1)

    def numbers(self, *roles: str) -> None:
        for role in roles:
            for caster in self.casters(role):
                if role == "durations":
                    _refuse_durations(caster)
                _require_single(role, caster)
                self._keep([role], caster, Column((role,)), caster.numbers(numerals.ANSWERS))

    def flags(self, role: str, naming: Naming) -> Flags | None:
        for caster in self.casters(role):
            _require_single(role, caster)
            values = map(np.ravel, caster.numbers(numerals.FLAGS, FLAG, has_units=False))
            firsts = (batch.first for batch, _, _ in caster.fields[0].batches)
            return np.concatenate(
                [naming.flags(role, *each) for each in zip(values, firsts, strict=True)]
            )
        return None

    def first_rewards(self) -> Iterator[Numbers]:
        batches = range(len(self._fields["rewards"][0].batches))
        return (self._cells("rewards", 0, index)[:, 0] for index in batches)

    def block(self, index: int, bounds: Indices) -> LogRows:
        held = {
            role: np.hstack([self._cells(role, at, index) for at in range(len(columns))])
            for role, columns in self._held.items()
        }
        held |= {role: held[role][:, 0].astype(float) for role in held.keys() & set(SINGLE)}
        return LogRows(np.arange(*bounds[index : index + 2]), **held)


def _require_single(role: str, caster: Caster) -> None:
    for shape in caster.fields[0].shapes - {(), (1,)}:
        raise ValueError(f"{role} must have one value a row, not {shape[0]}.")


def _refuse_durations(caster: Caster) -> None:
    if kinds.census_of(caster, {}, has_units=False, acts=False).durations:
        raise ValueError(
            f"The column {caster.fields[0].name!r} holds spans of time, which do not say what unit "
            "gamma is for. Divide it by that unit, such as one day, so that it holds numbers."
        )
