"""A table's typed columns, and the one number that stands for each of their cells.

A label stands as its code, a date as its clock's seconds since 1970, a duration as its seconds, and
a blank as NaN.
"""

import hashlib
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import count, float_array
from sketch_pe.core.state import Saved, State

Kind: TypeAlias = Literal["number", "boolean", "label", "date", "duration"]
Label: TypeAlias = str | int | float | None
# Of any numeric type, since pixels and single precision are kept as they came.
Numbers: TypeAlias = NDArray[Any]

HIDDEN = "fingerprint "
SECOND, EPOCH = np.timedelta64(1, "s"), np.datetime64(0, "s")


@dataclass(frozen=True)
class Column:
    """One column of observations or actions.

    Attributes:
        path: Its name, and then its field's, if it is part of a struct.
        shape: Of one cell. It is () unless each holds a list.
        labels: The label of each code. None is the blank one.
        is_code: Marks numbers that stand as themselves, but are known to be labels.
        dtype: The type in which the table holds its numbers, or its dates if they have no clock.
        categories, is_ordered: Those of a categorical type, with any that no row holds.
        zone: The time zone of a date's clock.
        spellings: The text for each number, where the table holds them as text.
    """

    path: tuple[str, ...]
    kind: Kind = "number"
    shape: tuple[int, ...] = ()
    labels: tuple[Label, ...] = ()
    is_code: bool = False
    dtype: str = "float64"
    categories: tuple[Label, ...] = ()
    is_ordered: bool = False
    zone: str | None = None
    spellings: Mapping[float, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        """Whether a policy can be shown it as part of a vector."""
        return self.kind != "date" and not any(isinstance(each, str) for each in self.labels)

    def own_numbers(self, cells: Matrix) -> Matrix:
        """A numeric column's cells, with each code as the number that it stands for."""
        if self.kind != "label":
            return cells
        return np.array(self.labels, float)[cells.astype(np.int64)]

    def values(self, cells: Matrix) -> list[object]:
        """As Python objects. A blank is NaN among numbers, and otherwise None."""
        if self.shape:
            return list(cells.reshape(-1, *self.shape))
        flat = cells[:, 0]
        if self.kind == "label":
            return [self.labels[code] for code in flat.astype(np.int64).tolist()]
        if self.kind in ("date", "duration"):
            return list(self.times(flat).tolist())
        if self.kind == "boolean":
            words = {0.0: False, 1.0: True, **self.spellings}
            return [words.get(each) for each in flat.tolist()]
        is_whole = np.dtype(self.dtype).kind in "iu" and np.isfinite(flat).all()
        numbers = (flat.astype(np.int64) if is_whole else flat).tolist()
        return [self.spellings.get(each, each) for each in numbers]

    def times(self, seconds: Vector) -> NDArray[np.datetime64 | np.timedelta64]:
        """The dates or durations that these cells stand for."""
        spans = np.round(seconds * 1e6).astype("m8[us]")
        if self.kind != "date":
            return spans
        return np.asarray(EPOCH + spans, "M8[D]" if self.dtype == "datetime64[D]" else "M8[us]")

    def cells(self, values: Sequence[object]) -> Matrix:
        """The inverse of `values`. It also takes the table's own spellings."""
        if self.kind == "label":
            return np.array(self._codes(values), float)[:, None]
        spelled = {text: number for number, text in self.spellings.items()}
        try:
            numbers = [spelled[v] if isinstance(v, str) and v in spelled else v for v in values]
            numbers = [self._number(each) for each in numbers]
            return float_array(self.name, numbers).reshape(len(values), self.width)
        except (TypeError, ValueError) as error:
            what = f"{self.width} numbers" if self.shape else f"a {self.kind}"
            raise ValueError(f"Each observation's {self.name!r} must be {what}: {error}") from error

    def _codes(self, values: Sequence[object]) -> list[int]:
        codes = {_fingerprint(label): code for code, label in enumerate(self.labels)}
        texts = list(map(label_text, values))
        found = {text: codes.get(_fingerprint(text), -1) for text in dict.fromkeys(texts)}
        if missing := [text for text, code in found.items() if code < 0]:
            known = [each for each in self.labels if not str(each).startswith(HIDDEN)]
            raise ValueError(
                f"The log has no row whose {self.name!r} is {missing[0] or 'blank'!r}."
                + f" Its labels are {known!r:.200}." * any(known)
            )
        return [found[text] for text in texts]

    def _number(self, value: object) -> object:
        if is_blank(value):
            return np.full(self.shape, np.nan)
        if self.kind == "date":
            value = datetime.fromisoformat(value) if isinstance(value, str) else value
            value = value.replace(tzinfo=None) if isinstance(value, datetime) else value
            if not isinstance(value, date | np.datetime64):
                raise TypeError(f"{value!r} is none")
            return (np.array(value, "M8[us]") - EPOCH) / SECOND
        if isinstance(value, timedelta | np.timedelta64):
            return np.timedelta64(value) / SECOND
        return value

    def export(self, *, hidden: bool = False) -> State:
        """Spellings are cells of the log, so only a boolean's two are saved.

        Labels may name people, and are saved as their fingerprints if they are to be `hidden`.
        """
        words = self.spellings if self.kind == "boolean" else {}
        return {
            "path": list(self.path),
            "kind": self.kind,
            "shape": list(self.shape),
            "labels": [_fingerprint(each) if hidden else each for each in self.labels],
            "is_code": self.is_code,
            "words": [words.get(0.0), words.get(1.0)],
        }

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        if (kind := saved.value("kind", str)) not in get_args(Kind):
            raise saved.error("kind", f"is {kind!r}, which is no kind of column")
        labels = tuple(saved.value("labels", list))
        if not all(isinstance(each, Label) for each in labels):
            raise saved.error("labels", "holds what is neither text nor a number")
        words = enumerate(saved.value("words", list))
        return cls(
            tuple(map(str, saved.value("path", list))),
            kind,
            tuple(count("shape", each) for each in saved.value("shape", list)),
            labels,
            saved.value("is_code", bool),
            spellings={float(number): str(word) for number, word in words if word is not None},
        )


def is_blank(value: object) -> bool:
    """Whether it is None, NaN, or one of the missing values of NumPy and pandas."""
    if isinstance(value, str | list | np.ndarray):
        return False
    return value is None or str(value) in ("nan", "NaN", "NaT", "<NA>")


def label_text(value: object) -> str:
    """One spelling for a label however it is stored, so that 7, 7.0 and " 7" agree.

    So do both apostrophes, since phones and word processors curl the one that was typed.
    """
    if is_blank(value):
        return ""
    if isinstance(value, bytes) and (text := value.decode(errors="surrogateescape")).isprintable():
        return text
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip()).replace("’", "'")


def _fingerprint(label: object) -> str | None:
    """It recognises a label, and cannot give it back. A fingerprint is its own."""
    if not (text := label_text(label)) or text.startswith(HIDDEN):
        return text or None
    return HIDDEN + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def narrowed(values: Numbers) -> Numbers:
    """Whole numbers in the smallest signed type that holds them, which is quicker to store."""
    if values.dtype.kind != "i" or not values.size:
        return values
    size = max(-int(values.min()), int(values.max()) + 1, 1)
    return values.astype(np.min_scalar_type(-size), copy=False)


def places(columns: Sequence[Column]) -> list[tuple[Column, slice]]:
    """Each column, with where its cells lie in a row."""
    ends = np.cumsum([each.width for each in columns]).tolist()
    return [(each, slice(end - each.width, end)) for each, end in zip(columns, ends, strict=True)]
