"""What the observations or the actions of a log hold, and the space that this suggests."""

import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.spaces import ARRAY_SPACES, Space, leaves, limits, n_dimensions
from sketch_pe.sources.logs.columns import Column, Numbers, places
from sketch_pe.sources.logs.rows import Naming
from sketch_pe.sources.logs.schema import DAY

# Whole numbers that allow more values than this make a Box.
MOST_STATES, MOST_ACTIONS = 4096, 64
# A list of more numbers than this holds measurements, such as pixels, and no codes.
MOST_CODED = 64


def check_spaces(observed: object, acted: object) -> None:
    for name, given in ("observation_space", observed), ("action_space", acted):
        if given is not None and not isinstance(given, gym.Space):
            raise ValueError(f"{name} must be a Gymnasium space, not {given!r}.")
    if acted is not None and not isinstance(acted, ARRAY_SPACES):
        raise ValueError(f"action_space must be Discrete, MultiDiscrete or Box, not {acted}.")


class Extent:
    """Takes cells a block at a time. Its arrays have an entry for each cell of a row.

    Attributes:
        levels: For each cell that holds few whole numbers, which they are.
        are_days: Whether a date is always at midnight.
    """

    def __init__(self, columns: Sequence[Column], given: Space | None, naming: Naming) -> None:
        self.columns, self.given, self._naming = columns, given, naming
        # A table's types say little, as a spreadsheet saves 1.0 as 1, but an array's are meant.
        self._is_array = not naming.columns
        width = sum(each.width for each in columns)
        self.low, self.high = np.full(width, np.nan), np.full(width, np.nan)
        self.is_whole, self.has_blanks = np.ones(width, bool), np.zeros(width, bool)
        self._sums, self._counts = np.zeros(width), np.zeros(width)
        self._type = np.dtype(bool)
        self.are_days = {at.start: True for each, at in places(columns) if each.kind == "date"}
        self.levels: dict[int, Vector] = {
            cell: np.empty(0)
            for each, at in places(columns)
            if each.width <= MOST_CODED and each.kind in ("number", "boolean")
            for cell in range(at.start, at.stop)
        }

    def note(self, role: str, values: Numbers, rows: Indices, *, blanks: bool = False) -> None:
        """Check a block of cells, which may have `blanks` or not, and note what it holds."""
        if not len(values):
            return
        # NumPy reduces a few long rows many times faster than many short ones.
        cells = np.ascontiguousarray(values.T) if len(self.low) <= MOST_CODED else values.T
        counts, known = np.full(len(cells), len(values)), cells
        if cells.dtype.kind == "f" and not (finite := np.isfinite(cells)).all():
            is_allowed = blanks and self.given is None
            valid = ~np.isinf(values) if is_allowed else finite.T
            self._naming.require(valid, role, values, rows, _rule(role, self.given))
            counts, known = finite.sum(axis=1), np.where(finite, cells, 0)
        if self.given is not None and self.columns[0].kind != "label":
            self._check(role, values, rows)
        self.low = np.fmin(self.low, np.fmin.reduce(cells, axis=1))
        self.high = np.fmax(self.high, np.fmax.reduce(cells, axis=1))
        self.has_blanks |= counts < len(values)
        self._sums += known.sum(axis=1, dtype=float)
        self._counts += counts
        self._type = np.result_type(self._type, values)
        if cells.dtype.kind == "f" and self.is_whole.any():
            candidates = known[self.is_whole]
            self.is_whole[self.is_whole] = (candidates == np.floor(candidates)).all(axis=1)
        for cell in self.are_days:
            self.are_days[cell] &= not (cells[cell] % DAY > 0).any()
        for cell in list(self.levels):
            held = self.levels.pop(cell)
            if self.is_whole[cell]:
                own = cells[cell][~np.isnan(cells[cell])] if self.has_blanks[cell] else cells[cell]
                held = np.union1d(held, np.unique(own))
                self.levels |= {cell: held} if len(held) <= MOST_STATES else {}

    def _check(self, role: str, values: Numbers, rows: Indices) -> None:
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
        self._naming.require(inside, role, values, rows, f"It must lie in {self.given}.")

    @property
    def typical(self) -> Vector:
        """About each cell's mean, rounded so that the order of the sum makes no difference."""
        low, span = np.nan_to_num(self.low), np.nan_to_num(self.high - self.low)
        share = (self._sums / np.maximum(self._counts, 1) - low) / np.where(span > 0, span, 1)
        mean = low + span * np.round(4096 * share) / 4096
        return np.asarray(np.where(self.is_whole, np.round(mean), mean))

    @property
    def is_continuous(self) -> bool:
        """An array of float vectors was meant to be, whatever its values."""
        return self._is_array and self._type.kind == "f" and bool(self.columns[0].shape)

    def space(self, *, acts: bool, is_scalar: bool) -> Space:
        """Of the table's own numbers. With `is_scalar`, one of them is a number and no vector."""
        if self.given is not None:
            return self.given
        row = () if is_scalar and len(self.low) == 1 else self.low.shape
        shape = self.columns[0].shape if self._is_array else row
        low, high, is_whole = self.low.copy(), self.high.copy(), self.is_whole.copy()
        for column, at in places(self.columns):
            if column.kind == "label" and column.is_numeric and column.labels:
                own = np.array(column.labels, float)
                low[at], high[at], is_whole[at] = own.min(), own.max(), (own == own.round()).all()
        is_float = self._type == np.float32 or (self._is_array and self._type.kind == "f")
        start = np.minimum(low, 0)
        sizes = high - start + 1
        few = sizes.max() <= MOST_ACTIONS if acts else math.prod(sizes.tolist()) <= MOST_STATES
        if is_whole.all() and not self.has_blanks.any() and not self.is_continuous:
            single = len(sizes) == 1 and (acts or not shape)
            if single and (few or (sizes[0] <= MOST_STATES and not is_float)):
                return Discrete(int(sizes[0]), start=int(start[0]))
            if few and len(shape) == 1:
                return MultiDiscrete(sizes.astype(np.int64), start=start.astype(np.int64))
        if self._type == np.uint8 and not acts:
            return Box(0, 255, shape, np.uint8)
        kind = np.float32 if self._type == np.float32 else np.float64
        return Box(-np.inf, np.inf, shape or (1,) if acts else shape, kind)


def _rule(role: str, given: Space | None) -> str:
    if role == "actions":
        return "Every step needs one. If nothing was done, give that a number or a label too."
    if given is not None:
        return f"It must lie in {given}. Without observation_space, a table may have blanks."
    return "It must be a finite number, or in Log.from_table a blank."


def _holdable(space: Space) -> Matrix:
    """The least and the greatest of each number, as two rows."""
    if not isinstance(space, Box) or space.dtype == bool:
        return np.array(limits(space), float)
    is_float = np.dtype(space.dtype).kind == "f"
    kind = np.finfo(space.dtype) if is_float else np.iinfo(space.dtype)
    return np.repeat([[float(kind.min)], [float(kind.max)]], n_dimensions(space), axis=1)
