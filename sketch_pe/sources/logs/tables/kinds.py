"""Deciding what kind of column some cells make, from all of them."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask
from sketch_pe.sources.logs.columns import EPOCH, SECOND, Column, Kind, Numbers
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.cells import Cells
from sketch_pe.sources.logs.tables.pieces import EXACT, mask

# Up to this many different texts may be labels, even if some look like numbers.
FEW = 64
MOST_SPELLINGS = 2**17
NUMERIC_ACTION = "It must be a number. Only an action of one column may be text, in all its rows."
NOT_A_NUMBER = "It must be a number or a blank. If the column holds labels, name it in categories=."


def typed(
    cells: Cells, *, is_category: bool, acts: bool, numbers_only: bool = False
) -> tuple[Column, Numbers]:
    """An observation's or an action's column, and the number that stands for each of its cells."""
    column = Column(cells.path, categories=cells.categories, is_ordered=cells.is_ordered)
    is_category |= bool(cells.categories)
    words = numerals.TRUTHS if acts else numerals.ANSWERS
    if numbers_only:
        rule = NUMERIC_ACTION if acts else "It must be a number, since observation_space is given."
        column = replace(column, is_code=is_category and acts)
        return _numeric(column, cells, cells.numbers(words, rule))
    kind = "label" if is_category else kind_in(cells, acts=acts)
    if kind == "label":
        return _labels(column, cells, acts=acts, is_category=is_category)
    if kind == "date":
        values = (cells.dates(by_clock=True) - EPOCH) / SECOND
        dtype = "datetime64[D]" if cells.values.dtype == "M8[D]" else column.dtype
        column = replace(column, zone=cells.zone, dtype=dtype)
    else:
        values = cells.numbers(words, NOT_A_NUMBER, units=not acts)
    column = replace(column, kind=kind, spellings=_spellings(cells, kind, values))
    if kind == "number":
        return _numeric(column, cells, values)
    return replace(column, dtype="bool") if kind == "boolean" else column, values


def kind_in(cells: Cells, *, acts: bool) -> Kind:
    """A text or two among numbers is a slip, but not one that recurs among a few whole ones."""
    if cells.texts is None:
        stored: tuple[Kind, ...] = (
            ("boolean", "duration") if acts else ("boolean", "duration", "date")
        )
        return next((kind for kind in stored if cells.kinds == {kind}), "number")

    def n_different(marked: Mask) -> int:
        return int(pc.count_distinct(cells.texts.filter(marked)).as_py())

    found = cells.readings
    is_number, has_unit = found.are_numbers & ~found.has_unit, found.are_numbers & found.has_unit
    if not acts and n_different(has_unit) > FEW:
        is_number |= has_unit
    others = cells.texts.take(rest := np.flatnonzero(~is_number))
    is_word, is_date, is_duration, is_other = np.zeros((4, len(is_number)), bool)
    is_word[rest] = numerals.spelled(others, numerals.TRUTHS if acts else numerals.ANSWERS) >= 0
    is_other[rest] = ~numerals.are_blank(others)
    if acts:
        is_other[rest] |= mask(pc.equal(numerals.cleaned(others), "none"))
    else:
        is_date[rest] = dates.look_like_dates(others, or_months=False)
        is_duration[rest] = ~np.isnan(dates.durations(others))
    is_other &= ~(is_word | is_date | is_duration)
    is_known = is_number | is_word | is_date | is_duration
    if not is_known.any():
        return "label"
    counts, numbers = np.bincount(cells.values[cells.values >= 0]), found.by(".")
    are_whole = not (numbers[is_number] % 1).any()
    if n_others := counts[is_other].sum():
        total, n_texts = n_others + counts[is_known].sum(), n_different(is_other)
        recurs = are_whole and n_others >= max(2 * n_texts, total / 100) and not is_date.any()
        are_labels = (recurs or 2 * n_others >= total) and (
            n_different(is_number | is_date) <= max(FEW, n_texts)
        )
    else:
        # As numbers, these would lose their last digits, or the zeros before them.
        is_long = are_whole and (abs(numbers) >= EXACT).any() and cells.matching(r"^-?\d{16}").any()
        are_labels = is_long or (cells.is_typed and not acts and cells.matching(r"^0\d+$").any())
    if are_labels:
        return "label"
    if counts[is_date].sum() > counts[is_number | is_word].sum():
        return "date"
    return "duration" if is_duration.any() else "number" if is_number.any() else "boolean"


def _labels(
    column: Column, cells: Cells, *, acts: bool, is_category: bool
) -> tuple[Column, Numbers]:
    labels, codes = cells.labels()
    if not (acts or is_category) and len(labels) > max(FEW, (codes >= 0).sum() / 2):
        raise ValueError(
            f"The column {column.name!r} has {len(labels):,} different texts, such as "
            f"{labels[0]!r:.60}, so it seems to name rows and not to group them. If it holds "
            "amounts, save them as bare numbers. If labels, name it in categories=."
        )
    if acts and is_category and not any(isinstance(each, str) for each in labels):
        # A policy names such an action by its number, so that is what the log holds.
        numbers = np.array([*labels, np.nan], float)[np.nan_to_num(codes, nan=-1).astype(int)]
        return replace(column, is_code=True), numbers
    own = (each.strip() if acts and isinstance(each, str) else each for each in labels)
    return replace(column, kind="label", labels=tuple(own)), codes


def _numeric(column: Column, cells: Cells, values: Numbers) -> tuple[Column, Numbers]:
    """With the shape and the type of its cells."""
    is_whole = cells.texts is not None and not any(
        mask(pc.match_substring_regex(chunk, "[.,eE%]")).any() for chunk in cells.texts.chunks
    )
    dtype = "int64" if is_whole else values.dtype.name
    return replace(column, shape=values.shape[1:], dtype=dtype), values


def _spellings(cells: Cells, kind: Kind, values: Numbers) -> dict[float, str]:
    """A frame's text stays text for its policies. So do a file's yes and no, as pandas reads it."""
    if cells.kinds != {"text"} or len(cells.texts) > MOST_SPELLINGS:
        return {}
    if not cells.is_typed and (kind != "boolean" or cells.matching("(?i)true|false").any()):
        return {}
    numbers = np.full(len(cells.texts) + 1, np.nan)
    numbers[cells.values] = values
    texts = (cells.texts if cells.is_typed else cells.trimmed).to_pylist()
    pairs = zip(numbers[-2::-1].tolist(), texts[::-1], strict=True)
    return {number: text for number, text in pairs if number == number}
