"""The rows of a log as numbers, kept in blocks so that memory does not grow with their width."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.keys import keys_of
from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.columns import Column, Numbers, is_blank

# A block holds about this many numbers.
BLOCK_ENTRIES = 2**21
# What an end's flag is, where its cell is blank.
BLANK_FLAG = -1
Flags = NDArray[np.int8]


@dataclass
class LogRows:
    """Arrays with an entry for each row. Observations, actions and rewards have two axes.

    Attributes:
        number: Each row's place in the table.
    """

    number: Indices
    observations: Numbers
    actions: Numbers
    rewards: Numbers
    next_observations: Numbers | None = None
    probabilities: Vector | None = None
    weights: Vector | None = None
    durations: Vector | None = None

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: slice | Indices | Mask) -> Self:
        held = vars(self).items()
        return type(self)(**{name: each[rows] for name, each in held if each is not None})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        names = [name for name, each in vars(parts[0]).items() if each is not None]
        return cls(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


@dataclass(frozen=True)
class Naming:
    """How errors name a cell: by the table's own columns, or by the arguments of `Log`.

    Attributes:
        columns: For each role, the column that each number of a row comes from.
    """

    columns: Mapping[str, Sequence[str]]
    row: Callable[[int], str] = "row {}".format

    def cell(self, role: str, row: int, column: int = 0) -> str:
        names = self.columns.get(role)
        return f"{f'column {names[column]!r}' if names else role}, {self.row(int(row))}"

    def require(self, valid: Mask, role: str, values: Numbers, rows: Indices, rule: str) -> None:
        if not valid.all():
            where = np.unravel_index(np.argmin(valid), valid.shape)
            cell = self.cell(role, rows[where[0]], int(where[1]) if len(where) > 1 else 0)
            raise ValueError(f"In {cell}, {self._shown(values[where])}. {rule}")

    def flags(self, role: str, values: Numbers, first: int = 0) -> Flags:
        """The flags in a column of numbers, which begins at row `first`."""
        blank, rows = np.isnan(values), first + np.arange(len(values))
        valid = (values == 0) | (values == 1) | blank
        self.require(valid, role, values, rows, "It must be true or false, or 1 or 0.")
        return np.where(blank, BLANK_FLAG, values == 1).astype(np.int8)

    def _shown(self, value: object) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and math.isnan(value) and not self.columns:
            return "the value is nan or blank"
        if is_blank(value) or not str(value):
            return "the cell is blank"
        return f"the value is {value!r:.60}"


class RowKeys(NamedTuple):
    """For each row, numbers that are equal only where these parts of two rows are."""

    observations: NDArray[np.uint64]
    actions: NDArray[np.uint64]
    next_observations: NDArray[np.uint64] | None


@dataclass
class RowStore:
    """All the rows, as they came. The arrays have an entry for each row.

    Attributes:
        bounds: The row at which each block begins, and then how many rows there are.
        block: Reads the block of that index.
        rewards: The outcome that is scored, closely enough to tell padding by.
        episodes: A number for each episode's name. Episodes are taken in this order.
        times: Anything that sorts as the rows' times do.
        resumed: Marks a row that follows no known reset, as the oldest in a replay buffer does.
        files: The row at which each file after the first begins.
    """

    naming: Naming
    observed: tuple[Column, ...]
    acted: tuple[Column, ...]
    bounds: Indices
    block: Callable[[int], LogRows]
    rewards: NDArray[np.float32]
    terminations: Flags | None = None
    truncations: Flags | None = None
    episodes: Indices | None = None
    times: Numbers | None = None
    resumed: Mask | None = None
    files: Sequence[int] = ()

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def ended(self) -> Mask:
        """Where an episode is marked as terminated or as cut."""
        ended = np.zeros(len(self), bool)
        for flags in self.terminations, self.truncations:
            if flags is not None:
                ended |= flags == 1
        return ended

    @cached_property
    def has_next(self) -> bool:
        return self.block(0).next_observations is not None

    @cached_property
    def keys(self) -> RowKeys:
        found = [
            [None if each is None else keys_of(each) for each in parts]
            for rows in map(self.block, range(len(self.bounds) - 1))
            for parts in [(rows.observations, rows.actions, rows.next_observations)]
        ]
        seen, acted, reached = zip(*found, strict=True)
        following = np.concatenate(reached) if self.has_next else None
        return RowKeys(np.concatenate(seen), np.concatenate(acted), following)

    def crosses_files(self, rows: Indices) -> Mask:
        """Whether each of these rows is in another file than the one before it."""
        if not len(self.files):
            return np.zeros(len(rows), bool)
        files = np.repeat(
            np.arange(len(self.files) + 1, dtype=np.int32),
            np.diff([0, *self.files, len(self)]),
        )[rows]
        return np.append(False, files[1:] != files[:-1])

    def sample(self, rows: Indices) -> LogRows:
        """A few rows, in this order."""
        order = np.argsort(rows, kind="stable")
        return LogRows.concatenate(list(self._rising(rows[order])))[np.argsort(order)]

    def taken(self, rows: Indices) -> Iterator[LogRows]:
        """Any number of different rows, in this order, in blocks."""
        return self._rising(rows) if (rows[1:] > rows[:-1]).all() else self._scattered(rows)

    def _rising(self, rows: Indices) -> Iterator[LogRows]:
        edges = np.searchsorted(rows, self.bounds.astype(rows.dtype))
        for index in np.flatnonzero(np.diff(edges)).tolist():
            block, at = self.block(index), rows[edges[index] : edges[index + 1]]
            yield block if np.array_equal(at, block.number) else block[at - self.bounds[index]]

    def _scattered(self, rows: Indices) -> Iterator[LogRows]:
        """Each stored block is read once, and dealt out to the blocks that are to be given."""
        size = int(np.diff(self.bounds).max())
        place = np.full(len(self), -1, rows.dtype)
        place[rows] = np.arange(len(rows), dtype=rows.dtype)
        shares: SpillList[LogRows] = SpillList()
        owned: list[list[int]] = [[] for _ in range(0, len(rows), size)]
        for block in map(self.block, range(len(self.bounds) - 1)):
            order = np.argsort(place[block.number])
            edges = np.searchsorted(place[block.number[order]], size * np.arange(len(owned) + 1))
            for owner in np.flatnonzero(np.diff(edges)).tolist():
                owned[owner].append(len(shares))
                shares.append(block[order[edges[owner] : edges[owner + 1]]])
        for indices in owned:
            block = LogRows.concatenate([shares[index] for index in indices])
            yield block[np.argsort(place[block.number], kind="stable")]


def rough(batches: Iterable[Numbers]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.concatenate([each.astype(np.float32) for each in batches])
