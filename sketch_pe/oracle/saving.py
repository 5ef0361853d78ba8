"""The contents of objects, kept so that they can be put back into those same objects."""

import copy
import io
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.oracle.objects import (
    Follow,
    Kind,
    Place,
    attributes,
    distinct,
    kind_of,
    package_of,
    references,
    set_attributes,
)


class _Contents(NamedTuple):
    path: str
    unchanged: Callable[[], bool]
    put_back: Callable[[], object]


class Saved:
    """What each of `places` holds now. Whatever refers to them goes on doing so."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._contents = [each for place in distinct(places) for each in _contents(place)]

    def changed(self) -> set[str]:
        return {each.path for each in self._contents if not each.unchanged()}

    def put_back(self) -> None:
        for each in self._contents:
            if not each.unchanged():
                each.put_back()


def can_save(thing: object) -> bool:
    if _is_simulation(thing):
        return hasattr(sys.modules["mujoco"], "mj_copyData")
    return kind_of(thing) is not Kind.OPAQUE or isinstance(thing, io.StringIO | io.BytesIO)


def _is_simulation(thing: object) -> bool:
    return (package_of(thing), type(thing).__name__) == ("mujoco", "MjData")


def _contents(place: Place) -> Iterator[_Contents]:
    path, thing, kind = place.path, place.value, kind_of(place.value)
    if kind is Kind.CODE:
        for variable in references(path, thing, Follow.CLASSES):
            yield _variable(path, variable)
    elif kind is Kind.PLAIN:
        yield _shallow(path, thing, attributes, set_attributes)
    elif isinstance(thing, dict):
        yield _shallow(path, thing, dict, _refill_dict)
    elif isinstance(thing, list | deque | set):
        yield _shallow(path, thing, list, _refill)
    elif isinstance(thing, np.ndarray) and thing.flags.writeable:
        kept = thing.copy()
        yield _Contents(
            path, lambda: thing.tobytes() == kept.tobytes(), lambda: np.copyto(thing, kept)
        )
    elif kind is Kind.ARRAY and not isinstance(thing, np.ndarray):
        tensor = thing.detach().clone()
        yield _Contents(path, lambda: thing.equal(tensor), lambda: thing.detach().copy_(tensor))
    elif isinstance(thing, io.StringIO | io.BytesIO) and not thing.closed:
        yield _buffer(path, thing)
    elif _is_simulation(thing) and can_save(thing):
        data, copy_data = copy.copy(thing), sys.modules["mujoco"].mj_copyData
        yield _Contents(
            path,
            lambda: data.__getstate__() == thing.__getstate__(),
            lambda: copy_data(thing, thing.model, data),
        )


def _variable(path: str, variable: Place) -> _Contents:
    return _Contents(
        path, lambda: variable.get() is variable.value, lambda: variable.put(variable.value)
    )


def _shallow(
    path: str, thing: Any, read: Callable[[Any], Any], write: Callable[[Any, Any], None]
) -> _Contents:
    kept = read(thing)

    def unchanged() -> bool:
        now = read(thing)
        if len(now) != len(kept) or not all(map(operator.is_, now, kept)):
            return False
        return not isinstance(now, dict) or all(map(operator.is_, now.values(), kept.values()))

    return _Contents(path, unchanged, lambda: write(thing, kept))


def _buffer(path: str, buffer: Any) -> _Contents:
    text, position = buffer.getvalue(), buffer.tell()

    def put_back() -> None:
        buffer.seek(0)
        buffer.write(text)
        buffer.truncate()
        buffer.seek(position)

    return _Contents(path, lambda: (buffer.getvalue(), buffer.tell()) == (text, position), put_back)


def _refill_dict(thing: dict[Any, Any], items: dict[Any, Any]) -> None:
    thing.clear()
    for key, value in items.items():
        thing[key] = value


def _refill(thing: Any, items: list[Any]) -> None:
    thing.clear()
    (thing.update if isinstance(thing, set) else thing.extend)(items)
