"""Sb = Σ z rᵀ for many signals on sparse rows, at less than O(k) a signal and step.

With z_t = a_t·z_(t−1) + ρ_t·Sx_t and the returns g_t = r_t + a_(t+1)·g_(t+1), the sum is
S·Σ ρx gᵀ + z_(−1)·a_0·g_0ᵀ, so the sketch meets each feature of a block only once. Summed by parts,
a run of steps gives Σ (x_t − x_(t−1))·(Σ ρg from t on)ᵀ, so a tile costs nothing while it stays on.
"""

import numpy as np

from sketch_pe.agents.engine.lazy import staggered
from sketch_pe.agents.engine.stream import ENTERING, RHO, Block, scratch_zeros, sparse_differences
from sketch_pe.agents.engine.system import System
from sketch_pe.core.arrays import Columns, Matrix, Vector
from sketch_pe.core.numerics.jit import Constant, in_place, kernel
from sketch_pe.core.numerics.simd import LANES, aligned_zeros, fma, load, prefetch, store, zeros
from sketch_pe.core.rows import SparseParts, SparseRows

# A block is long, so that features recur. A run is short, so that little cancels. Few steps go at
# once, so that the rewards are read almost in order.
LONG_BLOCK, RUN, STEPS_AT_ONCE = 2**14, 64, 8
# Vectors of signals whose returns stay in registers. With fewer signals there is little to save.
TILE = 8 if LANES == 8 else 4


def summed_by_feature(system: System, block: Block, lambda_: float) -> Matrix | None:
    """The block's Sb, before its traces are made. None where the plain product is cheaper."""
    x, (steps, n_signals) = block.x, block.rewards.shape
    if not isinstance(x, SparseRows) or n_signals < TILE * LANES or steps < RUN:
        return None
    if block.turns:
        return None
    (data, indices, start, stop), scratch = x.parts, scratch_zeros(x.shape[1])
    before = data, indices, np.roll(start, 1), np.roll(stop, 1)
    changes, _ = sparse_differences(x.parts, np.sign(np.arange(steps) % RUN) * 1.0, before, scratch)
    features = _renumber(changes[1], scratch)
    # Adding a row in memory costs about three times as much as it does within a product.
    if system.k * len(features) + 3 * len(changes[0]) > system.k * steps:
        return None
    counts = system.forgetting.weights(steps) if system.forgetting else np.ones(steps)
    overlap = -n_signals % (TILE * LANES)
    sums = aligned_zeros(len(features) + 2, staggered(n_signals + overlap))
    _spread_returns(changes, block.rewards, counts, block.scalars, lambda_, sums)
    bounds = np.arange(len(features) + 1)
    units = SparseRows(np.ones(len(features)), features, bounds[:-1], bounds[1:], x.shape[1])
    sketched = np.vstack([system.left.apply(units), system.trace])
    last_tile = n_signals + overlap - TILE * LANES
    result = sketched[:, : system.k].T @ sums[:-1, : n_signals + overlap]
    return np.delete(result, slice(last_tile, last_tile + overlap), axis=1)


@kernel
def _renumber(indices: Columns, scratch: Vector) -> Columns:
    """Number the features as they appear, in place, and return them in that order."""
    features, seen = np.empty_like(indices), 0
    for entry, j in enumerate(indices):
        if scratch[j] == 0:
            features[seen] = j
            scratch[j] = seen = seen + 1
        indices[entry] = scratch[j] - 1
    for j in features[:seen]:
        scratch[j] = 0.0
    return features[:seen]


@in_place
def _spread_tile(
    changes: SparseParts, rewards: Matrix, counts: Vector, scalars: Matrix, lambda_: float,
    sums: Matrix, first: int, at: int, n: Constant,
) -> None:  # fmt: skip
    # The rewards are not padded, so the last tile reaches back over the one before.
    (data, indices, start, stop), source = changes, min(at, rewards.shape[1] - n * LANES)
    later, total = load(sums, len(sums) - 2, at, n), load(sums, len(sums) - 1, at, n)
    for t in range(min(first + STEPS_AT_ONCE, len(counts)) - 1, first - 1, -1):
        # The steps that come next, which lie too far back for the processor to foresee.
        for column in range(0, n * LANES, 8):
            prefetch(rewards, t - STEPS_AT_ONCE, source + column)
        returns, rho = fma(counts[t], load(rewards, t, source, n), later), scalars[t, RHO]
        total = fma(rho, returns, total)
        later = fma(lambda_ * scalars[t, ENTERING] * rho, returns, zeros(n))
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            j = indices[entry]
            store(sums, j, at, fma(data[entry], total, load(sums, j, at, n)))
    store(sums, len(sums) - 2, at, later)
    store(sums, len(sums) - 1, at, total if first % RUN else zeros(n))


@kernel
def _spread_returns(
    changes: SparseParts, rewards: Matrix, counts: Vector, scalars: Matrix, lambda_: float,
    sums: Matrix,
) -> None:  # fmt: skip
    """Fill `sums` with Σ ρx gᵀ, a row of a_0·g_0, and a spare row for a run's Σ ρg."""
    for first in range((len(counts) - 1) // STEPS_AT_ONCE * STEPS_AT_ONCE, -1, -STEPS_AT_ONCE):
        for at in range(0, rewards.shape[1], TILE * LANES):
            _spread_tile(changes, rewards, counts, scalars, lambda_, sums, first, at, TILE)
