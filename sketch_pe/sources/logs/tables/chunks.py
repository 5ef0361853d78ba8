"""The cells of a column as they were read, before it is known what kind of column it is."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask
from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.columns import Label, Numbers, label_text, narrowed
from sketch_pe.sources.logs.tables.parts import TablePart

Stored = Literal["blank", "number", "boolean", "date", "duration", "text"]
# Beyond this, not every whole number is a float.
EXACT = 2**53


class Cells(NamedTuple):
    """One batch of a column.

    Attributes:
        values: Numbers, dates in UTC, durations, or places in `texts` with −1 for a blank.
        texts: The different texts that the cells hold.
        is_typed: Whether the table said that they are text, as a CSV cannot.
    """

    stored: Stored
    values: Numbers
    texts: pa.Array | None = None
    is_typed: bool = True


class Batch(NamedTuple):
    """Where a chunk lies: its column's name, its first row in the whole table, and its part."""

    name: str
    first: int
    part: TablePart


@dataclass
class Field:
    """A column, or one field of a column of structs.

    Attributes:
        shapes: Of its cells.
        batches: Each with its place in the spool, and the type of its values.
        categories, is_ordered: Those of a categorical type.
        zone: Of the dates.
    """

    path: tuple[str, ...]
    spool: SpillList[Cells]
    kinds: set[Stored] = field(default_factory=set)
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    batches: list[tuple[Batch, int, np.dtype]] = field(default_factory=list)
    categories: tuple[Label, ...] = ()
    is_ordered: bool = False
    zone: str | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def __iter__(self) -> Iterator[tuple[Batch, Cells]]:
        return ((batch, self.chunk(at)) for at, (batch, _, _) in enumerate(self.batches))

    def chunk(self, at: int) -> Cells:
        _, index, kind = self.batches[at]
        chunk = self.spool[index]
        return chunk._replace(values=chunk.values.astype(kind, copy=False))

    def add(self, array: pa.Array, first: int, part: TablePart, name: Hashable) -> None:
        """`name` is the column's, as it was asked for."""
        is_typed = name not in part.untyped
        if pa.types.is_dictionary(array.type) and not self.categories and name not in part.coded:
            listed = array.dictionary.to_pylist()
            if all(isinstance(each, str | int | float) for each in listed):
                self.categories, self.is_ordered = tuple(listed), array.type.ordered
        self.zone = self.zone or getattr(array.type, "tz", None)
        chunk = _chunk(array)._replace(is_typed=is_typed)
        if chunk.stored != "blank":
            self.kinds.add(chunk.stored)
            self.shapes.add(chunk.values.shape[1:])
        self.batches.append((Batch(self.name, first, part), len(self.spool), chunk.values.dtype))
        self.spool.append(chunk._replace(values=narrowed(chunk.values)))


class UnevenLists(ValueError):
    """Its argument is the first row whose list is not as long as the others."""


def leaves_of(path: tuple[str, ...], array: pa.Array) -> Iterator[tuple[tuple[str, ...], pa.Array]]:
    """The array, or each field of its structs."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_struct(array.type):
        for each, inner in zip(array.type, array.flatten(), strict=True):
            yield from leaves_of((*path, each.name), inner)
    else:
        yield path, array


def _chunk(array: pa.Array) -> Cells:
    types, kind = pa.types, array.type
    if array.null_count == len(array):
        return Cells("blank", np.full(len(array), np.nan))
    if types.is_dictionary(kind):
        if _is_text(kind.value_type):
            return _coded(array)
        return _chunk(array.dictionary_decode())
    if _is_text(kind):
        return _coded(array.cast(pa.large_string()).dictionary_encode())
    if types.is_decimal(kind):
        return _chunk(_from_decimals(array))
    if types.is_boolean(kind):
        return Cells("boolean", _numpy(array.cast(pa.float64()) if array.null_count else array))
    if types.is_integer(kind) or types.is_floating(kind):
        values = _numpy(array)
        if types.is_integer(kind) and not -EXACT < np.nanmin(values) <= np.nanmax(values) < EXACT:
            return _chunk(array.cast(pa.string()))
        return Cells("number", values)
    if types.is_timestamp(kind) or types.is_date(kind):
        return Cells("date", _numpy(array))
    if types.is_time(kind):
        return Cells(
            "duration", _numpy(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")))
        )
    if types.is_duration(kind):
        return Cells("duration", _numpy(array))
    if isinstance(array, pa.FixedShapeTensorArray):
        return _chunk(array.storage)
    if types.is_nested(kind) and (vectors := _vectors(array)) is not None:
        return Cells("number", vectors)
    texts = [label_text(each) for each in array.to_pylist()]
    return _chunk(pa.array(texts, pa.large_string()))


def _is_text(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _coded(array: pa.DictionaryArray) -> Cells:
    codes = _numpy(array.indices.cast(pa.int32()).fill_null(-1))
    texts, is_used = (
        array.dictionary.cast(pa.large_string()),
        np.zeros(len(array.dictionary) + 1, bool),
    )
    # A few rows often use every text, and the rest need not be looked at.
    is_used[codes[:4096]] = True
    if not is_used[:-1].all():
        is_used[codes] = True
    if not is_used[:-1].all():
        codes = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, -1)[codes]
        texts = texts.filter(is_used[:-1])
    return Cells("text", codes.astype(np.min_scalar_type(-len(texts) - 1)), texts.fill_null(""))


def _from_decimals(array: pa.Array) -> pa.Array:
    """Through their text, which a float then rounds as it would in any other format."""
    texts = array.cast(pa.string())
    if array.type.scale > 0 and not pc.all(pc.match_substring_regex(texts, r"\.0+$")).as_py():
        return texts.cast(pa.float64())
    whole = pc.replace_substring_regex(texts, r"\.0+$", "")
    try:
        return whole.cast(pa.int64())
    except pa.ArrowInvalid:
        return whole


def _vectors(array: pa.Array) -> Numbers | None:
    """A row for each list of numbers, and one of blanks for a blank. None for other lists."""
    if not hasattr(array, "flatten") or pa.types.is_map(array.type):
        return None
    filled, valid = array.drop_null(), mask(array.is_valid())
    items = filled
    while pa.types.is_nested(items.type) and not pa.types.is_struct(items.type):
        lengths = _numpy(pc.list_value_length(items))
        if (uneven := lengths != lengths[:1]).any():
            raise UnevenLists(np.flatnonzero(valid)[uneven.argmax() * len(filled) // len(items)])
        items = items.flatten()
    if not len(items) or (inner := _chunk(items)).stored not in ("number", "boolean", "blank"):
        return None
    rows = inner.values.reshape(len(filled), -1)
    if valid.all():
        return rows
    padded = np.full((len(array), rows.shape[1]), np.nan)
    padded[valid] = rows
    return padded


def _numpy(array: pa.Array) -> Numbers:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), bool)
