"""The columns that place a row: its episode's name and its time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.sources.logs.columns import Numbers, label_text
from sketch_pe.sources.logs.rows import Naming
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.casting import Caster
from sketch_pe.sources.logs.tables.chunks import EXACT, mask

ROUNDED = (
    "So long a number has lost its last digits, which may tell episodes apart. Keep it as text."
)
NO_TIME = "A time must be a number, a date, a duration, or of an ordered categorical type."


def episode_numbers(casters: Sequence[Caster], naming: Naming, *, by_name: bool) -> Indices:
    """A number for each row's episode. They rise with its name, or else with its first row."""
    numbers = None
    for index, caster in enumerate(casters):
        names = _names(caster)
        if names.null_count:
            _refuse_blank(mask(names.is_null()), naming, "episodes", index)
        own = _numbered(names, by_name)
        if numbers is not None:
            own = _numbered(pa.chunked_array([numbers * (np.int64(own.max()) + 1) + own]), by_name)
        numbers = own
    assert numbers is not None
    return numbers


def _numbered(names: pa.ChunkedArray, by_name: bool) -> Indices:
    if not pa.types.is_dictionary(names.type):
        names = names.dictionary_encode()
    names = names.unify_dictionaries()
    codes: Indices = np.concatenate([each.indices.to_numpy() for each in names.chunks])
    distinct = names.chunk(0).dictionary
    if by_name:
        order = pc.sort_indices(distinct).to_numpy()
    else:
        firsts = np.full(len(distinct), len(codes))
        heads = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))[::-1]
        firsts[codes[heads]] = heads
        order = np.argsort(firsts)
    return np.argsort(order).astype(codes.dtype)[codes]


def _names(caster: Caster) -> pa.ChunkedArray:
    """One value for one name, in whichever way each file stores it."""
    for batch, chunk in caster:
        if chunk.values.ndim > 1:
            raise ValueError(f"episodes must have one value a row, but {batch.name!r} holds lists.")
        if chunk.texts is not None:
            rounded = mask(pc.match_substring_regex(chunk.texts, r"^\d[.,]\d+[eE]\+[12]\d$"))
        else:
            rounded = np.asarray(chunk.values.dtype.kind == "f" and abs(chunk.values) >= EXACT)
        if np.any(rounded):
            raise caster.refusal(batch, chunk, rounded, ROUNDED)
    if "date" in caster.kinds:
        instants = np.concatenate(list(caster.dates(by_clock=False)))
        return pa.chunked_array([pa.array(instants.view(np.int64), mask=np.isnat(instants))])
    if (whole := caster.whole_numbers(typed_too=True)) is not None:
        return pa.chunked_array(whole)
    if "text" not in caster.kinds:
        return pa.chunked_array([pa.array(each, from_pandas=True) for each in caster.numbers({})])
    chunks = []
    for _, chunk in caster:
        texts, codes = chunk.texts, chunk.values
        if texts is None:
            distinct, codes = np.unique(codes, return_inverse=True)
            texts = pa.array(map(label_text, distinct), pa.large_string())
        texts = pc.utf8_trim_whitespace(texts)
        is_blank = np.append(mask(pc.equal(texts, "")), True)[codes]
        trimmed = texts.dictionary_encode()
        indices = trimmed.indices.take(pa.array(codes, mask=is_blank))
        chunks.append(pa.DictionaryArray.from_arrays(indices, trimmed.dictionary))
    return pa.chunked_array(chunks)


def time_keys(casters: Sequence[Caster], naming: Naming) -> Numbers:
    """Numbers that sort as the rows' times do. Of several columns, the first counts most."""
    keys = []
    for index, caster in enumerate(casters):
        times = _times(caster)
        if times.ndim > 1:
            raise ValueError("time must have one value a row, but holds lists.")
        if (blank := times != times).any():
            _refuse_blank(blank, naming, "time", index)
        keys.append(times.view(np.int64) if times.dtype.kind == "M" else times)
    if len(keys) == 1:
        return keys[0]
    order, moves = np.lexsort(keys[::-1]), np.zeros(len(keys[0]), bool)
    for each in keys:
        moves[1:] |= each[order][1:] != each[order][:-1]
    return np.cumsum(moves)[np.argsort(order)]


def _times(caster: Caster) -> Numbers:
    field = caster.fields[0]
    texts = (chunk.texts for _, chunk in caster if chunk.texts is not None)
    if field.is_ordered:
        labels, cells = caster.labels()
        ranks = {label_text(each): rank for rank, each in enumerate(field.categories)}
        if all(label_text(each) in ranks for each in labels):
            own = np.array([*(ranks[label_text(each)] for each in labels), np.nan])
            return own[np.nan_to_num(np.concatenate(cells), nan=-1).astype(np.int64)]
    if "date" in caster.kinds or any(
        dates.look_like_dates(t[:8], or_months=True).any() for t in texts
    ):
        return np.concatenate(list(caster.dates(by_clock=False, rule=NO_TIME)))
    # Nanoseconds since 1970 are too many for a float.
    if "text" in caster.kinds and (whole := caster.whole_numbers(typed_too=True)) is not None:
        return np.asarray(pa.chunked_array(whole).to_numpy())
    return np.concatenate(list(caster.numbers(numerals.TRUTHS, NO_TIME, has_units=False)))


def _refuse_blank(blank: Mask, naming: Naming, role: str, index: int) -> None:
    cell = naming.cell(role, int(blank.argmax()), index)
    raise ValueError(f"In {cell}, the cell is blank. Every row needs one.")
