"""Following a policy in any kind of env: single, vector or SB3 VecEnv."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sketch_pe.core.experience import Experience
from sketch_pe.sources.collect import collect, require_raw_observations
from sketch_pe.sources.signals import Signals

__all__ = ["follow", "require_raw_observations"]

# Observations of at most this many numbers in all are held at a time.
CHUNK_ENTRIES = 2**22


def follow(
    env: Any, policy: Any, *, steps: int, seed: int | None, signals: Signals | None = None
) -> Iterator[Experience]:
    """Reset `env`, and yield exactly `steps` steps of `policy`, in bounded pieces."""
    size = CHUNK_ENTRIES // max(1, int(np.prod(env.observation_space.shape or 1)))
    size = min(max(size, 16), 1024)
    return collect(env, policy, steps=steps, seed=seed, chunk_steps=size, signals=signals)
