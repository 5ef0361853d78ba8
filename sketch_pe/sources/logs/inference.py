"""From what a log's rows hold to its schema."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from sketch_pe.core.arrays import Indices
from sketch_pe.core.spaces import Space, leaves, n_dimensions
from sketch_pe.sources.logs.columns import Column, Label, places
from sketch_pe.sources.logs.extent import MOST_STATES, Extent
from sketch_pe.sources.logs.schema import DAY, PERIODS, WEEKDAY, Schema, SchemaEntry

MOST_LABELS = 1000
# A date gets a cycle if the log spans this many seconds. Over less, its own number says as much.
SPANS = {"hour": DAY / 2, WEEKDAY: 2 * DAY, "season": PERIODS["season"] / 2}


def action_space(acted: Extent) -> Space:
    if not (labels := [str(label) for label in acted.columns[0].labels]):
        return acted.space(acts=True, is_scalar=True)
    if len(labels) > MOST_LABELS:
        raise ValueError(
            f"The actions in {acted.columns[0].name!r} are text with over {MOST_LABELS:,} values, "
            f"such as {labels[0]!r:.60}. If they are amounts, save them as bare numbers."
        )
    if acted.given not in (None, own := Discrete(len(labels))):
        raise ValueError(
            f"The actions are the labels {labels}, which make {own} and not {acted.given}. Leave "
            "action_space out."
        )
    return own


def lookalikes(labels: Sequence[Label]) -> tuple[str, str] | None:
    """Two words that differ only in letter case or in a slip of typing, and so are likely one."""
    spellings: dict[str, str] = {}
    for label in map(str, labels):
        plain = unicodedata.normalize("NFKC", label).casefold().replace("’", "'").removesuffix(".")
        other = spellings.setdefault(plain, label)
        if other != label and len(label) > 1:
            return other, label
    return None


def inferred_schema(seen: Extent, acted: Extent, own_space: Space, acted_in: Space) -> Schema:
    actions = tuple(acted.columns)
    observations = tuple(
        replace(each, labels=(*each.labels, None))
        if each.kind == "label" and seen.has_blanks[at.start]
        else each
        for each, at in places(seen.columns)
    )
    entries, typical = _entries(observations, seen, own_space), seen.typical
    is_label = np.array([each.kind == "label" for each in observations]).repeat(
        [each.width for each in observations]
    )
    blanks = np.flatnonzero(seen.has_blanks & ~is_label)
    for cell in blanks.tolist():
        if (levels := entries[cell].levels) is not None and len(levels):
            typical[cell] = levels[abs(levels - typical[cell]).argmin()]
    entries += [
        SchemaEntry(f"{entries[cell].name} is blank", "whole", np.arange(2.0)) for cell in blanks
    ]
    cycles = tuple(
        (at.start, name)
        for column, at in places(observations)
        if column.kind == "date"
        for name, span in SPANS.items()
        if seen.high[at.start] - seen.low[at.start] >= span
        if not (name == "hour" and seen.are_days[at.start])
    )
    for cell, name in cycles:
        whose = f"{entries[cell].name}'s {name}"
        smooth = [SchemaEntry(f"{whose} ({part})", "amount") for part in ("cosine", "sine")]
        entries += [SchemaEntry(whose, "label", np.arange(7.0))] if name == WEEKDAY else smooth
    action_entries = _entries(actions, acted, acted_in)
    no_action = [
        mean if entry.levels is None else entry.levels[0]
        for entry, mean in zip(action_entries, acted.typical.tolist(), strict=True)
    ]
    nothing: Indices = np.empty(0, np.int64)
    schema = Schema(
        *(observations, actions, own_space, own_space, entries, action_entries),
        *(blanks, typical[blanks], cycles, 0, nothing, np.array(no_action, float)),
    )
    return schema if schema.is_plain else replace(schema, space=state_space(entries))


def _entries(columns: Sequence[Column], extent: Extent, space: Space) -> list[SchemaEntry]:
    """A space that was given says which whole numbers are labels. So does an array of floats."""
    entries = []
    is_said = extent.given is not None or extent.is_continuous
    is_amount = np.repeat(
        [isinstance(leaf, Box) for leaf in leaves(space)], [*map(n_dimensions, leaves(space))]
    )
    for column, at in places(columns):
        for cell in range(at.start, at.stop):
            name = f"{column.name}[{cell - at.start}]" if column.shape else column.name
            if column.kind == "label":
                entries.append(
                    SchemaEntry(name, "label", np.arange(len(column.labels), dtype=float))
                )
            elif len(levels := extent.levels.get(cell, ())) and not (is_said and is_amount[cell]):
                entries.append(
                    SchemaEntry(
                        name,
                        "label" if column.is_code or is_said else "whole",
                        np.array(levels, float),
                    )
                )
            else:
                entries.append(SchemaEntry(name, "amount"))
    return entries


def state_space(entries: Sequence[SchemaEntry]) -> Space:
    """A `Discrete` for each label, and one space for each run of numbers between them."""
    sizes = [math.inf if each.levels is None else np.ptp(each.levels) + 1 for each in entries]
    is_finite = sum(map(math.log, sizes)) <= math.log(MOST_STATES) + 1e-9
    parts: list[Space] = []
    for are_labels, group in groupby(entries, _is_counted_from_zero):
        run = list(group)
        levels = [each.levels for each in run if each.levels is not None]
        if are_labels:
            parts += [Discrete(len(each)) for each in levels]
        elif is_finite:
            low, high = (np.array([each[end] for each in levels], np.int64) for end in (0, -1))
            parts.append(MultiDiscrete(high - low + 1, start=low))
        else:
            parts.append(Box(-np.inf, np.inf, (len(run),), np.float64))
    return parts[0] if len(parts) == 1 else Tuple(parts)


def _is_counted_from_zero(entry: SchemaEntry) -> bool:
    levels = entry.levels
    return (
        entry.kind == "label" and levels is not None and bool((levels == range(len(levels))).all())
    )
