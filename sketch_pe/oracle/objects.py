"""A walk over everything that an env holds, in attributes, containers, closures and classes."""

import datetime
import dis
import enum
import functools
import numbers
import random
import re
import sys
import weakref
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from sketch_pe.core.private_names import CONSTRUCTOR_RECORDS

IMMUTABLE = (
    *(NoneType, numbers.Number, str, bytes, range, slice, enum.Enum, PurePath, re.Pattern),
    *(np.generic, np.dtype, np.ufunc, datetime.date, datetime.timedelta, EnvSpec),
)
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
CONTAINERS = (dict, list, deque, set, tuple, frozenset)
CODE = (FunctionType, BuiltinMethodType, type, ModuleType, weakref.ref)
# No env's state hides in the classes and modules of these, and they are too large to search.
LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "numba", "torch", "jax", "jaxlib", "sklearn", "matplotlib"),
    *("gymnasium", "stable_baselines3", "sb3_contrib", "mujoco", "Box2D", "pygame", "sketch_pe"),
}
# The standard library's other objects are files, threads, sockets and the like.
RECORDS = {"types", "argparse", "collections", "dataclasses"}
MISSING: Any = object()


class Kind(enum.Enum):
    ATOM = enum.auto()
    ARRAY = enum.auto()
    JAX_ARRAY = enum.auto()
    GENERATOR = enum.auto()
    CONTAINER = enum.auto()
    # A Python object whose attributes are all of its state.
    PLAIN = enum.auto()
    # A bound method or partial function. A deep copy of it is bound to copies.
    BOUND = enum.auto()
    # A function, class, module or weak reference. A deep copy shares it, and all that it refers to.
    CODE = enum.auto()
    # It keeps state where Python cannot see.
    OPAQUE = enum.auto()


class Follow(enum.IntEnum):
    """How far a walk goes. Each takes in those before it."""

    ATTRIBUTES = 0
    FUNCTIONS = 1
    CLASSES = 2


class Place(NamedTuple):
    """An object and where it was found. Copies of an env have the same paths."""

    path: str
    value: Any
    holder: Any = None
    key: Any = None

    @property
    def name(self) -> str:
        """For messages: the path without the env or wrapper that it starts from."""
        return repr(self.path.partition(".")[2])

    def get(self) -> Any:
        """What is there now."""
        if not isinstance(self.holder, CONTAINERS):
            return self.value if self.holder is None else _bound(self.holder, self.key)
        try:
            return self.holder[self.key]  # type: ignore[index]
        except LookupError:
            return MISSING

    def put(self, value: Any) -> None:
        """Nothing happens if the holder is immutable."""
        if isinstance(self.holder, dict) and value is MISSING:
            self.holder.pop(self.key, None)
        elif isinstance(self.holder, dict | list | deque):
            self.holder[self.key] = value
        elif self.holder is not None and value is MISSING:
            delattr(self.holder, self.key)
        elif self.holder is not None:
            kind = type if isinstance(self.holder, type) else object
            kind.__setattr__(self.holder, self.key, value)


def package_of(thing: object) -> str:
    """That of a class, or else of an object's class."""
    module = getattr(thing if isinstance(thing, type) else type(thing), "__module__", "")
    return module.partition(".")[0] if isinstance(module, str) else ""


def kind_of(thing: object) -> Kind:
    cls: Any = type(thing)
    return _kind_of_class(cls)


@functools.lru_cache(4096)
def _kind_of_class(cls: Any) -> Kind:
    ancestry = {(package_of(each), each.__name__) for each in cls.__mro__}
    package = package_of(cls)
    if issubclass(cls, IMMUTABLE):
        return Kind.ATOM
    if issubclass(cls, np.ndarray) or ("torch", "Tensor") in ancestry:
        return Kind.ARRAY
    if package in ("jax", "jaxlib") and hasattr(cls, "dtype"):
        return Kind.JAX_ARRAY
    if issubclass(cls, GENERATORS) or ("torch", "Generator") in ancestry:
        return Kind.OPAQUE if issubclass(cls, random.SystemRandom) else Kind.GENERATOR
    if issubclass(cls, CONTAINERS):
        return Kind.CONTAINER
    if issubclass(cls, MethodType | functools.partial):
        return Kind.BOUND
    if issubclass(cls, CODE) or package == "numba":
        return Kind.CODE
    if cls is SimpleNamespace:
        return Kind.PLAIN
    native = any(
        isinstance(vars(each).get("__new__"), BuiltinMethodType) for each in cls.mro()[:-1]
    )
    system = package in sys.stdlib_module_names - RECORDS - {"__main__"}
    has_attributes = cls.__dictoffset__ or hasattr(cls, "__slots__")
    return Kind.PLAIN if has_attributes and not (native or system) else Kind.OPAQUE


def _slots(thing: object) -> tuple[str, ...]:
    cls: Any = type(thing)
    return _slots_of_class(cls)


@functools.lru_cache(4096)
def _slots_of_class(cls: Any) -> tuple[str, ...]:
    return tuple(
        name
        for each in cls.__mro__
        if "__slots__" in vars(each)
        for name, member in vars(each).items()
        if isinstance(member, MemberDescriptorType)
    )


def _bound(holder: Any, name: str) -> Any:
    try:
        if isinstance(holder, type):
            return vars(holder).get(name, MISSING)
        return object.__getattribute__(holder, name)
    except (AttributeError, ValueError):  # The second is an empty cell's.
        return MISSING


def attributes(thing: Any) -> dict[str, Any]:
    """A new dict of the object's own attributes, slots included."""
    found = dict(vars(thing)) if type(thing).__dictoffset__ else {}
    for name in _slots(thing):
        if (value := _bound(thing, name)) is not MISSING:
            found[name] = value
    return found


def own_attribute(thing: Any, name: str) -> Any:
    """One of `attributes`, or MISSING."""
    return _bound(thing, name) if name in _slots(thing) else vars(thing).get(name, MISSING)


def set_attributes(thing: Any, values: dict[str, Any]) -> None:
    """Leave it with these attributes and no others."""
    slots = _slots(thing)
    for name in slots:
        with suppress(AttributeError):
            Place("", None, thing, name).put(values.get(name, MISSING))
    if type(thing).__dictoffset__:
        own = vars(thing)
        for name in own.keys() - values.keys():
            del own[name]
        own.update({k: v for k, v in values.items() if k not in slots} if slots else values)


def reach(
    roots: Iterable[Place], follow: Follow = Follow.ATTRIBUTES, skip: Container[int] = ()
) -> Iterator[Place]:
    """The roots and each place under them, nearest first, but for atoms and the ids in `skip`.

    An object comes once for each place that holds it, and is searched once. If the caller adds it
    to `skip` when it comes, it is not searched.
    """
    waiting, seen = deque(roots), {}
    while waiting:
        place = waiting.popleft()
        if id(place.value) in skip:
            continue
        yield place
        if id(place.value) not in seen and id(place.value) not in skip:
            seen[id(place.value)] = place  # Held, so that its id is not used again.
            waiting.extend(children(place, follow))


def distinct(places: Iterable[Place]) -> list[Place]:
    """The first place of each object."""
    first: dict[int, Place] = {}
    for place in places:
        first.setdefault(id(place.value), place)
    return list(first.values())


def children(parent: Place, follow: Follow = Follow.ATTRIBUTES) -> Iterator[Place]:
    path, thing, kind = parent.path, parent.value, kind_of(parent.value)
    if kind is Kind.CODE and follow:
        for place in references(path, thing, follow):
            if place.value is not MISSING and kind_of(place.value) is not Kind.ATOM:
                yield place
    elif isinstance(thing, MethodType):
        yield from (Place(path, thing.__self__), Place(path, thing.__func__))
    elif kind is Kind.BOUND:
        yield from (Place(path, each) for each in (thing.func, thing.args, thing.keywords))
    elif kind is Kind.ARRAY and isinstance(thing, np.ndarray) and thing.dtype == object:
        yield Place(path, tuple(thing.flat))
    if kind is Kind.CONTAINER:
        holder = thing if isinstance(thing, dict | list | deque) else None
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        for index, (key, value) in enumerate(list(items)):
            if kind_of(value) is not Kind.ATOM:
                yield Place(f"{path}[{key if isinstance(key, str) else index}]", value, holder, key)
    if kind is Kind.PLAIN or (kind is Kind.CONTAINER and type(thing).__dictoffset__):
        slots = _slots(thing)
        for name, value in attributes(thing).items():
            if kind_of(value) is not Kind.ATOM and name not in CONSTRUCTOR_RECORDS:
                yield Place(f"{path}.{name}", value, thing if name in slots else vars(thing), name)
        if follow is Follow.CLASSES:
            yield Place(f"{path}.{type(thing).__name__}", type(thing))


def references(path: str, code: Any, follow: Follow) -> Iterator[Place]:
    """The variables that a function or class can reach without being handed them."""
    if isinstance(code, FunctionType):
        for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
            if name != "__class__":
                yield Place(f"{path}.{name}", _bound(cell, "cell_contents"), cell, "cell_contents")
        yield from (Place(path, each) for each in (code.__defaults__, code.__kwdefaults__))
        yield Place(path, vars(code) or None)
        yield from _globals(path, code.__code__, code.__globals__)
    elif isinstance(code, BuiltinMethodType):
        yield Place(path, code.__self__)
    elif isinstance(code, weakref.ref):
        yield Place(path, code())
    elif isinstance(code, type) and follow is Follow.CLASSES:
        for cls in (each for each in code.__mro__ if not in_library(package_of(each))):
            for name, value in list(vars(cls).items()):
                if isinstance(value, staticmethod | classmethod | property):
                    yield Place(f"{path}.{name}", getattr(value, "fget", None) or value.__func__)  # type: ignore[union-attr]
                elif isinstance(value, FunctionType) or not name.startswith("__"):
                    yield Place(f"{path}.{name}", value, cls, name)


def in_library(module: str | None) -> bool:
    return module != "__main__" and (module or "").partition(".")[0] in LIBRARIES


def _globals(path: str, code: CodeType, namespace: dict[str, Any]) -> Iterator[Place]:
    if in_library(namespace.get("__name__")):
        return
    found = [
        Place(f"{path}.{n}", namespace.get(n, MISSING), namespace, n) for n in _global_names(code)
    ]
    for place in list(found):
        if isinstance(place.value, ModuleType) and not in_library(place.value.__name__):
            members = vars(place.value)
            names = sorted(mentions(code) & members.keys())
            found += [Place(f"{place.path}.{name}", members[name], members, name) for name in names]
    package = str(namespace.get("__name__")).partition(".")[0]
    yield from (place for place in found if not _is_installed_code(place.value, but=package))


def _is_installed_code(thing: object, but: str) -> bool:
    """One package's code leads to all of another's, and that to a third's, so the search stops."""
    if kind_of(thing) is not Kind.CODE:
        return False
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    package = str(name).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in (but, "__main__") and "-packages" in file


@functools.lru_cache(4096)
def _global_names(code: CodeType) -> list[str]:
    used = {each.argval for each in dis.get_instructions(code) if "_GLOBAL" in each.opname}
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sorted(used.union(*inner))


def mentions(code: CodeType) -> set[str]:
    """The attributes, globals and strings that some code names."""
    inner = (mentions(each) for each in code.co_consts if isinstance(each, CodeType))
    strings = (each for each in code.co_consts if isinstance(each, str))
    return set(code.co_names).union(strings, *inner)


def size_of(places: Iterable[Place]) -> int:
    """The bytes that a copy of these objects takes, roughly."""
    total = 0
    for place in distinct(places):
        thing, kind = place.value, kind_of(place.value)
        if kind is Kind.ARRAY:
            total += thing.nbytes
        elif package_of(thing) == "mujoco":
            total += getattr(thing, "nbuffer", 0)
        # A container's numbers are shared with its copy, but only until they change.
        total += 100 if kind is Kind.ARRAY else 4 * sys.getsizeof(thing)
    return total
