"""The pieces of a column, in whichever Arrow types its parts have, joined into one array."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sketch_pe.core.arrays import Mask
from sketch_pe.sources.logs.columns import Numbers, label_text, narrowed
from sketch_pe.sources.logs.tables.parts import TablePart

# Beyond this, not every whole number is a float.
EXACT = 2**53
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
# The types that `plain` gives, by the field's word for them.
KINDS = {
    "blank": types.is_null,
    "text": types.is_dictionary,
    "boolean": types.is_boolean,
    "duration": types.is_duration,
    "date": types.is_temporal,
    "list": types.is_nested,
    "number": types.is_primitive,
}


class Piece(NamedTuple):
    """Rows of a part from `start` on, in the column that was asked for as `key`, or in a field."""

    path: tuple[str, ...]
    key: Hashable
    part: TablePart
    start: int
    array: pa.Array

    def cell(self, row: int) -> str:
        return f"column {'.'.join(self.path)!r}, {self.part.place(self.start + int(row))}"


def fields_of(parts: Sequence[TablePart], key: Hashable) -> list[list[Piece]]:
    """The pieces of a column, or of each field of its structs."""
    fields: dict[tuple[str, ...], list[Piece]] = {}
    for part in parts:
        start = 0
        for array in filter(len, part.columns[key]()):
            pieces = list(_leaves(Piece((str(key),), key, part, start, array)))
            if not pieces or (fields and fields.keys() != {each.path for each in pieces}):
                raise ValueError(
                    f"From {part.place(start)} on, the column {key!r} has other fields than "
                    "before, or none. Give each field a column of its own."
                )
            for piece in pieces:
                fields.setdefault(piece.path, []).append(piece)
            start += len(array)
    return list(fields.values())


def _leaves(piece: Piece) -> Iterator[Piece]:
    if types.is_struct(piece.array.type):
        for field, inner in zip(piece.array.type, piece.array.flatten(), strict=True):
            yield from _leaves(piece._replace(path=(*piece.path, field.name), array=inner))
    else:
        yield piece


def kind_of(array: pa.Array) -> str:
    return next(kind for kind, holds in KINDS.items() if holds(array.type))


def plain(array: pa.Array) -> pa.Array:
    """In a type of `KINDS`. Whatever has no other becomes its text."""
    kind = array.type
    if array.null_count == len(array):
        return pa.nulls(len(array))
    if types.is_dictionary(kind):
        return as_text(array) if kind.value_type in TEXTS else plain(array.dictionary_decode())
    if types.is_decimal(kind):
        # Through their text, which a float then rounds as it would in any other format.
        texts = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", "")
        has_fraction = pc.any(pc.match_substring(texts, ".")).as_py()
        with suppress(pa.ArrowInvalid):
            return plain(texts.cast(pa.float64() if has_fraction else pa.int64()))
        return as_text(texts)
    if types.is_float16(kind):
        return array.cast(pa.float32())
    if types.is_integer(kind):
        ends = pc.min_max(array).as_py().values()
        return array if max(map(abs, ends)) < EXACT else as_text(array)
    if types.is_time(kind):
        return array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if isinstance(array, pa.FixedShapeTensorArray):
        return plain(array.storage)
    if hasattr(kind, "value_field"):
        items = array
        while hasattr(items.type, "value_field"):
            items = items.flatten()
        if len(items) and kind_of(plain(items)) in ("number", "boolean", "blank"):
            return array
    is_simple = types.is_primitive(kind) and not types.is_interval(kind)
    return array if is_simple else as_text(array)


def as_text(array: pa.Array) -> pa.DictionaryArray:
    """With only the texts that some cell holds."""
    kind = array.type
    if types.is_dictionary(kind):
        coded, texts = array.indices.dictionary_encode(), array.dictionary.cast(pa.large_string())
        return pa.DictionaryArray.from_arrays(coded.indices, texts.take(coded.dictionary))
    if not (kind in TEXTS or (types.is_primitive(kind) and kind_of(array) in ("number", "date"))):
        array = pa.array(map(label_text, array.to_pylist()), pa.large_string())
    return array.cast(pa.large_string()).dictionary_encode()


def joined_texts(arrays: Sequence[pa.DictionaryArray]) -> tuple[pa.ChunkedArray, Numbers]:
    """Each array's texts in turn, and each cell's place among them, or −1 for a blank."""
    texts = pa.chunked_array([each.dictionary.fill_null("") for each in arrays])
    kind = np.min_scalar_type(-len(texts) - 1)
    firsts = np.cumsum([0, *map(len, texts.chunks)]).tolist()
    codes = (pc.add(each.indices, at).fill_null(-1) for each, at in zip(arrays, firsts))  # noqa: B905
    return texts, np.concatenate([each.to_numpy().astype(kind) for each in codes])


def joined_values(pieces: Sequence[Piece]) -> Numbers:
    """Plain pieces of one kind that is not text. A blank is NaN or NaT."""
    found = [_values(each) if kind_of(each.array) != "blank" else None for each in pieces]
    like = next((each for each in found if each is not None), np.empty(0))
    blank = np.array("NaT", like.dtype) if like.dtype.kind in "mM" else np.nan
    filled = []
    for piece, values in zip(pieces, found, strict=True):
        if values is not None and values.shape[1:] != like.shape[1:]:
            raise _uneven(piece, 0)
        shape = len(piece.array), *like.shape[1:]
        filled.append(np.full(shape, blank) if values is None else values)
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


def _values(piece: Piece) -> Numbers:
    """A list of numbers is a row, however deeply it is nested."""
    array = piece.array
    if kind_of(array) != "list":
        has_blanks = kind_of(array) == "boolean" and array.null_count
        return np.asarray((array.cast(pa.float64()) if has_blanks else array).to_numpy(False))
    items, valid = array.drop_null(), mask(array.is_valid())
    while kind_of(items) == "list":
        lengths = pc.list_value_length(items).to_numpy(False)
        if (uneven := lengths != lengths[:1]).any():
            raise _uneven(piece, np.flatnonzero(valid)[uneven.argmax() * valid.sum() // len(items)])
        items = plain(items.flatten())
    rows = joined_values([piece._replace(array=items)]).reshape(valid.sum(), -1)
    return rows if valid.all() else np.where(valid[:, None], rows[np.cumsum(valid) - 1], np.nan)


def _uneven(piece: Piece, row: int) -> ValueError:
    return ValueError(
        f"In {piece.cell(row)}, the list's length is not that of the first row's. Pad the lists "
        "to one length."
    )


def coded(values: Numbers | pa.ChunkedArray) -> tuple[pa.Array, Numbers]:
    """The different values in the order of their first places, and which of them each one is."""
    array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else pa.array(values)
    found = array.dictionary_encode("encode")
    return found.dictionary, narrowed(found.indices.to_numpy())


def mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), bool)
