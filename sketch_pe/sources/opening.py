"""Which kind of source a user's first argument is."""

from typing import Any

from sketch_pe.sources.base import Source
from sketch_pe.sources.live import LiveSource
from sketch_pe.sources.logs.logged import LoggedSource
from sketch_pe.sources.logs.minari_reading import MinariEpisodes, is_dataset

DEFAULT_STEPS = 10_000


def open_source(
    env: Any, policy: Any, behaviour: Any, steps: int | None, seed: int | None
) -> Source:
    if is_dataset(env):
        return LoggedSource(MinariEpisodes(env), policy, behaviour, steps, seed)
    return LiveSource(env, policy, behaviour, DEFAULT_STEPS if steps is None else steps, seed)
