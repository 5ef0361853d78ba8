"""Finding and reseeding all that an env or a policy holds to draw from."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from sketch_pe.core.pickling import PartTest, is_generator, parts_of
from sketch_pe.core.seeds import derive_seed, reseed
from sketch_pe.oracle.checkpoint import is_whole
from sketch_pe.oracle.simulators import StickyEmulator
from sketch_pe.sources.policies.holdings import holds_no_generator, is_data


class RandomSources(NamedTuple):
    """Pickled with an env, it is that of the copy.

    Spaces and emulators are kept in place of their generators, which may be replaced. A JAX key
    cannot be changed, so it is known by what holds it, and by its name or index there.
    """

    generators: list[Any]
    spaces: list[Space[Any]]
    emulators: list[StickyEmulator]
    keys: list[tuple[Any, Any]]

    @classmethod
    def of(cls, thing: object, shared: PartTest) -> "RandomSources":
        """Spaces count even if they are `shared`."""
        found: dict[int, bool] = {}

        def is_leaf(part: object) -> bool:
            if id(part) not in found:
                found[id(part)] = shared(part)
            is_closed = is_whole(part) or isinstance(part, Space) or holds_no_generator(part)
            return found[id(part)] or is_closed

        parts = parts_of(thing, is_leaf)
        spaces = [each for part in parts if isinstance(part, Space) for each in _spaces_in(part)]
        own = [part for part in parts if not found[id(part)]]
        emulators = [part for part in own if type(part) is StickyEmulator]
        keys = _jax_keys(own) if "jax" in sys.modules else []
        return cls(list(filter(is_generator, own)), spaces, emulators, keys)

    def reseed(self, seed: int) -> None:
        held = [space.np_random for space in self.spaces] + [each.rng for each in self.emulators]
        others = []
        for index, source in enumerate(held + self.generators):
            bits = getattr(source, "bit_generator", None)
            if type(bits) is np.random.PCG64:
                _restart(bits, seed, index)
            else:
                others.append(source)
        reseed(others, seed)
        for index, (holder, name) in enumerate(self.keys):
            items = _items(holder)
            items[name] = _new_key(items[name], derive_seed(seed, "key", index) % 2**31)


def outside_generators(thing: object, shared: PartTest) -> list[object]:
    """Those that it does not hold, but that the user's code in it names, in a global or a class."""

    def is_leaf(part: object) -> bool:
        return shared(part) or is_whole(part) or is_data(part)

    held = {id(part): part for part in parts_of(thing, is_leaf)}
    named = parts_of(thing, is_leaf, own_code=True)
    return [part for part in named if is_generator(part) and id(part) not in held]


def _spaces_in(thing: object) -> Iterator[Space[Any]]:
    if isinstance(thing, Space):
        yield thing
        thing = vars(thing)
    parts = thing.values() if isinstance(thing, dict) else thing
    for part in parts if isinstance(thing, dict | tuple | list) else ():  # type: ignore[attr-defined]
        if isinstance(part, Space | dict | tuple | list):
            yield from _spaces_in(part)


def _restart(bits: np.random.PCG64, seed: int, index: int) -> None:
    """Seeding it in NumPy's way would cost a short rollout more than its steps do."""
    number = int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, index), digest_size=32).digest())
    state: Any = {"state": number >> 128, "inc": number % 2**128 | 1}
    bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}


def _items(holder: Any) -> Any:
    return holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", {})


def _jax_keys(parts: list[Any]) -> list[tuple[Any, Any]]:
    jax, found, seen = sys.modules["jax"], [], set()
    for part in parts:
        # An object comes before its own dict, which a pickle does not keep as such.
        if id(items := _items(part)) in seen or not items:
            continue
        seen.add(id(items))
        for name, value in enumerate(items) if isinstance(items, list) else items.items():
            if isinstance(value, jax.Array) and (
                _is_typed(value) or (value.dtype == np.uint32 and value.shape == (2,))
            ):
                found.append((part, name))
    return found


def _is_typed(key: Any) -> bool:
    dtypes = sys.modules["jax"].dtypes
    return bool(dtypes.issubdtype(key.dtype, dtypes.prng_key))


def _new_key(like: Any, seed: int) -> Any:
    random = sys.modules["jax"].random
    if not _is_typed(like):
        return random.PRNGKey(seed)
    key = random.key(seed, impl=random.key_impl(like))
    return random.split(key, like.shape) if like.shape else key
