"""Sb = Σ z rᵀ for many signals on sparse rows, at O(active features) a signal in place of O(k).

With z_t = a_t·z_(t−1) + ρ_t·Sx_t and the returns g_t = r_t + a_(t+1)·g_(t+1), the sum is
S·Σ ρx gᵀ + z_(−1)·a_0·g_0ᵀ. So the sketch meets each feature of a block only once.
"""

import numpy as np

from sketch_pe.agents.engine.stream import ENTERING, RHO, Block, scratch_zeros
from sketch_pe.agents.engine.system import System
from sketch_pe.core.arrays import Columns, Matrix, Vector
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.core.numerics.products import LINE
from sketch_pe.core.numerics.simd import LANES, aligned_zeros, fma, load, prefetch, store, zeros
from sketch_pe.core.rows import SparseParts, SparseRows

# Steps in a block, which is long so that features do recur.
LONG_BLOCK = 8192
# Vectors of returns that stay in registers, and steps between fetching rewards and using them.
TILE, AHEAD = 8, 8


def summed_by_feature(system: System, block: Block, lambda_: float) -> Matrix | None:
    """The block's Sb, before its traces are made. None where the plain product is cheaper."""
    x, steps = block.x, len(block.scalars)
    if not isinstance(x, SparseRows) or block.rewards[0].size < TILE * LANES or steps == 1:
        return None
    rows, features = _renumbered(x.parts, scratch_zeros(x.shape[1]))
    # Adding a row in memory costs about three times as much as it does within a product.
    if system.k * len(features) + 3 * len(rows[0]) > system.k * steps:
        return None
    counts = system.forgetting.weights(steps) if system.forgetting else np.ones(steps)
    sums = aligned_zeros(len(features) + 1, block.rewards.shape[1])
    _spread_returns(rows, block.rewards, counts, block.scalars, lambda_, sums)
    bounds = np.arange(len(features) + 1)
    units = SparseRows(np.ones(len(features)), features, bounds[:-1], bounds[1:], x.shape[1])
    sketched = np.vstack([system.left.apply(units), system.trace])
    return sketched[:, : system.k].T @ sums[:, : block.rewards.shape[1]]


@kernel
def _renumbered(x: SparseParts, scratch: Vector) -> tuple[SparseParts, Columns]:
    """The rows with their features numbered as they appear, and the features in that order."""
    data, indices, start, stop = x
    bounds = np.zeros(len(start) + 1, np.int64)
    for t in range(len(start)):
        bounds[t + 1] = bounds[t] + stop[t] - start[t]
    values, seen = np.empty(bounds[-1]), 0
    numbers, features = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.uint32)
    for t in range(len(start)):
        for entry in range(start[t], stop[t]):
            j, at = indices[entry], bounds[t] + entry - start[t]
            if scratch[j] == 0:
                features[seen] = j
                scratch[j] = seen = seen + 1
            values[at], numbers[at] = data[entry], scratch[j] - 1
    for j in features[:seen]:
        scratch[j] = 0.0
    return (values, numbers, bounds[:-1], bounds[1:]), features[:seen]


@inline
def _spread_tile(
    x: SparseParts, rewards: Matrix, counts: Vector, scalars: Matrix, lambda_: float, sums: Matrix,
    at: int, n: int,
) -> None:  # fmt: skip
    (data, indices, start, stop), later = x, zeros(n)
    for t in range(len(counts) - 1, -1, -1):
        for column in range(0, n * LANES + 1, LINE):
            prefetch(rewards, t - AHEAD, at + column)
        returns, rho = fma(counts[t], load(rewards, t, at, n), later), scalars[t, RHO]
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            j = indices[entry]
            store(sums, j, at, fma(rho * data[entry], returns, load(sums, j, at, n)))
        later = fma(lambda_ * scalars[t, ENTERING] * rho, returns, zeros(n))
    store(sums, len(sums) - 1, at, later)


@kernel
def _spread_returns(
    x: SparseParts, rewards: Matrix, counts: Vector, scalars: Matrix, lambda_: float, sums: Matrix
) -> None:
    """Fill `sums` with Σ ρx gᵀ, and its last row with a_0·g_0."""
    width, tile = rewards.shape[1], TILE * LANES
    # The rewards are not padded. So a short tile is a whole one that the one before overwrites.
    if width % tile:
        _spread_tile(x, rewards, counts, scalars, lambda_, sums, width - tile, TILE)
        sums[:, : width - width % tile] = 0.0
    for at in range(0, width - width % tile, tile):
        _spread_tile(x, rewards, counts, scalars, lambda_, sums, at, TILE)
