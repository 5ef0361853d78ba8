"""From a log's rows to its checked steps and its schema."""

from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.arrays import Indices
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space
from sketch_pe.sources.logs import inference
from sketch_pe.sources.logs.columns import Column
from sketch_pe.sources.logs.ends import settle_ends
from sketch_pe.sources.logs.extent import Extent
from sketch_pe.sources.logs.held import HeldSteps, Pieces
from sketch_pe.sources.logs.linking import Links
from sketch_pe.sources.logs.markov import EARLIER_ROWS, LATE_REWARDS, examine
from sketch_pe.sources.logs.ordering import in_order
from sketch_pe.sources.logs.rows import Naming, RowStore
from sketch_pe.sources.policies.checking import SUM_TOLERANCE

UNCHAINED = Problem(
    "unchained-rows",
    "Most rows do not begin at the next observation of the row before, so the log's start states "
    "are not known, and the start value is a mean over other states. Keep the rows in time "
    "order, and name the episodes if they are interleaved.",
)
NO_REWARD = (
    "Every step needs a finite reward. If a blank means that nothing was paid, write 0. Removing "
    "the row would join its neighbours into a step that never was."
)


def load(
    store: RowStore,
    observation_space: Space | None,
    action_space: Space | None,
    *,
    is_scalar: bool = False,
    history: int | None = None,
) -> HeldSteps:
    """With `is_scalar`, a table's row of one number stands for a number, and not for a vector."""
    history = None if history is None else count("history", history, least=0)
    found = in_order(store)
    settle_ends(store, found)
    links, roles = (
        Links(store, found),
        [r for r in ("observations", "next_observations") if r in store],
    )
    seen = _surveyed(
        store, store.observed, roles, found.rows, observation_space, bool(store.naming.columns)
    )
    stepped = found.rows[links.is_step]
    acted = _surveyed(store, store.acted, ["actions"], stepped, action_space, False)
    acted_in = inference.action_space(acted)
    pieces, has_weight = Pieces(), False
    for steps in links.steps():
        _check(steps, store.naming, acted_in)
        pieces.append(steps)
        has_weight |= steps.weight is None or bool(steps.weight.any())
    if not has_weight:
        raise ValueError("Every weight is 0, so the log has no steps. Check the weights' column.")
    if len(found.rows) == pieces.unlinked == 1:
        raise ValueError(
            "The log has no steps: one row makes a step only if it terminates. Give more rows."
        )
    schema = inference.inferred_schema(
        seen, acted, seen.space(acts=False, is_scalar=is_scalar), acted_in
    )
    held = HeldSteps(
        *(pieces, schema, schema, acted_in),
        inferred=observation_space is None or action_space is None,
        outcomes=list(store.naming.columns.get("rewards", ["rewards"])),
        left_out=found.left_out,
    )
    is_unchained = 2 * links.breaks > max(len(found.rows) - int(store.ended[found.rows].sum()), 2)
    entries = schema.entries + schema.action_entries
    verdict = examine(held.flat(unlinked=True), held.steps + held.unlinked_steps, entries)
    held.problems = found.problems + ([UNCHAINED] if is_unchained else verdict.problems)
    if history is None and verdict.history:
        held.needed_history = verdict.history
        held.problems += [EARLIER_ROWS] + [LATE_REWARDS] * verdict.is_late
    return held.with_history(history) if history else held


def _surveyed(
    store: RowStore,
    columns: tuple[Column, ...],
    roles: list[str],
    rows: Indices,
    given: Space | None,
    blanks: bool,
) -> Extent:
    """What these rows hold, which are those that count."""
    columns = tuple(
        _relabelled(store, roles, at, each, rows) if each.kind == "label" else each
        for at, each in enumerate(columns)
    )
    extent = Extent(columns, given, store.naming)
    for block in store.blocks(len(rows)):
        for role in roles:
            values, at = store.take(role, rows[block]), rows[block]
            if role == "next_observations":
                known = ~np.isnan(values).all(axis=1)
                values, at = values[known], at[known]
            extent.note(role, values, at, blanks=blanks)
    return extent


def _relabelled(
    store: RowStore, roles: list[str], at: int, column: Column, rows: Indices
) -> Column:
    """Renumber a column's labels, and keep only those that some row has.

    An action's are sorted. An observation's go from the commonest to the rarest, so that their
    names make no difference.
    """
    n, codes = len(column.labels), [store.column(role, at)[:, 0] for role in roles]
    codes = [np.nan_to_num(c, nan=n).astype(np.int32) if c.dtype.kind == "f" else c for c in codes]
    counts = sum((np.bincount(each[rows], minlength=n + 1) for each in codes), np.zeros(n + 1))
    firsts = np.full(n + 1, len(rows) - 1)
    firsts[codes[0][rows[::-1]]] = np.arange(len(rows), dtype=rows.dtype)[::-1]
    used = sorted(np.flatnonzero(counts[:n]), key=lambda code: (-counts[code], firsts[code]))
    if roles == ["actions"]:
        if pair := inference.lookalikes([column.labels[code] for code in used]):
            cell = store.naming.cell("actions", rows[firsts[column.labels.index(pair[1])]])
            raise ValueError(
                f"In {cell}, the value is {pair[1]!r}. The log has both {min(pair)!r} and "
                f"{max(pair)!r}. Spell each action in one way."
            )
        used.sort(key=lambda code: str(column.labels[code]))
    new = np.zeros(n + 1, np.min_scalar_type(-n - 1))
    new[used] = np.arange(len(used))
    for role, each in zip(roles, codes, strict=True):
        is_blank = each == n
        store.keep(role, np.where(is_blank, np.nan, new[each]) if is_blank.any() else new[each], at)
    return replace(column, labels=tuple(column.labels[code] for code in used))


def _check(steps: Experience, naming: Naming, acted_in: Space) -> None:
    require, rows = naming.require, steps.row
    assert rows is not None
    rewards = np.column_stack([e for e in (steps.reward, steps.outcomes) if e is not None])
    require(np.isfinite(rewards), "rewards", rewards, rows, NO_REWARD)
    for role, values in ("weights", steps.weight), ("durations", steps.duration):
        if values is not None:
            valid = np.isfinite(values) & (values >= 0)
            require(valid, role, values, rows, "It must be a finite number, 0 or more.")
    if (logged := steps.probability) is not None:
        rule = "An action that was taken must have a probability above 0."
        require(np.isfinite(logged) & (logged > 0), "probabilities", logged, rows, rule)
        valid = (logged <= 1 + SUM_TOLERANCE) | isinstance(acted_in, Box)
        require(valid, "probabilities", logged, rows, "A probability is at most 1.")
