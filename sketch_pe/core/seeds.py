"""Independent random streams from one seed, named so that no order of use can change them."""

import zlib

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
    """An integer seed for whatever takes one, such as `env.reset`."""
    return int(seed_sequence(seed, *path).generate_state(1, np.uint64)[0] >> np.uint64(1))
