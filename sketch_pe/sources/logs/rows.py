"""The rows of a log as numbers, kept so that memory does not grow with their width."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core import spill_list
from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.keys import keys_of
from sketch_pe.sources.logs.columns import Column, Numbers, is_blank, narrowed

# A block holds about this many numbers.
BLOCK_ENTRIES = 2**20
# The roles that mark an end, and what such a flag is where its cell is blank.
FLAGS, BLANK_FLAG = ("terminations", "truncations"), -1
FLAG = "It must be true or false, or 1 or 0."


@dataclass(frozen=True)
class Naming:
    """How errors name a cell: by the table's own columns, or by the arguments of `Log`.

    Attributes:
        columns: For each role, the column that each number of a row comes from.
    """

    columns: dict[str, list[str]]
    row: Callable[[int], str] = "row {}".format

    def cell(self, role: str, row: int, column: int = 0) -> str:
        names = self.columns.get(role)
        return f"{f'column {names[column]!r}' if names else role}, {self.row(int(row))}"

    def require(
        self, valid: Mask, role: str, values: Numbers, rows: Indices | range, rule: str
    ) -> None:
        if not valid.all():
            where = np.unravel_index(np.argmin(valid), valid.shape)
            cell = self.cell(role, rows[where[0]], int(where[1]) if len(where) > 1 else 0)
            raise ValueError(f"In {cell}, {self._shown(values[where])}. {rule}")

    def _shown(self, value: object) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and math.isnan(value) and not self.columns:
            return "the value is nan or blank"
        if is_blank(value) or not str(value):
            return "the cell is blank"
        return f"the value is {value!r:.60}"


class RowStore:
    """All the rows, as they came. Its arrays have an entry for each row.

    Args:
        files: The row at which each file after the first begins.
        spills: Whether columns go to a temporary file, once they are large.

    Attributes:
        flags: Those of the `FLAGS` that were given.
        ended: Where an episode is marked as terminated or as cut.
        episodes: A number for each episode's name. Episodes are taken in this order.
        time: Anything that sorts as the rows' times do.
        resumed: Marks a row that follows no known reset, as the oldest in a replay buffer does.
    """

    observed: tuple[Column, ...]
    acted: tuple[Column, ...]
    episodes: Numbers | None = None
    time: Numbers | None = None
    resumed: Mask | None = None

    def __init__(
        self, n_rows: int, naming: Naming, files: Sequence[int] = (), *, spills: bool = True
    ) -> None:
        self.naming, self._files, self.ended = naming, files, np.zeros(n_rows, bool)
        self.flags: dict[str, NDArray[np.int8]] = {}
        # Each role's columns: what reads each, and the type that it came in.
        self._columns: dict[str, dict[int, tuple[Callable[[], Numbers], np.dtype]]] = {}
        self._room = spill_list.HELD_BYTES if spills else math.inf

    def __len__(self) -> int:
        return len(self.ended)

    def __contains__(self, role: str) -> bool:
        return role in self._columns

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def keep(self, role: str, values: Numbers, at: int | None = None) -> None:
        """Add a column to a role, or replace the one `at` that place."""
        values, kind = values.reshape(len(self), -1), values.dtype
        if role in FLAGS:
            is_on, is_blank = values == 1, values != values
            valid = is_on | is_blank | (values == 0)
            self.naming.require(valid, role, values, range(len(self)), FLAG)
            self.flags[role] = np.where(is_blank, np.int8(BLANK_FLAG), is_on)[:, 0]
            self.ended |= is_on[:, 0]
            return
        values = narrowed(values)
        read: Callable[[], Numbers] = values.view
        self._room -= values.nbytes
        if self._room < 0:
            # It is mapped anew for each read, so that its pages do not stay in memory.
            place = {"offset": self._file.seek(0, 2), "shape": values.shape}
            read = partial(np.memmap, self._file, values.dtype, "r", **place)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        columns = self._columns.setdefault(role, {})
        columns[len(columns) if at is None else at] = read, kind

    def column(self, role: str, at: int) -> Numbers:
        return np.asarray(self._columns[role][at][0]())

    def take(self, role: str, rows: Indices) -> Numbers:
        """All of a role's numbers in these rows, with two axes."""
        reads, kinds = zip(*self._columns[role].values(), strict=True)
        parts = [np.asarray(read()).take(rows, axis=0) for read in reads]
        return np.concatenate(parts, axis=1, dtype=np.result_type(*kinds))

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Cuts so many rows into blocks."""
        width = sum(each.width for each in self.observed + self.acted) + 4
        size = BLOCK_ENTRIES // width + 1
        return (slice(at, min(at + size, n_rows)) for at in range(0, n_rows, size))

    @cached_property
    def rewards(self) -> NDArray[np.float32]:
        """The outcome that is scored, closely enough to tell padding by."""
        with np.errstate(over="ignore"):
            return self.column("rewards", 0)[:, 0].astype(np.float32)

    @cached_property
    def keys(self) -> dict[str, NDArray[np.uint64]]:
        """Numbers that are equal only where two rows' observations, or their actions, are."""
        blocks = [np.arange(each.start, each.stop) for each in self.blocks(len(self))]
        roles = filter(self.__contains__, ("observations", "actions", "next_observations"))
        return {r: np.concatenate([keys_of(self.take(r, at)) for at in blocks]) for r in roles}

    def crosses_files(self, rows: Indices) -> Mask:
        """Whether each of these rows is in another file than the one before it."""
        if not self._files:
            return np.zeros(len(rows), bool)
        sizes = np.diff([0, *self._files, len(self)])
        files = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[rows]
        return np.append(False, files[1:] != files[:-1])
