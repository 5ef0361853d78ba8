"""The columns that place a row: its episode's name and its time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.sources.logs.columns import Numbers, label_text, narrowed
from sketch_pe.sources.logs.ordering import changes
from sketch_pe.sources.logs.rows import Naming
from sketch_pe.sources.logs.tables import dates, numerals
from sketch_pe.sources.logs.tables.casting import Caster
from sketch_pe.sources.logs.tables.chunks import EXACT, mask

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
    """Only the first of each run of one name is looked up, as an episode's rows often adjoin."""
    is_coded, firsts, lengths = pa.types.is_dictionary(names.type), [], []
    for chunk in names.chunks:
        heads = np.flatnonzero(changes((chunk.indices if is_coded else chunk).to_numpy(False)))
        firsts.append(chunk.take(heads))
        lengths.append(narrowed(np.diff(heads, append=len(chunk))))
    runs = pa.concat_arrays(firsts)
    runs = runs if is_coded else runs.dictionary_encode()
    codes, distinct = runs.indices.to_numpy(), runs.dictionary
    if by_name:
        order = pc.sort_indices(distinct).to_numpy()
    else:
        seen_at = np.full(len(distinct), len(codes), codes.dtype)
        np.minimum.at(seen_at, codes, np.arange(len(codes), dtype=codes.dtype))
        order = np.argsort(seen_at)
    ranks = np.argsort(order).astype(codes.dtype)
    parts = np.split(ranks[codes], np.cumsum([len(each) for each in lengths])[:-1])
    return np.concatenate([np.repeat(*each) for each in zip(parts, lengths, strict=True)])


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
    if (whole := caster.whole_numbers()) is not None:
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
        keys.append(_compact(times.view(np.int64) if times.dtype.kind == "M" else times))
    if len(keys) == 1:
        return narrowed(keys[0])
    order, moves = np.lexsort(keys[::-1]), np.zeros(len(keys[0]), bool)
    for each in keys:
        moves[1:] |= each[order][1:] != each[order][:-1]
    return np.cumsum(moves)[np.argsort(order)]


def _compact(times: Numbers) -> Numbers:
    """Whole numbers in the same order, but small: most clocks tick far slower than their unit."""
    if times.dtype.kind != "i":
        return times
    times //= max(np.gcd.reduce(times), 1)
    return narrowed(times)


def _times(caster: Caster) -> Numbers:
    field = caster.fields[0]
    texts = (chunk.texts for _, chunk in caster if chunk.texts is not None)
    if field.is_ordered:
        labels, cells = caster.labels()
        ranks = {label_text(each): rank for rank, each in enumerate(field.categories)}
        if all(label_text(each) in ranks for each in labels):
            own = np.array([*(ranks[label_text(each)] for each in labels), np.nan])
            codes: Indices = np.nan_to_num(np.concatenate(cells), nan=-1).astype(np.int64)
            return np.asarray(own[codes])
    if "date" in caster.kinds or any(
        dates.look_like_dates(t[:8], or_months=True).any() for t in texts
    ):
        return np.concatenate(list(caster.dates(by_clock=False, rule=NO_TIME)))
    for batch, chunk in caster:
        for form, sign in DISGUISED_DATES if chunk.texts is not None else ():
            if mask(pc.match_substring_regex(chunk.texts, form)).all() and (
                (bad := mask(pc.match_substring_regex(chunk.texts, sign))).any()
            ):
                raise caster.refusal(batch, chunk, bad, DISGUISED)
    # Nanoseconds since 1970 are too many for a float.
    if "text" in caster.kinds and (whole := caster.whole_numbers()) is not None:
        return np.array(pa.chunked_array(whole).to_numpy())
    return np.concatenate(list(caster.numbers(numerals.TRUTHS, NO_TIME, has_units=False)))


def _refuse_blank(blank: Mask, naming: Naming, role: str, index: int) -> None:
    cell = naming.cell(role, int(blank.argmax()), index)
    raise ValueError(f"In {cell}, the cell is blank. Every row needs one.")
