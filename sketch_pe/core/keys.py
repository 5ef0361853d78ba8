"""Hashes of rows of numbers. Saved results hold them, so they must never change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Vector

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def keys_of(rows: NDArray[Any]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row. Rows of equal numbers, or of blanks, have equal ones."""
    values = rows.reshape(len(rows), -1).astype(float) + 0.0
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64) + np.arange(values.shape[1], dtype=np.uint64) * GOLDEN
    # The finaliser of SplitMix64.
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((bits ^ (bits >> np.uint64(31))).sum(axis=1, dtype=np.uint64))


def fingerprints(rows: NDArray[Any]) -> Vector:
    """48 bits of each row's hash. They tell rows apart, and are too few to give one back."""
    return (keys_of(rows) >> np.uint64(16)).astype(float) if len(rows) else np.zeros(0)
