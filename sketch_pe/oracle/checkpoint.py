"""The contents of some objects, kept so that they can be written back into those same objects."""

import functools
import io
import operator
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from sketch_pe.core.own_code import is_own, members_of, variables_of
from sketch_pe.core.pickling import CannotCopy, PartTest, Pickled, checksum, is_generator, parts_of
from sketch_pe.oracle.simulators import setter_of
from sketch_pe.sources.env_kinds import is_instance

COLLECTIONS = (dict, list, deque, set)


class Checkpoint:
    """All that `thing` holds now, but for its `shared` parts and what cannot be pickled.

    Whatever refers to one of its parts still does after `put_back`, and sees that part as it was.
    With `own_code`, that takes in the user's globals and class attributes that its code names.
    """

    def __init__(self, thing: object, shared: PartTest, *, own_code: bool = False) -> None:
        self._writers: list[Callable[[], object]] = []
        # What cannot be written into, such as an iterator, is replaced by a copy if it changes.
        self._opaque: list[tuple[object, bytes, Pickled]] = []
        self._replacements: dict[int, object] = {}
        parts = parts_of(
            thing,
            lambda part: shared(part) or is_whole(part) or _is_opaque(part),
            own_code=own_code,
        )
        for part in filter(is_own, parts) if own_code else ():
            self._keep_variables(part)
        parts = [part for part in parts if not (shared(part) or isinstance(part, type))]
        self.n_bytes = size_of(parts)
        namespaces = (vars(p) for p in parts if hasattr(p, "__dict__") and not is_whole(p))
        for part in {id(part): part for part in (*parts, *namespaces)}.values():
            self._keep(part)

    def put_back(self) -> None:
        self._replacements = {
            id(part): pickled.load()
            for part, before, pickled in self._opaque
            if checksum(part, _is_writable) != before
        }
        for write in self._writers:
            write()

    def _keep_variables(self, code: FunctionType | type) -> None:
        def write(assign: Callable[[str, Any], object], name: str, value: object) -> None:
            self._writers.append(lambda: assign(name, *self._current([value])))

        if isinstance(code, FunctionType):
            for namespace, values in variables_of(code):
                for name, value in values.items():
                    write(namespace.__setitem__, name, value)
            return
        for name, value in members_of(code)[1].items():
            if not hasattr(value, "__get__"):
                write(functools.partial(setattr, code), name, value)

    def _keep(self, part: Any) -> None:
        def write(function: Callable[..., object], *arguments: object) -> None:
            self._writers.append(functools.partial(function, *arguments))

        if isinstance(part, dict):
            write(self._refill_dict, part, list(part), list(part.values()))
        elif isinstance(part, COLLECTIONS):
            write(self._refill, part, list(part))
        elif isinstance(part, np.ndarray):
            if part.flags.writeable:
                write(np.copyto, part, part.copy())
        elif type(part) is CellType:
            with suppress(ValueError):  # A variable that has no value yet.
                write(self._rebind, part, part.cell_contents)
        elif setter := setter_of(part):
            write(setter.put, part, setter.get(part))
        elif is_generator(part):
            write(*_generator_state(part))
        elif is_instance(part, "torch", "Tensor"):
            write(part.data.copy_, part.data.clone())
        elif isinstance(part, io.StringIO | io.BytesIO) and not part.closed:
            write(type(part).__setstate__, part, part.__getstate__())  # type: ignore[union-attr]
        elif _is_opaque(part):
            with suppress(CannotCopy):
                self._opaque.append(
                    (part, checksum(part, _is_writable), Pickled(part, _is_writable))
                )
        elif _slots(part):
            write(set_slots, part, slot_values(part))

    def _current(self, values: list[Any]) -> list[Any]:
        fresh = self._replacements
        return [fresh.get(id(each), each) for each in values] if fresh else values

    def _refill_dict(self, part: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
        values = self._current(values)
        if not (_identical(part.values(), values) and _identical(part, keys)):
            part.clear()
            part.update(dict(zip(keys, values, strict=True)))

    def _refill(self, part: Any, items: list[Any]) -> None:
        if not _identical(part, items := self._current(items)):
            part.clear()
            (part.update if isinstance(part, set) else part.extend)(items)

    def _rebind(self, cell: CellType, value: object) -> None:
        (cell.cell_contents,) = self._current([value])


def is_whole(part: object) -> bool:
    """Whether it is saved in one piece, so that there is no need to look inside."""
    if type(part) in (dict, list, tuple):
        return False
    if isinstance(part, np.ndarray):
        return not part.dtype.hasobject
    return is_generator(part) or is_instance(part, "torch", "Tensor") or bool(setter_of(part))


def is_mutable(part: object) -> bool:
    return isinstance(part, (*COLLECTIONS, CellType)) or _is_writable(part) or _is_opaque(part)


def size_of(parts: list[Any]) -> int:
    """The bytes that copies of these objects take, roughly."""
    total = 0
    for part in parts:
        if setter := setter_of(part):
            total += setter.n_bytes
        elif is_whole(part):
            total += getattr(part, "nbytes", 0)
        else:
            # A collection's numbers are shared with its copy, but only until they change.
            total += 4 * sys.getsizeof(part)
    return total


def _slots(thing: object) -> tuple[MemberDescriptorType, ...]:
    kind: type = type(thing)
    return _slots_of_class(kind)


@functools.lru_cache(1024)
def _slots_of_class(kind: type) -> tuple[MemberDescriptorType, ...]:
    members = (vars(each).values() for each in kind.__mro__ if "__slots__" in vars(each))
    return tuple(each for own in members for each in own if isinstance(each, MemberDescriptorType))


def slot_values(thing: object) -> dict[int, object]:
    """What its `__slots__` hold, by their places."""
    values = {}
    for index, slot in enumerate(_slots(thing)):
        with suppress(AttributeError):
            values[index] = slot.__get__(thing)
    return values


def set_slots(thing: object, values: dict[int, object]) -> None:
    for index, slot in enumerate(_slots(thing)):
        with suppress(AttributeError):
            slot.__set__(thing, values[index]) if index in values else slot.__delete__(thing)


def _is_writable(part: object) -> bool:
    return hasattr(part, "__dict__") or bool(_slots(part)) or is_whole(part)


def _is_opaque(part: object) -> bool:
    """Whether it may change, out of Python's sight. What cannot change hashes by its value."""
    hashing: object = type(part).__hash__
    if hashing not in (object.__hash__, None) or isinstance(part, (*COLLECTIONS, CellType)):
        return False
    return not (_is_writable(part) or isinstance(part, np.ndarray | slice))


def _identical(now: Any, kept: list[Any]) -> bool:
    return len(now) == len(kept) and all(map(operator.is_, now, kept))


def _generator_state(source: Any) -> tuple[Any, ...]:
    """A function that sets a generator as it is now, and its arguments."""
    source = getattr(source, "bit_generator", source)
    if isinstance(source, np.random.BitGenerator):
        return setattr, source, "state", source.state
    if hasattr(source, "getstate"):
        return source.setstate, source.getstate()
    return source.set_state, source.get_state()
