"""The parts of an env that never change, which all of its copies and snapshots can share."""

import pickle
import zlib
from collections.abc import Container, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from sketch_pe.core.private_names import SPACE_GENERATOR
from sketch_pe.oracle.objects import Kind, Place, attributes, in_library, kind_of, package_of, reach

# Anything smaller is as quick to copy as to keep track of.
SMALLEST_TABLE = 2_048
CANDIDATES = (Kind.ARRAY, Kind.CONTAINER, Kind.PLAIN, Kind.OPAQUE)


class _Checksum(pickle.Pickler):
    """Pickling visits all of an object's state, in C. The bytes are summed and thrown away."""

    def __init__(self) -> None:
        self.size, self.sum = 0, 0
        super().__init__(self, protocol=5, buffer_callback=lambda buffer: self.write(buffer.raw()))

    def write(self, data: Any) -> None:
        self.size, self.sum = self.size + len(data), zlib.crc32(data, self.sum)

    def reducer_override(self, thing: Any) -> Any:
        kind = kind_of(thing)
        if isinstance(thing, gym.Env | EzPickle):
            raise pickle.PicklingError("An env is never a table.")
        if kind is Kind.GENERATOR:
            return int, ()  # Every rollout reseeds it.
        if kind is Kind.CODE and thing is not int:
            return int, (id(thing),)
        if isinstance(thing, gym.Space):
            return int, (), attributes(thing) | {SPACE_GENERATOR: None}
        if kind is Kind.PLAIN and not in_library(package_of(thing)):
            return int, (), attributes(thing)  # Its own __getstate__ might leave some out.
        return NotImplemented


def fingerprint(thing: object) -> tuple[int, int] | None:
    """A size in bytes and a checksum, or None if not all of `thing` can be read."""
    checksum = _Checksum()
    try:
        checksum.dump(thing)
    except Exception:
        return None
    return checksum.size, checksum.sum


def find_tables(
    roots: list[Place], skip: Iterable[int], wanted: Container[int], changing: Container[str]
) -> list[Place]:
    """The largest parts not known to change: spaces, the ids in `wanted`, and any that are big."""
    tables, done, judged = [], set(skip), {id(root.value) for root in roots}
    for place in reach(roots, skip=done):
        thing = place.value
        if id(thing) in judged or kind_of(thing) not in CANDIDATES:
            continue
        judged.add(id(thing))
        if place.path in changing:
            continue
        always = id(thing) in wanted or isinstance(thing, gym.Space) or is_read_only(thing)
        if isinstance(thing, np.ndarray) and thing.dtype != object:
            is_table = always or thing.nbytes >= SMALLEST_TABLE
        else:
            found = fingerprint(thing)
            is_table = found is not None and (always or found[0] >= SMALLEST_TABLE)
        if is_table:
            tables.append(place)
            done.add(id(thing))
    return tables


def owner_of(thing: object) -> object:
    """The array whose memory a view shows. Anything else is its own."""
    while isinstance(thing, np.ndarray) and isinstance(thing.base, np.ndarray):
        thing = thing.base
    return thing


def is_read_only(thing: object) -> bool:
    owner = owner_of(thing)
    return isinstance(owner, np.ndarray) and not owner.flags.writeable


class Watch:
    """Tells which of some tables have changed since this was made."""

    def __init__(self, tables: Iterable[Place]) -> None:
        self._before = [(t, fingerprint(t.value)) for t in tables if not is_read_only(t.value)]

    def changed(self) -> set[str]:
        return {table.path for table, before in self._before if fingerprint(table.value) != before}
