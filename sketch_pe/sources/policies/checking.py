"""Checks of what a policy gives for a batch. Each error says where the first bad row is."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsInt

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Mask, Matrix
from sketch_pe.core.checks import float_array
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space, limits

# Says where a row of a batch is in the whole run or dataset.
Place = Callable[[int], str]

# A float32 softmax over many actions sums to 1 this closely.
SUM_TOLERANCE = 1e-4


def require(valid: Mask, name: str, values: NDArray[Any], place: Place, rule: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"{name} at {place(row)} is {values[row]}. {rule}")


def probability_rows(
    given: ArrayLike, shape: tuple[int, SupportsInt], place: Place, role: str, or_wider: bool
) -> Matrix:
    name = f"The {role} policy's probabilities"
    table, n = float_array(name, given), int(shape[1])
    wanted = (shape[0], max(n, *table.shape[1:2], 0) if or_wider else n)
    if table.shape != wanted:
        raise ValueError(
            f"{name} have shape {table.shape}, not {wanted}: one row for each observation, "
            "and one column for each action."
        )
    valid = (table >= 0).all(axis=1) & (abs(table.sum(axis=1) - 1) <= SUM_TOLERANCE)
    rule = "They must be 0 or more, and sum to 1."
    require(valid, f"The row of {role} probabilities", table, place, rule)
    return table


def action_rows(
    given: object, n: int, space: Space, place: Place, labels: Sequence[str], open_ended: bool
) -> Matrix:
    """A Box's bounds are left to the env."""
    actions, (low, high) = numbered("The policy's actions", given, labels), limits(space)
    if actions.size != n * len(low):
        raise ValueError(
            f"The policy gave {actions.size / n:g} numbers for each observation, but "
            f"an action of {space} has {len(low)}."
        )
    name, rows = "The target's action", actions.reshape(n, len(low))
    shown = rows[:, 0] if len(low) == 1 else rows
    require(np.asarray(np.isfinite(rows).all(axis=1)), name, shown, place, "It must be finite.")
    if not (open_ended or isinstance(space, Box)):
        inside = (rows >= low) & (rows <= high) & (rows == np.floor(rows))
        require(inside.all(axis=1), name, shown, place, f"It must lie in {space}.")
    return rows


def numbered(name: str, actions: object, labels: Sequence[str]) -> Matrix:
    """Actions as numbers, where a label is its place in `labels`, or −1 if it is not there."""
    if labels:
        places = {label: place for place, label in enumerate(labels)}
        actions = [places.get(a.strip(), -1) if isinstance(a, str) else a for a in _each(actions)]
    return float_array(name, actions)


def note_labels(actions: object, labels: Sequence[str], problems: list[Problem] | None) -> None:
    """Add to `problems`, once, why `numbered` may misread these actions."""
    if not labels or problems is None or any(each.code == "labels" for each in problems):
        return
    known = f"{list(labels)!r:.200}"
    for action in dict.fromkeys(_each(actions)):
        if isinstance(action, str) and action.strip() not in labels:
            message = f"The policy gave {action!r}, but the log's actions are {known}."
        elif not isinstance(action, str) and len(labels) > 1:
            message = (
                f"The policy numbers its actions, which were read as places in {known}. That "
                "order may not be its own: return the labels, or put numbers in the log."
            )
        else:
            continue
        problems.append(Problem("labels", message))
        return


def _each(actions: object) -> list[object]:
    return list(np.ravel(np.asarray(actions, object)).tolist())
