"""The spaces of a log: checked against its rows where they are given, and else inferred."""

import math
import unicodedata
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from sketch_pe.core.arrays import Indices
from sketch_pe.core.spaces import ARRAY_SPACES, Space, as_batch, leaves, limits, n_dimensions
from sketch_pe.sources.logs.rows import Naming

# Whole numbers that allow more values than this are taken as quantities, and not as names.
MOST_STATES, MOST_ACTIONS = 4096, 64
MOST_LABELS = 1000


class Extent:
    """What the observations, or the actions, of a log have held so far.

    Attributes:
        labels: The text of each action, in sorted order. Empty if they are numbers.
    """

    def __init__(self, role: str, given: Space | None, shape: tuple[int, ...] | None) -> None:
        """`shape` is that of one value. None means a table's row, where types say nothing."""
        if given is not None:
            name = f"{role.removesuffix('s')}_space"
            if not isinstance(given, gym.Space):
                raise ValueError(f"{name} must be a Gymnasium space, not {given!r}.")
            if role == "actions" and not isinstance(given, ARRAY_SPACES):
                raise ValueError(f"{name} must be Discrete, MultiDiscrete or Box, not {given}.")
        self._role, self.given, self._shape = role, given, shape
        self._low: Any = np.inf
        self._high: Any = -np.inf
        self._whole, self._type = True, np.dtype(bool)
        self.labels = np.empty(0, str)

    def note(self, role: str, values: Any, rows: Indices, naming: Naming) -> None:
        is_text = values.dtype.kind == "U"
        if is_text != bool(len(self.labels)) and (len(self.labels) or np.ndim(self._low)):
            rule = "Actions must be all numbers or all text."
            naming.require(np.zeros(len(rows), bool), role, values[:, 0], rows, rule)
        if is_text:
            self.labels = np.union1d(self.labels, values)
            if len(self.labels) > MOST_LABELS:
                raise ValueError(
                    f"In {naming.cell(role, rows[0])} and on, the actions are text with over "
                    f"{MOST_LABELS:,} different values, such as {values[0, 0].item()!r}."
                )
            self._refuse_lookalikes(values[:, 0], rows, naming)
            return
        if self.given is not None:
            self._check(role, values, rows, naming)
        self._low = np.minimum(self._low, values.min(axis=0))
        self._high = np.maximum(self._high, values.max(axis=0))
        self._type = np.result_type(self._type, values)
        if self._whole and values.dtype.kind == "f":
            self._whole = bool((values == np.floor(values)).all())

    def _refuse_lookalikes(self, values: Any, rows: Indices, naming: Naming) -> None:
        """Words that differ only in letter case or in encoding are likely to be one action."""
        spellings: dict[str, str] = {}
        for label in self.labels.tolist():
            other = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
            if other != label and len(label) > 1:
                rarer = min((a for a in (label, other) if a in values), key=values.tolist().count)
                rule = f"The log has both {other!r} and {label!r}. Spell each action in one way."
                naming.require(values != rarer, self._role, values, rows, rule)

    def _check(self, role: str, values: Any, rows: Indices, naming: Naming) -> None:
        assert self.given is not None
        if values.shape[1] != (size := n_dimensions(self.given)):
            raise ValueError(
                f"{role} has {values.shape[1]} numbers a row, but {self.given} has {size}."
            )
        parts = list(leaves(self.given))
        sizes = [n_dimensions(part) for part in parts]
        # A Box's bounds are left to the env, but its type must hold the value.
        low, high = np.hstack([_holdable(part) for part in parts])
        whole = np.repeat([np.dtype(part.dtype).kind != "f" for part in parts], sizes)
        inside = (values >= low) & (values <= high)
        if whole.any() and values.dtype.kind == "f":
            inside &= (values == np.floor(values)) | ~whole
        naming.require(inside, role, values, rows, f"It must lie in {self.given}.")

    def space(self, *, scalar: bool) -> Space:
        """With `scalar`, a table's row of one number stands for a number, and not for a vector."""
        if len(self.labels):
            if self.given not in (None, own := Discrete(len(self.labels))):
                raise ValueError(
                    f"The actions are the labels {self.labels.tolist()}, which make {own} and not "
                    f"{self.given}. Leave action_space out."
                )
            return own
        if self.given is not None:
            return self.given
        acts = self._role == "actions"
        row = () if scalar and len(self._low) == 1 else self._low.shape
        shape = row if self._shape is None else self._shape
        # An array of float vectors was meant to be continuous, whatever its values.
        meant = self._shape not in (None, ()) and self._type.kind == "f"
        start = np.minimum(self._low, 0)
        sizes = self._high - start + 1
        few = sizes.max() <= MOST_ACTIONS if acts else math.prod(sizes.tolist()) <= MOST_STATES
        if self._whole and not meant:
            single = len(sizes) == 1 and (acts or not shape)
            if single and (few or (sizes[0] <= MOST_STATES and self._type.kind != "f")):
                return Discrete(int(sizes[0]), start=int(start[0]))
            if few and len(shape) == 1:
                return MultiDiscrete(sizes.astype(np.int64), start=start.astype(np.int64))
        if self._type == np.uint8 and not acts:
            return Box(0, 255, shape, np.uint8)
        kind: Any = np.float32 if self._type == np.float32 else np.float64
        return Box(-np.inf, np.inf, shape or (1,) if acts else shape, kind)


def _holdable(space: Space) -> Any:
    """The least and the greatest of each number, as two rows."""
    if not isinstance(space, Box) or space.dtype == bool:
        return np.array(limits(space), float)
    kind: Any = (
        np.finfo(space.dtype) if np.dtype(space.dtype).kind == "f" else np.iinfo(space.dtype)
    )
    return np.repeat([[float(kind.min)], [float(kind.max)]], n_dimensions(space), axis=1)


def flattened(name: str, space: Space | None, batch: Any) -> Any:
    """An array with a row for each observation, from any layout that Gymnasium has for a batch."""
    if isinstance(space, Dict | Tuple) and not isinstance(batch, np.ndarray):
        parts = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
        if not isinstance(batch, Mapping | tuple):
            batch = {key: [each[key] for each in batch] for key in parts}
        columns = [flattened(name, part, batch[key]) for key, part in parts.items()]
        return np.hstack([each.reshape(len(each), -1) for each in columns])
    if isinstance(batch, Mapping):
        raise ValueError(f"{name} is a dict, so pass its Dict space as observation_space.")
    if np.ma.isMaskedArray(batch) and np.ma.is_masked(batch):
        # Blank cells, which the checks of the rows then name.
        batch = np.where(np.ma.getmaskarray(batch), None, np.ma.getdata(batch).astype(object))  # type: ignore[call-overload]
    try:
        array = np.asarray(batch)
    except ValueError as error:
        raise ValueError(f"{name} must be an array, whose rows are all alike: {error}") from error
    if not array.ndim:
        raise ValueError(f"{name} must have an entry for each step, but is {batch!r:.60}.")
    return array


def unflattened(space: Space, rows: Any) -> Any:
    """The checked batch that these rows of numbers stand for."""
    return as_batch(space, _stacked(space, rows))


def _stacked(space: Space, rows: Any) -> Any:
    if not isinstance(space, Dict | Tuple):
        return rows.reshape(len(rows), *(space.shape or ()))
    parts = list(space.values()) if isinstance(space, Dict) else list(space.spaces)
    columns = np.split(rows, np.cumsum([n_dimensions(part) for part in parts])[:-1], axis=1)
    stacked = tuple(map(_stacked, parts, columns))
    return dict(zip(space.keys(), stacked, strict=True)) if isinstance(space, Dict) else stacked
