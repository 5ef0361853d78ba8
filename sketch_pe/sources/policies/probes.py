"""Made-up observations to try a policy on."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from sketch_pe.core.spaces import NO_BOUND, Space

# There are fewer where observations are large, so that all together have about this many numbers.
ENTRIES, FEWEST = 2**16, 4


def probes(space: Space, most: int) -> list[Any]:
    """Across the bounds, or at several scales if there are none. Some have round values."""
    return _probes(space, min(max(ENTRIES // max(_size(space), 1), FEWEST), most))


def _size(space: Space) -> int:
    if isinstance(space, Dict | Tuple):
        return sum(map(_size, space.values() if isinstance(space, Dict) else space))
    return int(np.prod(space.shape or 1))


def _probes(space: Space, n: int) -> list[Any]:
    if isinstance(space, Dict):
        rows = _probes(Tuple(space.values()), n)
        return [dict(zip(space, row, strict=True)) for row in rows]
    if isinstance(space, Tuple):
        # Parts with the same space must not move together.
        shuffle = np.random.default_rng(0).permutation
        columns = [(_probes(part, n), shuffle(n)) for part in space]
        return [tuple(column[order[row]] for column, order in columns) for row in range(n)]
    if isinstance(space, Box):
        return list(map(np.asarray, _in_box(space, n).astype(space.dtype)))
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(n)]


def _in_box(space: Box, n: int) -> Any:
    rng, shape = np.random.default_rng(0), (n, *space.shape)
    free = (rng.normal(size=shape).T * np.geomspace(0.1, 10, n)).T
    low, high = (side.astype(float).clip(-NO_BOUND, NO_BOUND) for side in (space.low, space.high))
    bounded = (low > -NO_BOUND) & (high < NO_BOUND)
    rows = np.where(bounded, rng.uniform(low, high, shape), free)
    # Flags and blanks are exact values, which no draw would hit.
    rows[::3] = rng.integers(-1, 2, rows[::3].shape)
    rows[1::6] = np.where(bounded, np.where(rng.random(shape) < 0.5, low, high), free.round())[1::6]
    rows[0] = 0
    return rows.clip(low, high)
