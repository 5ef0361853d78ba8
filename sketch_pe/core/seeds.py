"""Independent random streams from one seed, named so that no order of use can change them."""

import zlib
from typing import Any, Self

import numpy as np

from sketch_pe.core.checks import count


def seed_sequence(seed: int | None, *path: str | int) -> np.random.SeedSequence:
    """The stream called `path` under `seed`. No seed means fresh entropy."""
    entropy = None if seed is None else count("seed", seed, least=0)
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return np.random.SeedSequence(entropy, spawn_key=key)


def generator(seed: int | None, *path: str | int) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(seed, *path))


def derive_seed(seed: int | None, *path: str | int) -> int:
    """An integer seed for whatever takes one of 63 bits."""
    return int(seed_sequence(seed, *path).generate_state(1, np.uint64)[0] >> np.uint64(1))


class EnvSeed(int):
    """A seed small enough for any env. Built-in envs use the `wide` one that it was cut from."""

    wide: int

    def __new__(cls, wide: int) -> Self:
        # A vector env adds each sub-environment's index, and the sum must still fit in 32 bits.
        seed = super().__new__(cls, wide % 2**31)
        seed.wide = wide
        return seed


def seed_space(space: Any, seed: int | None) -> None:
    """Gymnasium's own spaces take a seed of any size. One of an env's making may not."""
    is_gymnasiums = type(space).__module__.startswith("gymnasium.")
    space.seed(seed if is_gymnasiums or seed is None else seed % 2**32)


def env_seed(seed: int | None, *path: str | int) -> EnvSeed:
    """A seed for `env.reset`."""
    return EnvSeed(derive_seed(seed, *path))
