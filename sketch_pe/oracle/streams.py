"""Control of every random generator that an env may draw from."""

import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.private_names import SPACE_GENERATOR
from sketch_pe.oracle.objects import Kind, Place, kind_of, reach


def is_generator(thing: Any) -> bool:
    kind = kind_of(thing)
    if kind is Kind.JAX_ARRAY:
        return _is_typed_key(thing) or (thing.dtype == np.uint32 and thing.shape == (2,))
    return kind is Kind.GENERATOR


def generators(places: Iterable[Place]) -> list[Place]:
    """Those among `places`, and the place of each space's, though it may have none yet."""
    found = []
    for place in places:
        if isinstance(space := place.value, gym.Space):
            path, own = f"{place.path}.{SPACE_GENERATOR}", vars(space)
            found.append(Place(path, own.get(SPACE_GENERATOR), own, SPACE_GENERATOR))
        elif is_generator(place.value):
            found.append(place)
    return found


def _global_generators() -> list[Place]:
    found = [Place("numpy", np.random), Place("python", random)]
    # An env that has not imported torch cannot be drawing from it.
    if torch := sys.modules.get("torch"):
        cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        found += [
            Place(f"torch{i}", each) for i, each in enumerate([torch.default_generator, *cuda])
        ]
    return found


def reseed(places: Iterable[Place], seed: int) -> None:
    """Restart the global generators and those at `places`, each by its path.

    Call it only inside `streams_put_back`.
    """
    done = set()
    for place in (*_global_generators(), *places):
        source, key = place.get(), zlib.crc32(place.path.encode())
        if source is None and place.key == SPACE_GENERATOR:
            # Left to itself, it would take a seed from the clock.
            place.put(source := np.random.default_rng(0))
        narrow = (seed + key) % 2**32
        if id(source) in done or not (place.holder is None or is_generator(source)):
            continue
        if kind_of(source) is Kind.JAX_ARRAY:
            place.put(_jax_key(source, narrow))
            continue
        done.add(id(source))
        if isinstance(source, np.random.Generator | np.random.BitGenerator):
            bits: Any = getattr(source, "bit_generator", source)
            bits.state = type(bits)([seed, key]).state
        else:
            (getattr(source, "manual_seed", None) or source.seed)(narrow)


def _is_typed_key(array: Any) -> bool:
    jax = sys.modules["jax"]
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _jax_key(like: Any, seed: int) -> Any:
    """A JAX key cannot be changed, so a new one takes its place."""
    jax = sys.modules["jax"]
    if not _is_typed_key(like):
        return jax.random.PRNGKey(seed // 2)
    key = jax.random.key(seed // 2, impl=jax.random.key_impl(like))
    return jax.random.split(key, like.shape) if like.shape else key


@contextmanager
def streams_put_back(places: Iterable[Place], space: gym.Space[Any]) -> Iterator[None]:
    """Afterwards the generators at `places`, those of `space` and the global ones are as before."""
    with ExitStack() as stack:
        for place in (*_global_generators(), *places, *generators(reach([Place("", space)]))):
            source = place.get()
            if place.key == SPACE_GENERATOR:
                stack.callback(place.put, source)  # Seeding a space gives it a new generator.
            source = source.bit_generator if isinstance(source, np.random.Generator) else source
            if isinstance(source, np.random.BitGenerator):
                stack.callback(setattr, source, "state", source.state)
            elif hasattr(source, "getstate"):
                stack.callback(source.setstate, source.getstate())
            elif hasattr(source, "get_state"):
                stack.callback(source.set_state, source.get_state())
        yield


def seed_shared_streams(space: gym.Space[Any], seed: int) -> None:
    """Seed what a user's policy is likely to draw from."""
    reseed([], seed)
    space.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)
