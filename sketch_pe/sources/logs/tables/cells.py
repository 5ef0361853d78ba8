"""All the cells of a column, as numbers, dates, durations or labels."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask, Vector
from sketch_pe.sources.logs.columns import SECOND, Label, Numbers, label_text, narrowed
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables import pieces as joining
from sketch_pe.sources.logs.tables.parts import TablePart
from sketch_pe.sources.logs.tables.pieces import TEXTS, Piece, coded, kind_of, mask

# An identifier that a float has passed through gains a ".0", and is still the same one.
WHOLE = r"^(0|-?[1-9]\d{0,18})([.,]00?)?$"
# Codes that would lose a part of themselves as numbers: 007, 12E3, and any too long for an integer.
NO_NUMERAL = r"^0\d|\d[eE]|\d{20}"


class Cells:
    """Pieces that are of one kind together, such as an observation's and the next one's.

    Where they are stored as different kinds, all are read from their text.

    Attributes:
        kinds: Those that they are stored as.
        values: Numbers, dates in UTC, durations, or places in `texts` with −1 for a blank.
        texts: What the cells hold, if that is text. One may be listed once for each piece.
        is_typed: Whether the table said that they are text, as a CSV cannot.
        categories, is_ordered: Those of a categorical type.
    """

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.path, self.name = pieces[0].path, ".".join(pieces[0].path)
        self.zone = next(filter(None, (getattr(p.array.type, "tz", None) for p in pieces)), None)
        self.categories, self.is_ordered = _categories(pieces)
        pieces = [each._replace(array=joining.plain(each.array)) for each in pieces]
        self.kinds = {kind_of(each.array) for each in pieces} - {"blank"}
        self.is_typed = any(p.key in p.part.typed and kind_of(p.array) == "text" for p in pieces)
        self._pieces = [each._replace(array=None) for each in pieces]
        self._firsts = np.cumsum([0, *(len(each.array) for each in pieces)])
        self.texts: pa.ChunkedArray = None
        is_mixed = len(self.kinds) > 1 and self.kinds != {"number", "boolean"}
        if "list" not in self.kinds and (is_mixed or "text" in self.kinds):
            arrays = (each.array for each in pieces)
            texts = [a if kind_of(a) == "text" else joining.as_text(a) for a in arrays]
            self.texts, self.values = joining.joined_texts(texts)
        else:
            self.values = joining.joined_values(pieces)

    def require(self, valid: Mask, rule: str) -> None:
        """`valid` has an entry for each text, or where there are none, for each row."""
        if valid.all():
            return
        row = int(np.argmin(valid if self.texts is None else np.append(valid, True)[self.values]))
        at, value = np.searchsorted(self._firsts, row, "right") - 1, self.values[row]
        text = str(value) if self.texts is None else self.texts[int(value)].as_py()
        cell = self._pieces[at].cell(row - self._firsts[at])
        raise ValueError(f"In {cell}, the value is {text!r:.60}. {rule}")

    def spread(self, by_text: Numbers) -> Numbers:
        """From a value for each text to one for each cell."""
        blank = np.datetime64("NaT") if by_text.dtype.kind == "M" else np.nan
        has_blanks = self.values.min() < 0
        return np.asarray((np.append(by_text, blank) if has_blanks else by_text)[self.values])

    def matching(self, pattern: str) -> Mask:
        return mask(pc.match_substring_regex(self.trimmed, pattern))

    @cached_property
    def trimmed(self) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self.texts)

    @cached_property
    def readings(self) -> numerals.Numerals:
        found = map(numerals.readings, self.texts.chunks)
        return numerals.Numerals(*map(np.concatenate, zip(*found, strict=True)))

    def numbers(
        self, words: dict[str, float], rule: str = "It must be a number.", *, units: bool = True
    ) -> Numbers:
        """A duration is its seconds, and a blank is NaN."""
        if self.texts is not None:
            return self.spread(self._numbers_by_text(words, rule, units))
        if "date" in self.kinds:
            self.require(np.isnat(self.values), rule)
        return np.asarray(self.values / SECOND if "duration" in self.kinds else self.values)

    def _numbers_by_text(self, words: dict[str, float], rule: str, units: bool) -> Vector:
        found = self.readings
        numbers = np.where(found.has_unit & (not units), np.nan, found.by("."))
        others = self.texts.take(rest := np.flatnonzero(np.isnan(numbers)))
        numbers[rest] = numerals.spelled(others, words)
        if np.isnan(numbers).all():
            numbers = dates.durations(others)
        valid = ~np.isnan(numbers)
        valid[rest] |= numerals.are_blank(others)
        self.require(valid, rule)
        if found.are_unclear.any():
            parts = np.cumsum([each.start == 0 for each in self._pieces])
            owners = np.repeat(parts, [len(chunk) for chunk in self.texts.chunks])
            for owner in np.unique(owners[found.are_unclear]):
                own = slice(*np.searchsorted(owners, [owner, owner + 1]))
                mark = self._decimal_mark(own, self._pieces[np.searchsorted(parts, owner)].part)
                np.copyto(numbers[own], found.of(own).by(mark), where=found.of(own).are_unclear)
        return numbers

    def _decimal_mark(self, own: slice, part: TablePart) -> str:
        """That of one part's texts: as they show it, or else as its other columns do."""
        found = self.readings.of(own)
        has_comma = bool((abs(found.point) > abs(found.comma)).any())
        if not (marks := found.marks()):
            is_usual = not (has_comma or part.separator in (";", "\t"))
            marks = _marks_in(part) or ({"."} if is_usual else set())
            if marks == {"."} and numerals.groups_thousands(self.trimmed[own]):
                marks = set()
        if len(marks) != 1:
            valid = np.ones(len(self.texts), bool)
            valid[own] = ~found.are_unclear
            self.require(
                valid,
                f"Its {',' if has_comma else '.'!r} may mark decimals or thousands. Save numbers "
                "with no mark between thousands, like 1234.5.",
            )
        return marks.pop()

    def dates(self, *, by_clock: bool, rule: str = "It must be a date.") -> Numbers:
        """Their instants, or `by_clock` what the local clock showed. A blank is NaT."""
        if self.texts is None:
            instants = self.values.astype("M8[us]") if by_clock else self.values
            if not (by_clock and self.zone):
                return instants
            zoned = pa.array(instants, from_pandas=True).cast(pa.timestamp("us", self.zone))
            return np.asarray(pc.local_timestamp(zoned).to_numpy(False))
        found = dates.dates(self.trimmed)
        self.require(~np.isnat(found.instants) | numerals.are_blank(self.texts), rule)
        advice = "Its day and month may be either way round. Save dates like 2024-12-31."
        self.require(~found.are_unclear, advice)
        return self.spread(found.clocks if by_clock else found.instants)

    def labels(self) -> tuple[list[Label], Numbers]:
        """Each label in the plainest of its spellings, and each cell's place among them."""
        if self.values.ndim > 1:
            raise ValueError(f"The lists in {self.name!r} cannot be labels. Give each a column.")
        distinct, which = coded(self.values if self.texts is None else self.texts)
        values = distinct.to_pylist()
        if self.texts is not None and not self.is_typed:
            # Some systems write an accent as a character of its own.
            texts = [unicodedata.normalize("NFC", each.strip()) for each in values]
            values = self._as_numbers(texts, which) or texts
        elif self.kinds & {"date", "duration"}:
            values = list(map(label_text, distinct.to_numpy(False)))
        keys = list(map(label_text, values))
        order = sorted(range(len(keys)), key=lambda at: (len(str(values[at])), str(values[at])))
        labels = {keys[at]: values[at] for at in reversed(order) if keys[at]}
        codes = {key: code for code, key in enumerate(labels)}
        places = narrowed(np.array([codes.get(key, np.nan) for key in keys]))[which]
        return list(labels.values()), places if self.texts is None else self.spread(places)

    def _as_numbers(self, texts: list[str], which: Numbers) -> list[float] | None:
        """A file's labels as pandas reads them, if they lose nothing by it."""
        if self.matching(NO_NUMERAL).any() or not self.readings.are_numbers.any():
            return None
        numbers = np.empty(len(texts))
        try:
            numbers[which] = self._numbers_by_text({}, "", units=False)
        except ValueError:
            return None
        # 7.0 is 7, but 1.10 is not 1.1.
        fractions = {text: n for text, n in zip(texts, numbers.tolist(), strict=True) if n % 1 > 0}
        if len(set(fractions.values())) < len(fractions):
            return None
        pairs = zip(texts, numbers.tolist(), strict=True)
        return [
            int(t) if t.lstrip("-").isdigit() else int(n) if n % 1 == 0 else n for t, n in pairs
        ]

    def whole_numbers(self) -> pa.ChunkedArray | None:
        """Each text's, exactly, if all are whole numbers with no zero before them, or blanks."""
        is_whole = self.matching(WHOLE)
        if is_whole.any() and numerals.are_blank(self.texts.filter(~is_whole)).all():
            digits = pc.replace_substring_regex(self.trimmed, r"[.,]0+$", "")
            with suppress(pa.ArrowInvalid):
                return pc.if_else(is_whole, digits, None).cast(pa.int64())
        return None


def _categories(pieces: Sequence[Piece]) -> tuple[tuple[Label, ...], bool]:
    for _, key, part, _, array in pieces:
        if pa.types.is_dictionary(array.type) and key not in part.coded:
            listed = tuple(array.dictionary.to_pylist())
            if listed and all(isinstance(each, str | int | float) for each in listed):
                return listed, array.type.ordered
    return (), False


def _marks_in(part: TablePart) -> set[str]:
    """The decimal marks that the first rows of a part's columns of numbers can only be read by."""
    marks: set[str] = set()
    for first, *_ in (read() for read in part.columns.values()):
        if first.type in TEXTS:
            found = numerals.readings(texts := first[: 2**14].cast(pa.string()).drop_null())
            if (found.are_numbers | numerals.are_blank(texts)).all():
                marks |= found.marks()
    return marks
