"""A hash of all that a user's object does: its code, its data, and whatever those refer to."""

import copyreg
import dis
import functools
import hashlib
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

# Told by their versions. Any other installed package may be the user's own, and is read whole.
VERSIONED = {"gymnasium", "numba", "numpy", "scipy", "stable_baselines3", "torch"}
PLAIN = (type(None), bool, int, float, complex, str, bytes)
# What Python keeps in a class or module for itself, and may add to at any time.
BOOKKEEPING = {
    *("__annotations__", "__builtins__", "__cached__", "__dict__", "__doc__", "__file__"),
    *("__firstlineno__", "__loader__", "__path__", "__slotnames__", "__spec__"),
    *("__warningregistry__", "__weakref__"),
}
# NumPy gives an unseeded generator 128 bits of entropy.
LARGEST_SEED = 2**64


def is_users(name: str, file: str | None) -> bool:
    """Whether this module is one that the user edits, and that a worker may lack."""
    if name == "__main__":
        return True
    if not file or name.partition(".")[0] in {*VERSIONED, "sketch_pe"}:
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not (installed or Path(file).is_relative_to(sysconfig.get_path("stdlib")))


@functools.cache
def package_digest(name: str) -> str:
    """Changes whenever an installed package does."""
    module = sys.modules.get(name)
    if name in sys.stdlib_module_names or name in VERSIONED:
        return str(getattr(module, "__version__", ""))
    file = Path(getattr(module, "__file__", None) or "")
    roots = map(Path, getattr(module, "__path__", ()))
    sources = [each for root in roots for each in sorted(root.rglob("*.py"))]
    whole = hashlib.sha256(str(getattr(module, "__version__", "")).encode())
    for source in sources or filter(Path.is_file, [file]):
        whole.update(source.read_bytes())
    return whole.hexdigest()[:32]


class Fingerprint:
    """Walks an object as pickling would, and also through the user's functions and classes.

    Comments, line numbers and code that is never referred to make no difference.

    Attributes:
        digest: The hash, which is the same in every process.
        modules: The names of the user's modules that were met.
        imported: Those of them that a function imports only when it runs.
        generators: The random generators that were met.
    """

    def __init__(self, thing: object) -> None:
        self.modules: set[str] = set()
        self.imported: set[str] = set()
        self.generators: list[Any] = []
        whole, waiting = hashlib.sha256(), [thing]
        # The objects are kept, so that no later one can take an id of theirs.
        seen: dict[int, tuple[int, object]] = {}
        while waiting:
            each = waiting.pop()
            if type(each) in PLAIN:
                whole.update(each if type(each) is bytes else ascii(each).encode())
                whole.update(b"\0")
            elif type(each) is tuple:
                waiting += [*each, f"({len(each)}"]
            elif id(each) in seen:
                waiting.append(f"again {seen[id(each)][0]}")
            else:
                seen[id(each)] = len(seen), each
                waiting.append(self._parts(each))
        self.digest = whole.hexdigest()[:32]

    def _parts(self, thing: Any) -> tuple[object, ...]:
        kind = type(thing)
        if kind is list:
            return ("list", *thing)
        if kind in (dict, MappingProxyType):
            return ("dict", *thing.items())
        if kind in (set, frozenset):
            return ("set", *sorted(thing, key=repr))
        if kind is np.ndarray and not thing.dtype.hasobject:
            return str(thing.dtype), thing.shape, thing.tobytes()
        if kind.__module__.startswith("torch") and hasattr(kind, "detach"):
            return ("tensor", thing.detach().cpu().double().numpy())
        if isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append(thing)
        if isinstance(thing, np.random.Generator):
            # Not its state, which moves with use and would keep a sweep from ever resuming.
            seed = getattr(thing.bit_generator.seed_seq, "entropy", None)
            return "generator", None if isinstance(seed, int) and seed > LARGEST_SEED else seed
        return self._code_parts(thing) or _reduced(thing)

    def _code_parts(self, thing: Any) -> tuple[object, ...]:
        if isinstance(thing, CodeType):
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type | ModuleType):
            home = thing if isinstance(thing, ModuleType) else _home_of(thing)
            if library := self._library(home):
                return *library, thing.__name__
            members = [each for each in vars(thing).items() if each[0] not in BOOKKEEPING]
            return thing.__name__, getattr(thing, "__bases__", ()), *members
        if isinstance(thing, property):
            return thing.fget, thing.fset
        # Static and class methods, caches, and functions that Numba compiles.
        if isinstance(thing, staticmethod | classmethod) or "__wrapped__" in _attributes(thing):
            return type(thing), thing.__wrapped__
        return ()

    def _library(self, module: ModuleType | None) -> tuple[str, ...]:
        """What names an installed module. Code with no module, as `exec` makes, is the user's."""
        if module is None or sys.modules.get(module.__name__) is not module:
            return ()
        if is_users(module.__name__, vars(module).get("__file__")):
            self.modules.add(module.__name__)
            return ()
        return module.__name__, package_digest(module.__name__.partition(".")[0])

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        given: list[object] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A variable that has no value yet.
                given.append(cell.cell_contents)
        scope = function.__globals__
        home = sys.modules.get(scope.get("__name__", ""))
        if home and vars(home) is scope and (library := self._library(home)):
            is_made = "<locals>" in function.__code__.co_qualname
            return *library, function.__qualname__, *(given if is_made else ())
        used: dict[str, object] = {}
        for code in _nested(function.__code__):
            steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
            for at, step in enumerate(steps):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                    used[step.argval] = scope[step.argval]
                elif step.opname == "IMPORT_NAME":
                    level, members = steps[at - 2].argval, steps[at - 1].argval or ()
                    used |= self._imports("." * level + step.argval, members, scope)
        return function.__code__, vars(function), *given, *used.items()

    def _imports(self, name: str, members: Any, scope: dict[str, Any]) -> dict[str, object]:
        """The user's modules that an import inside a function would load."""
        found: dict[str, object] = {}
        with suppress(ImportError, ValueError):
            name = resolve_name(name, scope.get("__package__"))
            top = find_spec(name.partition(".")[0])
            if top and is_users(top.name, _place(top)):
                __import__(name, fromlist=members)
                parents = [name.rsplit(".", up)[0] for up in range(name.count(".") + 1)]
                found = {each: import_module(each) for each in parents}
        self.imported |= found.keys()
        return {f"import {each}": module for each, module in found.items()}


def _place(spec: ModuleSpec) -> str | None:
    if spec.has_location:
        return spec.origin
    return next(iter(spec.submodule_search_locations or ()), None)


def _home_of(kind: type) -> ModuleType | None:
    """The module that a class is from, unless it has methods and cannot be found there."""
    home = sys.modules.get(kind.__module__)
    found: object = home
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    has_code = any(isinstance(each, FunctionType) for each in vars(kind).values())
    return home if found is kind or not has_code else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _attributes(thing: object) -> Any:
    return getattr(thing, "__dict__", ())


def _reduced(thing: Any) -> tuple[object, ...]:
    """What pickling would store. Of a lock or an open file, that is only what it is."""
    special = copyreg.dispatch_table.get(type(thing))
    try:
        parts = special(thing) if special else thing.__reduce_ex__(4)
    except (TypeError, NotImplementedError, RuntimeError):
        return (type(thing),)
    if isinstance(parts, str):
        return type(thing), parts
    return *parts[:3], *(tuple(items or ()) for items in parts[3:5])
