"""Independent random streams from one seed, named so that no order of use can change them."""

import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space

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


def seed_space(space: Space[Any], seed: int | None) -> None:
    """Gymnasium's own spaces take a seed of any size. One of an env's making may not."""
    is_gymnasiums = type(space).__module__.startswith("gymnasium.")
    space.seed(seed if is_gymnasiums or seed is None else seed % 2**32)


def env_seed(seed: int | None, *path: str | int) -> EnvSeed:
    """A seed for `env.reset`."""
    return EnvSeed(derive_seed(seed, *path))


class seeded:
    """A context in which NumPy's, Python's and torch's global generators follow `seed`.

    So do an action `space`, and any further `generators` of those libraries. On the way out, the
    caller's streams are put back. Entered again, it goes on where it stopped. With no seed it does
    nothing.
    """

    def __init__(
        self, seed: int | None, space: Space[Any] | None = None, generators: Iterable[object] = ()
    ) -> None:
        self._seed, self._space, self._generators = seed, space, list(generators)
        self._depth = 0
        self._own: dict[str | int, object] = {}
        self._callers: list[tuple[_Stream, object]] = []

    def __enter__(self) -> Self:
        if self._depth == 0 and self._seed is not None:
            self._callers = [(stream, stream.get()) for stream in self._streams()]
            try:
                for stream, _ in self._callers:
                    self._take_up(stream, self._seed)
            except BaseException:
                self._put_back()
                raise
        self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._own |= {stream.name: stream.get() for stream, _ in self._callers}
            self._put_back()

    def reseed(self, seed: int) -> None:
        """Inside the context, restart every stream. This costs far less than entering anew."""
        for stream, _ in self._callers:
            stream.seed(seed)

    def _streams(self) -> Iterator["_Stream"]:
        yield _Stream("numpy", np.random.get_state, np.random.set_state, _seed_numpy)
        yield _Stream("python", random.getstate, random.setstate, random.seed)
        # Code that has not imported torch cannot be drawing from it.
        if torch := sys.modules.get("torch"):
            for each in torch.default_generator, *torch.cuda.default_generators:
                yield _Stream(str(each.device), each.get_state, each.set_state, each.manual_seed)
        if (space := self._space) is not None:
            yield _Stream(_SPACE, partial(_attributes, space), _restore, partial(seed_space, space))
        yield from map(_stream_of, self._generators, range(len(self._generators)))

    def _take_up(self, stream: "_Stream", seed: int) -> None:
        if stream.name in self._own:
            stream.put(self._own[stream.name])
        elif isinstance(stream.name, int):
            stream.seed(seed)
        else:
            wide = derive_seed(seed, stream.name)
            stream.seed(wide if stream.name == _SPACE else wide % 2**32)

    def _put_back(self) -> None:
        while self._callers:
            stream, state = self._callers.pop()
            stream.put(state)


def reseed(generators: Iterable[object], seed: int) -> None:
    """Restart some generators of NumPy, Python or torch in place, each on a stream of its own."""
    for index, each in enumerate(generators):
        _stream_of(each, index).seed(seed)


_SPACE = "action space"


class _Stream(NamedTuple):
    """How to read, set and seed one generator that is not ours."""

    name: str | int
    get: Callable[[], object]
    put: Callable[[Any], object]
    seed: Callable[[int], object]


def _stream_of(source: Any, index: int) -> _Stream:
    source = source.bit_generator if isinstance(source, np.random.Generator) else source

    def restart(seed: int) -> None:
        own = derive_seed(seed, "generator", index)
        if isinstance(source, np.random.BitGenerator):
            source.state = type(source)(own).state
        elif isinstance(source, np.random.RandomState | random.Random):
            source.seed(own % 2**32)
        else:
            source.manual_seed(own)

    if isinstance(source, np.random.BitGenerator):
        return _Stream(index, lambda: source.state, partial(setattr, source, "state"), restart)
    if isinstance(source, random.Random):
        return _Stream(index, source.getstate, source.setstate, restart)
    return _Stream(index, source.get_state, source.set_state, restart)


def _seed_numpy(seed: int) -> None:
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _attributes(thing: object) -> list[tuple[Space[Any], dict[str, object]]]:
    """Those of each space in `thing`. Seeding gives a space new generators, and spares the old."""
    if isinstance(thing, Space):
        return [(thing, vars(thing).copy()), *_attributes(vars(thing))]
    if isinstance(thing, dict):
        thing = list(thing.values())
    parts = thing if isinstance(thing, tuple | list) else ()
    return [found for part in parts for found in _attributes(part)]


def _restore(attributes: list[tuple[Space[Any], dict[str, object]]]) -> None:
    for space, own in attributes:
        vars(space).clear()
        vars(space).update(own)
