"""Tile coding (Sutton & Barto, 2018, section 9.5.4)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import MAX_FEATURES, Rows, indicator_rows
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation
from sketch_pe.features.base import Encoding, Features
from sketch_pe.features.scaling import grid_bounds, one_or_each, saved_bounds

DEFAULT_MAX_SIZE = 2**18
MAX_TILES = 2**30
# Up to this many tiles a feature, a shuffled table shares them out evenly. A hash would leave
# some features unused and crowd others, which matters most when the tiles nearly fit.
MAX_TABLE_LOAD = 8
MAX_TABLE = 2**24


class TileCoder(Features):
    """One active tile in each of several offset grids, as sparse rows.

    Tiles have distinct indices if they fit in `size`; otherwise some share one, and add.
    A point past a bound is in the same tiles as one on it. O(tilings × dimensions) a row.

    Args:
        space: The observation space.
        tilings: The number of grids: one value, or one for each group.
        tiles: Intervals along a dimension: one value, or one for each group. The offset adds one
            more tile, unless the dimension wraps. By default 10, and fewer past two dimensions.
        size: The number of features. By default the number of tiles, up to 2¹⁸.
        groups: Tuples of dimensions that are tiled together. By default one of them all.
        wrap: Dimensions whose two bounds are the same point, such as angles.
        bounds: (low, high), in place of the space's.
        seed: Draws the offsets and the hash.

    Example:
        >>> spe.TileCoder(gym.spaces.Box(0, 1, (2,)), tilings=4)([[0.2, 0.7]]).nnz
        4
    """

    kind = "tiles"

    def __init__(
        self,
        space: Space,
        *,
        tilings: int | Sequence[int] = 10,
        tiles: int | Sequence[int] | None = None,
        size: int | None = None,
        groups: Sequence[Sequence[int]] | None = None,
        wrap: Sequence[int] = (),
        bounds: ArrayLike | None = None,
        seed: int | None = 0,
    ) -> None:
        self.space, n, rng = space, n_dimensions(space), generator(seed, "tiles")
        self._bounds, self._wrap = grid_bounds(space, bounds), _members("wrap", wrap, n)
        self._tiles, self._offsets = _tilings(n, groups, tilings, tiles, rng)
        total = sum(self._tiling_sizes())
        size = min(total, DEFAULT_MAX_SIZE) if size is None else count("size", size)
        self._table, self._keys = np.empty(0, np.uint32), np.empty((n + 1, 0), np.uint64)
        if size < total <= min(MAX_TABLE_LOAD * size, MAX_TABLE):
            self._table = (rng.permutation(total) % size).astype(np.uint32)
        elif size < total:
            self._keys = rng.integers(2**64, size=(n + 1, self._tiles.shape[1]), dtype=np.uint64)
        self._prepare(size)

    def encode(self, observations: Batch) -> Rows:
        rows, arguments = self._unfilled(points(self.space, observations))
        _find_tiles(*arguments)
        return rows

    def encoding(self, at: Matrix) -> Encoding:
        rows, arguments = self._unfilled(at)
        return rows, bind(_find_bound_tiles, arguments)

    def _unfilled(self, at: Matrix) -> tuple[Rows, tuple[Any, ...]]:
        """Rows for these points, and the arguments with which `_find_tiles` fills them."""
        columns = np.empty(len(at) * self.tilings, np.uint32)
        rows = indicator_rows(columns, len(at), self.tilings, self.n_features)
        return rows, (at, self._geometry, self._strides, self._table, self._hash_size, columns)

    def active_indices(self, observation: Observation) -> Indices:
        # Going by way of a batch would cost several times what the tiles do.
        if (
            type(observation) is np.ndarray
            and observation.shape == self._point_shape
            and observation.dtype.kind == "f"
        ):
            at = np.ascontiguousarray(observation, np.float64)
            found = np.empty(self.tilings, np.int64)
            if _find_one(at, self._geometry, self._strides, self._table, self._hash_size, found):
                return found
        return super().active_indices(observation)

    def _cells(self) -> Indices:
        return np.where(self._wrap[:, None], np.maximum(self._tiles, 1), self._tiles + 1)

    def _tiling_sizes(self) -> list[int]:
        return [math.prod(cells) for cells in self._cells().T.tolist()]

    def _prepare(self, size: int) -> None:
        """Pack what the kernel needs into few arrays, as each argument costs time on every call."""
        if size > MAX_FEATURES:
            raise ValueError(f"size is {size:,}, but can be at most {MAX_FEATURES:,}.")
        self.n_features, self.tilings = size, int(self._tiles.shape[1])
        self.n_active, self.value_range = self.tilings, (0, self.tilings)
        is_flat_box = isinstance(self.space, Box) and len(self.space.shape) == 1
        self._point_shape = self.space.shape if is_flat_box else None
        cells = self._cells()
        by_dimension = [each[:, None] for each in (*self._bounds, self._wrap)]
        layers = np.broadcast_arrays(*by_dimension, self._tiles, self._offsets, cells)
        self._geometry = np.ascontiguousarray(np.stack(layers, axis=1), dtype=np.float64)
        self._hash_size, self._strides = size, self._keys
        if not self._keys.size:
            starts = np.cumsum([0, *self._tiling_sizes()[:-1]])
            strides = np.cumprod(cells, axis=0) // cells
            self._hash_size, self._strides = 0, np.vstack([strides, starts]).astype(np.uint64)

    def _state(self) -> State:
        return {
            "size": self.n_features,
            "bounds": self._bounds,
            "wrap": self._wrap,
            "tiles": self._tiles,
            "offsets": self._offsets,
            "table": self._table,
            "keys": self._keys,
        }

    def _restore(self, saved: Saved) -> None:
        n, size = n_dimensions(self.space), count("size", saved.value("size"))
        self._bounds, self._wrap = saved_bounds(saved, self.space), saved.array("wrap", (n,), bool)
        self._tiles = tiles = saved.array("tiles", (n, None), np.int64)
        self._offsets = saved.array("offsets", tiles.shape)
        self._table = table = saved.array("table", (None,), np.uint32)
        self._keys = saved.array("keys", (n + 1, None), np.uint64)
        if not (tiles.size and tiles.min() >= 0 and tiles.max() <= MAX_TILES):
            raise saved.error("tiles", "is out of range")
        if self._offsets.min() < 0 or self._offsets.max() > 1:
            raise saved.error("offsets", "is out of range")
        total, n_keys = sum(self._tiling_sizes()), self._keys.shape[1]
        if len(table):
            sound = len(table) == total and int(table.max()) < size and not n_keys
        else:
            sound = n_keys == tiles.shape[1] if n_keys else total <= size
        if not sound:
            raise saved.error("size", f"is {size}, which does not match the tiles' indices")
        self._prepare(size)


def spread_offsets(rng: np.random.Generator, n: int, tilings: int) -> Matrix:
    """(n, tilings) offsets in [0, 1): evenly spaced, but shifted and shuffled by dimension."""
    order = rng.permuted(np.tile(np.arange(tilings), (n, 1)), axis=1)
    return np.asarray((order + rng.random((n, 1))) / tilings)


def _tilings(
    n: int,
    groups: Sequence[Sequence[int]] | None,
    tilings: int | Sequence[int],
    tiles: int | Sequence[int] | None,
    rng: np.random.Generator,
) -> tuple[Indices, Matrix]:
    """The intervals (0 if unused) and the offset of each dimension in each tiling."""
    groups = [range(n)] if groups is None else groups
    if not (hasattr(groups, "__len__") and len(groups)):
        raise ValueError(f"groups must be a list of tuples such as [(0, 1)], but is {groups!r}.")
    members = [_members("Each group", group, n) for group in groups]
    if tiles is None:
        tiles = [10 if used.sum() <= 2 else 6 if used.sum() <= 4 else 3 for used in members]
    repeats = one_or_each("tilings", tilings, len(members), count, "groups")
    sides = one_or_each("tiles", tiles, len(members), count, "groups")
    if max(sides) > MAX_TILES:
        raise ValueError(f"tiles is {max(sides):,}, but can be at most {MAX_TILES:,}.")
    require_memory(200 * n * sum(repeats), f"{sum(repeats):,} tilings", "Use fewer.")
    intervals = np.repeat(np.array(members, np.int64).T * np.array(sides), repeats, axis=1)
    return intervals, np.hstack([spread_offsets(rng, n, each) for each in repeats])


def _members(name: str, dimensions: Sequence[int], n: int) -> Mask:
    if not (np.iterable(dimensions) and all(each in range(n) for each in dimensions)):
        raise ValueError(
            f"{name} must list dimensions from 0 to {n - 1}, as the space has {n}, "
            f"but is {dimensions!r}."
        )
    return np.isin(np.arange(n), list(dimensions))


@kernel
def _find_tiles(
    at: Matrix,
    geometry: Matrix,
    strides: NDArray[np.uint64],
    table: Columns,
    hash_size: int,
    columns: Columns,
) -> bool:
    """Number each tile as start + Σ stride·cell, then hash it or look it up if it must share.

    Returns whether the points were all finite.
    """
    n, _, tilings = geometry.shape
    tile, are_finite = np.empty(tilings, np.uint64), True
    for t in range(len(at)):
        for i in range(tilings):
            tile[i] = strides[n, i]
        for j in range(n):
            low, high, wraps = geometry[j, 0, 0], geometry[j, 1, 0], geometry[j, 2, 0]
            are_finite &= math.isfinite(at[t, j])
            scaled = (at[t, j] - low) / (high - low)
            if wraps:
                scaled -= np.floor(scaled)
            scaled = min(scaled, 1.0) if scaled > 0 else 0.0
            for i in range(tilings):
                position = scaled * geometry[j, 3, i] + geometry[j, 4, i]
                cell = np.int32(position if position < geometry[j, 5, i] else 0.0)
                tile[i] += strides[j, i] * np.uint32(cell)
        for i in range(tilings):
            index = tile[i]
            if hash_size:
                # One round of SplitMix64, whose top 32 bits are then scaled to the size.
                index = (index ^ (index >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                index = ((index >> np.uint64(32)) * np.uint64(hash_size)) >> np.uint64(32)
            elif len(table):
                index = np.uint64(table[index])
            columns[np.uint64(t * tilings + i)] = index
    return are_finite


@kernel
def _find_one(
    at: Vector,
    geometry: Matrix,
    strides: NDArray[np.uint64],
    table: Columns,
    hash_size: int,
    found: Indices,
) -> bool:
    """`_find_tiles` for one point. Reshaping and casting in Python would cost more than it does."""
    columns = np.empty(len(found), np.uint32)
    is_finite = _find_tiles(at.reshape(1, len(at)), geometry, strides, table, hash_size, columns)
    for i in range(len(found)):
        found[i] = columns[i]
    return is_finite


@bindable
def _find_bound_tiles(bound: Bound) -> None:
    _find_tiles(*unbound(bound))
