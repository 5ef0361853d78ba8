"""A column's labels, or the quartiles of its numbers, as groups of rows."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.tables import figure
from sketch_pe.sources.logs.columns import places
from sketch_pe.sources.logs.schema import Schema

# A number that takes no more values than this has a group for each.
FEW_VALUES = 8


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


def label_text(label: Hashable) -> str:
    return "blank" if label is None else str(label)
