"""Deciding what kind of column some cells make, from all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.sources.logs.columns import Column, Numbers
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.casting import Caster
from sketch_pe.sources.logs.tables.chunks import EXACT, mask

# Up to this many different texts may be labels, even if some look like numbers.
FEW = 64
MOST_SPELLINGS = 2**16
NUMERIC_ACTION = "It must be a number. Only an action of one column may be text, in all its rows."
NOT_A_NUMBER = "It must be a number or a blank. If the column holds labels, name it in categories=."


@dataclass
class Census:
    """What the cells that are not blank look like. The counts of texts are a chunk's largest."""

    numbers: int = 0
    dates: int = 0
    durations: int = 0
    others: int = 0
    numeric_texts: int = 0
    other_texts: int = 0
    are_whole: bool = True
    are_words: bool = True
    # Whether reading them as numbers would lose what tells some apart.
    are_names: bool = False
    is_typed: bool = False

    @property
    def total(self) -> int:
        return self.numbers + self.dates + self.durations + self.others

    @property
    def are_labels(self) -> bool:
        """A text or two among numbers is a slip, but not one that recurs among a few whole ones."""
        if not self.others:
            return self.are_names or not self.total
        if self.numeric_texts > max(FEW, self.other_texts):
            return False
        if 2 * self.others >= self.total:
            return True
        recurs = self.others >= max(2 * self.other_texts, self.total / 100)
        return self.are_whole and recurs and not self.dates


def census_of(caster: Caster, words: dict[str, float], *, has_units: bool, acts: bool) -> Census:
    census, last = Census(), pa.array([])
    for _, chunk in caster:
        if (texts := chunk.texts) is None:
            filled = int((chunk.values == chunk.values).sum())
            census.dates += filled * (chunk.stored == "date")
            census.durations += filled * (chunk.stored == "duration")
            census.numbers += filled * (chunk.stored in ("number", "boolean"))
            census.are_words &= chunk.stored != "number"
            continue
        if census.others == census.total > 0 and texts.equals(last):
            # The same labels again.
            census.others += len(chunk.values)
            continue
        counts, last = (
            np.bincount(chunk.values.astype(np.int64) + 1, minlength=len(texts) + 1)[1:],
            texts,
        )
        found = numerals.readings(texts, words, has_units=has_units)
        numbers, rest = found.by(".")[found.are_numbers], np.flatnonzero(~found.are_numbers)
        others = texts.take(rest)
        is_other = ~numerals.are_blank(others)
        if acts:
            is_other |= mask(pc.equal(numerals.cleaned(others), "none"))
        is_date = dates.look_like_dates(others, or_months=False) & (not acts)
        is_duration = ~np.isnan(dates.durations(others)) & (not acts)
        is_other &= ~is_date & ~is_duration
        census.numbers += int(counts[found.are_numbers].sum())
        census.dates += int(counts[rest[is_date]].sum())
        census.durations += int(counts[rest[is_duration]].sum())
        census.others += int(counts[rest[is_other]].sum())
        census.numeric_texts = max(census.numeric_texts, len(numbers) + int(is_date.sum()))
        census.other_texts = max(census.other_texts, int(is_other.sum()))
        census.are_whole &= not (numbers % 1).any()
        census.is_typed |= chunk.is_typed
        if census.are_words:
            spelled = pc.is_in(numerals.cleaned(texts), pa.array(words, texts.type))
            census.are_words = bool(mask(spelled)[found.are_numbers].all())
        census.are_names |= bool(census.are_whole and (abs(numbers) >= EXACT).any())
        if chunk.is_typed and not census.are_words and not acts:
            is_padded = mask(pc.match_substring_regex(texts, r"^0\d+$")).any()
            census.are_names |= bool(is_padded)
    return census


def typed(
    caster: Caster, *, is_category: bool, acts: bool, numbers_only: bool = False
) -> tuple[Column, Iterable[Numbers]]:
    """An observation's or an action's column, and its cells."""
    first = caster.fields[0]
    column = Column(first.path, categories=first.categories, is_ordered=first.is_ordered)
    is_category |= bool(first.categories)
    words = numerals.TRUTHS if acts else numerals.ANSWERS
    if numbers_only:
        rule = NUMERIC_ACTION if acts else "It must be a number, since observation_space is given."
        return _numeric(
            replace(column, is_code=is_category and acts), caster, caster.numbers(words, rule)
        )
    if is_category:
        return _categories(column, caster, acts=acts)
    if caster.kinds == {"number"}:
        return _numeric(column, caster, caster.numbers(words))
    census = census_of(caster, words, has_units=False, acts=acts)
    if census.other_texts > FEW and not acts:
        with_units = census_of(caster, words, has_units=True, acts=acts)
        census = with_units if with_units.numbers > census.numbers + FEW else census
    if census.are_labels and caster.kinds and "text" in caster.kinds:
        column, cells = _labels(column, caster, acts=acts)
        if len(column.labels) > max(FEW, census.total / 2) and not acts:
            raise ValueError(
                f"The column {column.name!r} has {len(column.labels):,} different texts, such as "
                f"{column.labels[0]!r:.60}, so it seems to name rows and not to group them. If it "
                "holds amounts, save them as bare numbers. If labels, name it in categories=."
            )
        return column, cells
    values: Iterable[Numbers]
    if census.dates > census.numbers and not acts:
        column, values = replace(column, kind="date", zone=first.zone), caster.seconds()
        if all(kind == "M8[D]" for _, _, kind in first.batches):
            column = replace(column, dtype="datetime64[D]")
    else:
        values = caster.numbers(words, NOT_A_NUMBER, has_units=not acts)
        if census.durations:
            column = replace(column, kind="duration")
        elif census.are_words and census.numbers:
            column = replace(column, kind="boolean", dtype="bool")
    # JSON has no way to write a date but as text.
    is_json_date = column.kind == "date" and any(b.part.is_text for b, _, _ in first.batches)
    if (
        "text" in caster.kinds
        and (census.is_typed or column.kind == "boolean")
        and not is_json_date
    ):
        values = list(values)
        column = replace(column, spellings=_spellings(caster, values))
    return _numeric(column, caster, values) if column.kind == "number" else (column, values)


def _categories(column: Column, caster: Caster, *, acts: bool) -> tuple[Column, Iterable[Numbers]]:
    column, cells = _labels(column, caster, acts=acts)
    if acts and column.is_numeric:
        # A policy names such an action by its number, so that is what the log holds.
        own = np.array([*column.labels, np.nan], float)
        numbers = (own[np.nan_to_num(each, nan=-1).astype(np.int64)] for each in cells)
        return replace(column, kind="number", labels=(), is_code=True), numbers
    return column, cells


def _labels(column: Column, caster: Caster, *, acts: bool) -> tuple[Column, Sequence[Numbers]]:
    labels, cells = caster.labels()
    if acts:
        labels = [each.strip() if isinstance(each, str) else each for each in labels]
    return replace(column, kind="label", labels=tuple(labels)), cells


def _numeric(
    column: Column, caster: Caster, values: Iterable[Numbers]
) -> tuple[Column, Iterable[Numbers]]:
    """With the shape and the type of its cells."""
    shapes, kinds, is_whole = set(), [], True
    for batch, chunk in caster:
        if chunk.stored != "blank":
            shapes.add(chunk.values.shape[1:])
        if len(shapes) > 1:
            rule = "Its length is not that of the first row's."
            raise caster.refusal(batch, chunk, np.ones(len(chunk.values), bool), rule)
        if chunk.texts is not None and is_whole:
            is_whole = not mask(pc.match_substring_regex(chunk.texts, "[.,eE%]")).any()
        kinds.append(
            chunk.values.dtype if chunk.texts is None else np.dtype(int if is_whole else float)
        )
    shape = shapes.pop() if shapes else ()
    return replace(column, shape=shape, dtype=np.result_type(*kinds).name), values


def _spellings(caster: Caster, values: Sequence[Numbers]) -> dict[float, str]:
    """A frame's text stays text for its policies. So do a file's yes and no, as pandas reads it."""
    spellings: dict[float, str] = {}
    for (_, chunk), numbers in zip(caster, values, strict=True):
        if chunk.texts is None or len(spellings) + len(chunk.texts) > 2 * MOST_SPELLINGS:
            return {}
        each = np.full(len(chunk.texts) + 1, np.nan)
        each[chunk.values] = numbers
        for number, text in zip(each[:-1].tolist(), chunk.texts.to_pylist(), strict=True):
            if not chunk.is_typed and text.strip().lower() in numerals.TRUTHS:
                return {}
            if number == number:
                spellings.setdefault(number, text if chunk.is_typed else text.strip())
    return spellings
