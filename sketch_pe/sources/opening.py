"""Which kind of source a user's first argument is."""

from typing import Any

from sketch_pe.sources.base import Source
from sketch_pe.sources.live import LiveSource
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.logs.logged import LoggedSource
from sketch_pe.sources.logs.minari_reading import MinariEpisodes, is_dataset
from sketch_pe.sources.logs.reader import LogReader
from sketch_pe.sources.signals import Signals

DEFAULT_STEPS = 10_000


def is_log(source: object) -> bool:
    return isinstance(source, Log) or is_dataset(source)


def reader_of(source: Any) -> LogReader | None:
    """None for what is not a log."""
    if isinstance(source, Log):
        return source._reader
    return MinariEpisodes(source) if is_dataset(source) else None


def open_source(
    env: Any,
    policy: Any,
    behaviour: Any,
    steps: int | None,
    seed: int | None,
    signals: Signals | None = None,
) -> Source:
    if log := reader_of(env):
        return LoggedSource(log, policy, behaviour, steps, seed, signals)
    steps = DEFAULT_STEPS if steps is None else steps
    return LiveSource(env, policy, behaviour, steps, seed, signals)
