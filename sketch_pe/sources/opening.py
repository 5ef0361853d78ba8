"""Which kind of source a user's first argument is, and their policy as an actor for it."""

from sketch_pe.sources.env_kinds import single_space
from sketch_pe.sources.logs.actors import actor_on
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.logs.minari_reading import MinariEpisodes, is_dataset
from sketch_pe.sources.logs.reader import LogReader
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.vec_normalize import below_normaliser

DEFAULT_STEPS = 10_000


def is_log(source: object) -> bool:
    return isinstance(source, Log) or is_dataset(source)


def reader_of(source: object) -> LogReader | None:
    """None for what is not a log."""
    if isinstance(source, Log):
        return source.reader
    return MinariEpisodes(source) if is_dataset(source) else None


def actor_for(policy: object, given: object) -> Actor:
    """A user's policy, on the observations that a `Source` takes from their env or log."""
    if isinstance(given, Log):
        return actor_on(policy, given.reader)
    if log := reader_of(given):
        return as_actor(policy, log.env, None, check=not log.inferred)
    single_space(given)
    env, policy = below_normaliser(given, policy)
    return as_actor(policy, env, None)
