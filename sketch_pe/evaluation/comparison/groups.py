"""A column's labels, or the quartiles of its numbers, as groups of rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.checks import unknown_name
from sketch_pe.core.spaces import Batch
from sketch_pe.core.tables import figure
from sketch_pe.sources.logs.columns import places
from sketch_pe.sources.logs.schema import Schema

# A number that takes no more values than this has a group for each.
FEW_VALUES = 8
# A report that is not told which columns to go by takes this many.
REPORTED_COLUMNS = 3


class Grouping(NamedTuple):
    """Each group holds the cells up to its entry in `tops`, and a last one holds any blanks."""

    labels: list[Hashable]
    tops: Vector

    @classmethod
    def of(cls, schema: Schema, cell: int, cells: Vector) -> Self:
        """Every group has some of these `cells`, which are from one place in the rows."""
        column = next(each for each, at in places(schema.observations) if cell < at.stop)
        known = cells[~np.isnan(cells)]
        tops = np.unique(known)
        if is_cut := len(tops) > FEW_VALUES and schema.entries[cell].kind != "label":
            tops = np.unique(np.quantile(known, [0.25, 0.5, 0.75, 1], method="inverted_cdf"))
        values: list[Hashable] = tops.tolist() if column.shape else [*column.values(tops[:, None])]
        return cls(
            [*(_spans(values) if is_cut else values), *[None] * (len(known) < len(cells))], tops
        )

    def groups(self, cells: Vector) -> Indices:
        # NaN sorts after every number.
        return np.searchsorted(self.tops, cells)


def _spans(tops: list[Hashable]) -> list[str]:
    for digits in range(3, 18):
        ends = [figure(each, digits) if isinstance(each, float) else str(each) for each in tops]
        if len(set(ends)) == len(ends):
            break
    if len(ends) == 1:
        return [f"up to {ends[0]}"]
    between = (f"over {low}, up to {high}" for low, high in pairwise(ends[:-1]))
    return [f"up to {ends[0]}", *between, f"over {ends[-2]}"]


class StartGroup(NamedTuple):
    """`holds` tells which of some states belong, and `size` is how many episodes begin there."""

    column: str
    label: Hashable
    size: int
    holds: Callable[[Batch], Mask]


def groups_of(schema: Schema | None, column: str, starts: Iterable[Batch]) -> Iterator[StartGroup]:
    if schema is None:
        raise ValueError("A dataset has no columns to go by. Give its steps to Log.from_table.")
    if column not in (names := [each.name for each in schema.entries[: schema.width]]):
        raise unknown_name("observation column", column, names)
    cell = names.index(column)
    cells = np.concatenate([schema.cells(states)[:, cell] for states in starts])
    grouping = Grouping.of(schema, cell, cells)

    def holds(group: int, states: Batch) -> Mask:
        return np.asarray(grouping.groups(schema.cells(states)[:, cell]) == group)

    for at, size in enumerate(np.bincount(grouping.groups(cells)).tolist()):
        yield StartGroup(column, grouping.labels[at], size, partial(holds, at))


def usual_columns(schema: Schema | None) -> list[str]:
    """Those with a few values come first, and then numbers."""
    if schema is None:
        return []
    entries = [
        schema.entries[at.start] for each, at in places(schema.observations) if not each.shape
    ]
    few = [
        each for each in entries if each.levels is not None and 1 < len(each.levels) <= FEW_VALUES
    ]
    numbers = [each for each in entries if each.kind == "amount"]
    return [each.name for each in [*few, *numbers][:REPORTED_COLUMNS]]


def label_text(label: Hashable) -> str:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return "blank" if label is None else str(label)
