"""Random (k, d) matrices S with E[SᵀS] = I."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.seeds import generator

SketchMatrix: TypeAlias = "Matrix | sparse.csc_array[np.float64]"


def gaussian(k: int, d: int, seed: int | None = None) -> Matrix:
    """Independent N(0, 1/k) entries."""
    return generator(seed, "sketch").normal(scale=k**-0.5, size=(d, k)).T


def tug_of_war(k: int, d: int, seed: int | None = None) -> Matrix:
    """Independent ±1/√k entries (Alon, Matias and Szegedy, 1996)."""
    return _signs(generator(seed, "sketch"), (d, k), k**-0.5).T


def count(k: int, d: int, seed: int | None = None) -> "sparse.csc_array[np.float64]":
    """One ±1 in each column (Charikar, Chen and Farach-Colton, 2002). Sparse."""
    rng = generator(seed, "sketch", "buckets")
    return sparse.csc_array((_signs(rng, (d,)), rng.integers(k, size=d), np.arange(d + 1)), (k, d))


def combined(k: int, d: int, seed: int | None = None) -> Matrix:
    """A count sketch into 8k buckets, followed by a Gaussian sketch."""
    return np.asarray(count(8 * k, d, seed).T @ gaussian(k, 8 * k, seed).T).T


def hadamard(k: int, d: int, seed: int | None = None) -> Matrix:
    """k rows of HD/√k: H is Hadamard's matrix of the next power of two, D has random signs."""
    rng = generator(seed, "sketch")
    rows = _distinct(rng, k, 1 << (d - 1).bit_length(), "hadamard").astype(np.uint32)
    # H[i, j] is −1 to the number of bits that i and j share, so all of H is never needed.
    odd = np.bitwise_count(np.arange(d, dtype=np.uint32)[:, None] & rows) & 1
    signs = _signs(rng, (d, 1), k**-0.5)
    return np.where(odd, -signs, signs).T


def selection(k: int, d: int, seed: int | None = None) -> "sparse.csc_array[np.float64]":
    """k coordinates times √(d/k): rows of A on its left, columns on its right. Sparse."""
    chosen = _distinct(generator(seed, "sketch"), k, d, "selection")
    return sparse.csr_array((np.full(k, (d / k) ** 0.5), chosen, np.arange(k + 1)), (k, d)).tocsc()


def _signs(rng: np.random.Generator, shape: tuple[int, ...], size: float = 1.0) -> Vector:
    return np.where(rng.integers(2, size=shape, dtype=bool), size, -size)


def _distinct(rng: np.random.Generator, k: int, limit: int, name: str) -> Indices:
    if k > limit:
        raise ValueError(f"A {name} sketch of these features needs k ≤ {limit}, but k is {k}.")
    return np.asarray(rng.choice(limit, size=k, replace=False))


SKETCHES: dict[str, Callable[[int, int, int | None], SketchMatrix]] = {
    "gaussian": gaussian,
    "count": count,
    "tug-of-war": tug_of_war,
    "combined": combined,
    "hadamard": hadamard,
    "selection": selection,
}
SPARSE_SKETCHES = ("count", "selection")
