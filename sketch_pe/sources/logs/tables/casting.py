"""A column's cells as numbers, dates, durations or labels, once its kind is known."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask, Vector
from sketch_pe.sources.logs.columns import EPOCH, SECOND, Label, Numbers, label_text, narrowed
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.chunks import Batch, Cells, Field
from sketch_pe.sources.logs.tables.parts import TablePart

# An identifier that a float has passed through gains a ".0", and is still the same one.
WHOLE = r"^(0|-?[1-9]\d{0,18})([.,]00?)?$"
# Codes that would lose a part of themselves as numbers: 007, 12E3, and any too long for an integer.
NO_NUMERAL = r"^0\d|\d[eE]|\d{20}"


class Caster:
    """Casts columns that are of one kind together, such as an observation's and the next one's.

    Each method gives an array for each chunk. `others` are all the table's columns, whose numbers
    may show how their file marks decimals.
    """

    def __init__(
        self, fields: Sequence[Field], others: Sequence[Field], place: Callable[[int], str]
    ) -> None:
        self.fields, self._others, self._place = fields, others, place
        self.kinds = set().union(*(each.kinds for each in fields))
        self._known_marks: dict[tuple[TablePart, bool], set[str]] = {}

    def __iter__(self) -> Iterator[tuple[Batch, Cells]]:
        return chain.from_iterable(self.fields)

    def refusal(self, batch: Batch, chunk: Cells, bad: Mask, rule: str) -> ValueError:
        """`bad` marks texts, or for a chunk that has none, rows."""
        is_text = chunk.texts is not None
        row = int(np.argmax(np.append(bad, False)[chunk.values] if is_text else bad))
        value = chunk.texts[int(chunk.values[row])].as_py() if chunk.texts else chunk.values[row]
        state = f"the value is {value if is_text else str(value)!r:.60}"
        place = self._place(batch.first + row)
        return ValueError(f"In column {batch.name!r}, {place}, {state}. {rule}")

    def numbers(
        self, words: dict[str, float], rule: str = "It must be a number.", *, has_units: bool = True
    ) -> Iterator[Numbers]:
        """A duration is its seconds, and a blank is NaN."""
        for batch, chunk in self:
            if chunk.stored == "date" or (chunk.stored == "number" and "duration" in self.kinds):
                raise self.refusal(batch, chunk, chunk.values == chunk.values, rule)
            if chunk.stored == "duration":
                yield chunk.values / SECOND
            elif chunk.texts is None:
                yield chunk.values
            else:
                yield spread(self._read(batch, chunk, words, rule, has_units), chunk)

    def _read(
        self, batch: Batch, chunk: Cells, words: dict[str, float], rule: str, has_units: bool
    ) -> Vector:
        found = numerals.readings(chunk.texts, words, has_units=has_units)
        if not found.are_numbers.all():
            bad = ~found.are_numbers & ~numerals.are_blank(chunk.texts)
            if bad.any() and not found.are_numbers.any():
                seconds = dates.durations(chunk.texts)
                if not np.isnan(seconds[bad]).any():
                    return seconds
            if bad.any():
                raise self.refusal(batch, chunk, bad, rule)
        if not found.are_unclear.any():
            return found.by(".")
        marks = found.marks() or self._marks(batch.part, True)
        has_comma = bool((abs(found.point) > abs(found.comma)).any())
        if not marks:
            marks = self._marks(batch.part, False)
            if not (marks or has_comma or batch.part.separator in (";", "\t")):
                marks = {"."}
            if marks == {"."} and numerals.groups_thousands(chunk.texts):
                marks = set()
        if len(marks) != 1:
            rule = (
                f"Its {',' if has_comma else '.'!r} may mark decimals or thousands. Save numbers "
                "with no mark between thousands, like 1234.5."
            )
            raise self.refusal(batch, chunk, found.are_unclear, rule)
        return found.by(*marks)

    def _marks(self, part: TablePart, is_own: bool) -> set[str]:
        """The decimal marks that this column, or any, can only be read by in one file."""
        if (part, is_own) in self._known_marks:
            return self._known_marks[part, is_own]
        marks = self._known_marks[part, is_own] = set()
        for field in self.fields if is_own else self._others:
            for batch, index, _ in field.batches:
                if batch.part is part and (texts := field.spool[index].texts) is not None:
                    found = numerals.readings(texts, {}, has_units=True)
                    if (found.are_numbers | numerals.are_blank(texts)).all():
                        marks |= found.marks()
        return marks

    def dates(self, *, by_clock: bool, rule: str = "It must be a date.") -> Iterator[Numbers]:
        """Their instants, or `by_clock` what the local clock showed. A blank is NaT."""
        texts = [chunk.texts for _, chunk in self if chunk.texts is not None]
        found = dates.dates(pa.concat_arrays(texts)) if texts else None
        done, zone = 0, next((each.zone for each in self.fields if each.zone), None)
        for batch, chunk in self:
            if chunk.stored == "blank":
                yield np.full(len(chunk.values), "NaT", "M8[s]")
            elif chunk.stored == "date" and by_clock and zone:
                instants = pa.array(chunk.values.astype("M8[us]"), from_pandas=True)
                local = pc.local_timestamp(instants.cast(pa.timestamp("us", zone)))
                yield local.to_numpy(zero_copy_only=False)
            elif chunk.stored == "date":
                yield chunk.values
            elif found is None or chunk.texts is None:
                raise self.refusal(batch, chunk, chunk.values == chunk.values, rule)
            else:
                own = np.arange(done, done := done + len(chunk.texts))
                times = (found.clocks if by_clock else found.instants)[own]
                if (bad := np.isnat(times) & ~numerals.are_blank(chunk.texts)).any():
                    raise self.refusal(batch, chunk, bad, rule)
                if (unclear := own == found.unclear).any():
                    advice = (
                        "Its day and month may be either way round. Save dates like 2024-12-31."
                    )
                    raise self.refusal(batch, chunk, unclear, advice)
                yield np.append(times, np.datetime64("NaT"))[chunk.values]

    def seconds(self) -> Iterator[Vector]:
        """Dates as cells."""
        return ((each.astype("M8[us]") - EPOCH) / SECOND for each in self.dates(by_clock=True))

    def labels(self) -> tuple[list[Label], list[Numbers]]:
        """Each label in the table's own first spelling, and each cell's place among them."""
        codes: dict[str, int] = {}
        labels: list[Label] = []
        cells = []
        as_numbers = self._are_numerals()
        for batch, chunk in self:
            values, which = self._distinct(batch, chunk, as_numbers)
            places = np.full(len(values) + 1, -1)
            for at, value in enumerate(values):
                if key := label_text(value):
                    places[at] = codes.setdefault(key, len(codes))
                    labels += [value] * (len(codes) - len(labels))
            own = narrowed(places)[which]
            cells.append(np.where(own < 0, np.nan, own) if own.min() < 0 else own)
        if any(isinstance(each, str) for each in labels):
            labels = [each if isinstance(each, str) else label_text(each) for each in labels]
        return labels, cells

    def _distinct(
        self, batch: Batch, chunk: Cells, as_numbers: bool
    ) -> tuple[list[Label], Numbers]:
        if chunk.texts is None:
            if chunk.values.ndim > 1:
                raise ValueError("A column of lists cannot hold labels. Give each its own column.")
            distinct, which = np.unique(chunk.values, return_inverse=True)
            if distinct.dtype.kind in "mM":
                return [label_text(each) for each in distinct], which
            return distinct.tolist(), which
        if as_numbers:
            exact, numbers = (
                _whole(chunk.texts).to_pylist(),
                self._read(batch, chunk, {}, "", False),
            )
            plain = [int(each) if each.is_integer() else each for each in numbers.tolist()]
            return [b if a is None else a for a, b in zip(exact, plain, strict=True)], chunk.values
        texts = chunk.texts if chunk.is_typed else pc.utf8_trim_whitespace(chunk.texts)
        if batch.part.is_text:
            # Some systems write an accent as a character of its own.
            texts = [unicodedata.normalize("NFC", each) for each in texts.to_pylist()]
            return texts, chunk.values
        return texts.to_pylist(), chunk.values

    def _are_numerals(self) -> bool:
        """Whether a file's labels can be numbers, as pandas reads them, and lose nothing by it."""
        spelled: dict[float, set[str]] = {}
        for batch, chunk in self:
            if chunk.texts is None:
                continue
            texts = pc.utf8_trim_whitespace(chunk.texts)
            if chunk.is_typed or pc.any(pc.match_substring_regex(texts, NO_NUMERAL)).as_py():
                return False
            try:
                numbers = self._read(batch, chunk, {}, "", False)
            except ValueError:
                return False
            for number, text in zip(numbers.tolist(), texts.to_pylist(), strict=True):
                if number == number:
                    spelled.setdefault(number, set()).add(text)
        # 7.0 is 7, but 1.10 is not 1.1.
        return bool(spelled) and all(
            len(texts) == 1 or number.is_integer() for number, texts in spelled.items()
        )

    def whole_numbers(self) -> list[pa.Array] | None:
        """Exactly, if every text is a whole number with no zero before it, or a blank."""
        found = []
        for _, chunk in self:
            if chunk.texts is None:
                values = (
                    pa.array(chunk.values, from_pandas=True) if chunk.values.ndim == 1 else None
                )
                if chunk.stored in ("date", "duration") or values is None:
                    return None
                try:
                    found.append(values.cast(pa.int64()))
                except pa.ArrowInvalid:
                    return None
                continue
            whole = _whole(chunk.texts)
            if whole.null_count and whole.null_count != numerals.are_blank(chunk.texts).sum():
                return None
            found.append(whole.take(pa.array(chunk.values, mask=chunk.values < 0)))
        return found if any(each.null_count < len(each) for each in found) else None


def _whole(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    numbers = pc.if_else(pc.match_substring_regex(texts, WHOLE), texts, None)
    try:
        return pc.replace_substring_regex(numbers, r"[.,]0+$", "").cast(pa.int64())
    except pa.ArrowInvalid:
        return pa.nulls(len(texts), pa.int64())


def spread(numbers: Vector, chunk: Cells) -> Vector:
    """From a number for each of a chunk's texts to one for each of its cells."""
    return np.asarray(np.append(numbers, np.nan)[chunk.values])
