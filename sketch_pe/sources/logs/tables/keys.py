"""The columns that place a row: its episode's name and its time."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.sources.logs.columns import Numbers, label_text, narrowed
from sketch_pe.sources.logs.rows import Naming
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.cells import Cells
from sketch_pe.sources.logs.tables.pieces import EXACT, coded

ROUNDED = (
    "So long a number has lost its last digits, which may tell episodes apart. Keep it as text."
)
NO_TIME = "A time must be a number, a date, a duration, or of an ordered categorical type."
# Dates that pass for numbers, but do not sort as them: 012025 and 01.2025, or 2024.9 and 2024.10.
DISGUISED_DATES = (
    (r"^\d\d(\.|\d\d)?(19|20)\d\d$", r"^0[1-9]"),
    (r"^(19|20)\d\d\.[1-9]\d?$", r"\.[1-5]0$"),
)
DISGUISED = "It may be a date, and would not sort as one. Save dates like 2024-12 or 2024-12-31."


def numbered(role: str, columns: Iterable[Cells], naming: Naming, *, rising: bool) -> Numbers:
    """A number for each row's episode or time. Of several columns, the first counts most.

    The numbers are `rising` with the cells, or else with the row in which each first appears.
    """
    numbers = None
    for index, cells in enumerate(columns):
        own = (_times(cells) if role == "time" else _names(cells)).ravel()
        if (blank := own != own).any():
            cell = naming.cell(role, int(blank.argmax()), index)
            raise ValueError(f"In {cell}, the cell is blank. Every row needs one.")
        if own.dtype.kind == "M":
            # Most clocks tick far slower than their unit, and small numbers take less memory.
            own = own.view(np.int64) // max(np.gcd.reduce(own.view(np.int64)), 1)
        if numbers is not None:
            own = _ranks(numbers).astype(np.int64) * len(own) + _ranks(own).astype(np.int64)
        numbers = narrowed(own) if rising else coded(own)[1]
    assert numbers is not None
    return numbers


def _ranks(values: Numbers | pa.ChunkedArray) -> Numbers:
    """They tell apart and order what a float could not: text, and the longest whole numbers."""
    distinct, which = coded(values)
    return np.where(distinct.is_null(), np.nan, pc.rank(distinct))[which]


def _names(cells: Cells) -> Numbers:
    """One value for one name, in whichever way each file stores it."""
    if "date" in cells.kinds:
        return cells.dates(by_clock=False)
    if cells.texts is None:
        names = cells.numbers({})
        if names.dtype.kind == "f":
            cells.require(~(abs(names) >= EXACT), ROUNDED)
        return names
    cells.require(~cells.matching(r"^\d[.,]\d+[eE]\+[12]\d$"), ROUNDED)
    texts = pc.if_else(pc.equal(cells.trimmed, ""), None, cells.trimmed)
    return cells.spread(_ranks(cells.whole_numbers() or texts))


def _times(cells: Cells) -> Numbers:
    if cells.is_ordered:
        labels, codes = cells.labels()
        ranks = {label_text(each): rank for rank, each in enumerate(cells.categories)}
        if all(label_text(each) in ranks for each in labels):
            own = np.array([*(ranks[label_text(each)] for each in labels), np.nan])
            return np.asarray(own[np.nan_to_num(codes, nan=-1).astype(np.int64)])
    is_text = cells.texts is not None
    if "date" in cells.kinds or (
        is_text and dates.look_like_dates(cells.texts[:64], or_months=True).any()
    ):
        return cells.dates(by_clock=False, rule=NO_TIME)
    for form, sign in DISGUISED_DATES if is_text else ():
        if cells.matching(form).all():
            cells.require(~cells.matching(sign), DISGUISED)
    if is_text and (whole := cells.whole_numbers()):
        return cells.spread(_ranks(whole))
    return cells.numbers(numerals.TRUTHS, NO_TIME, units=False)
