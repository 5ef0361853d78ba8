"""Numbers as people write them. Arrow does the casting, once the marks of a locale are gone."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask, Vector
from sketch_pe.sources.logs.tables.pieces import mask

# Among numbers or dates, these stand for a blank. Among labels they are labels.
BLANKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", *"-–—?.")
TRUTHS = {"true": 1.0, "false": 0.0}
ANSWERS = TRUTHS | {"yes": 1.0, "no": 0.0}
FLAGS = ANSWERS | {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
GAP = "[ \u00a0\u202f\u2009'’]"
CURRENCY = "[$€£¥₹]"
# A point like this may mark decimals or thousands.
EITHER = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
PROBED = 64


class Numerals(NamedTuple):
    """Each text's number if a point marks decimals, and if a comma does. NaN if it is none.

    Attributes:
        has_unit: Whether it is written as money or as a percentage, which is read as its share.
    """

    point: Vector
    comma: Vector
    has_unit: Mask

    def of(self, texts: slice) -> "Numerals":
        return Numerals(self.point[texts], self.comma[texts], self.has_unit[texts])

    @property
    def are_numbers(self) -> Mask:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def are_unclear(self) -> Mask:
        return np.asarray(abs(self.point - self.comma) > 0)

    def marks(self) -> set[str]:
        """The decimal marks that some text can be read by, and not by the other."""
        point, comma = np.isnan(self.point), np.isnan(self.comma)
        return {mark for mark, only in ((".", comma & ~point), (",", point & ~comma)) if only.any()}

    def by(self, mark: str) -> Vector:
        first, second = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return np.where(np.isnan(first), second, first)


def cleaned(texts: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(texts))


def are_blank(texts: pa.Array) -> Mask:
    return mask(pc.is_in(cleaned(texts), pa.array(BLANKS, texts.type)))


def spelled(texts: pa.Array, words: dict[str, float]) -> Vector:
    """The number that each text is a word for, or NaN."""
    places = pc.index_in(cleaned(texts), pa.array(words, texts.type)).fill_null(-1)
    return np.array([*words.values(), np.nan]).take(np.asarray(places, np.int64))


def readings(texts: pa.Array) -> Numerals:
    if len(texts) > PROBED and (plain := _plain(texts)) is not None:
        return plain
    texts = pc.replace_substring(cleaned(texts), "−", "-")
    bare = pc.replace_substring_regex(texts, rf"{GAP}*%$", "")
    if (
        len(pc.unique(pc.extract_regex(bare, f"(?P<sign>{CURRENCY})").flatten()[0].drop_null()))
        == 1
    ):
        bare = pc.replace_substring_regex(bare, rf"{GAP}*{CURRENCY}{GAP}*", "")
    # Accounts put a loss in brackets, or its sign last.
    bare = pc.replace_substring_regex(bare, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
    divisor = np.where(mask(pc.ends_with(texts, "%")), 100, 1)
    found = (_read(bare, *marks).to_numpy(False) / divisor for marks in (".,", ",."))
    point, comma = (np.where(np.isfinite(each), each, np.nan) for each in found)
    return Numerals(point, comma, mask(pc.not_equal(bare, texts)))


def _plain(texts: pa.Array) -> Numerals | None:
    """The quick way, for texts that Arrow can cast as they are, and whose first show their mark."""
    try:
        numbers = pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    point = numbers.to_numpy(zero_copy_only=False)
    if np.isinf(point).any():
        return None
    has_point = mask(pc.match_substring(texts, "."))
    if has_point.any() and "." not in readings(texts[:PROBED]).marks():
        return None
    return Numerals(point, np.where(has_point, np.nan, point), np.zeros(len(point), bool))


def _read(texts: pa.Array, decimal: str, group: str) -> pa.Array:
    grouped = rf"[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
    whole = rf"(\d+|{grouped}|[1-9]\d{{0,2}}({GAP}\d{{3}})+)"
    form = rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?$"
    numerals = pc.if_else(pc.match_substring_regex(texts, form), texts, None)
    bare = pc.replace_substring_regex(numerals, rf"^\+|[{group}]|{GAP}", "")
    return pc.replace_substring(bare, decimal, ".").cast(pa.float64())


def groups_thousands(texts: pa.Array) -> bool:
    """Whether a text such as 1.250 stands beside one such as 950.

    A writer that drops a decimal's trailing zeros writes 1.25, and one that keeps them 950.000.
    """
    is_padded = pc.and_(pc.match_substring_regex(texts, EITHER), pc.ends_with(texts, "0"))
    is_bare = pc.match_substring_regex(texts, r"^[-+]?[1-9]\d{0,2}$")
    return bool(mask(is_padded).any() and mask(is_bare).any())
