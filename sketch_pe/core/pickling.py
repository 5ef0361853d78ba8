"""Copying and hashing a user's objects, and finding their random generators.

Pickling visits all that an object holds, so one pickler does the three jobs. Its pickles stay in
memory. Every copy shares classes, modules and globals, unless it is asked to have its `own_code`.
"""

import copyreg
import functools
import hashlib
import io
import pickle
import random
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

from sketch_pe.core.own_code import Namespace, is_copied, is_own, members_of, variables_of

PartTest = Callable[[object], bool]
# What `__reduce__` returns, or NotImplemented for the usual way.
Reduction = Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
CONTAINERS = frozenset({dict, list, tuple, set, deque, OrderedDict})
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
LOCKS = (type(threading.Lock()), type(threading.RLock()))


class CannotCopy(ValueError):
    """Some part of an object, such as a socket or a simulator in C++, cannot be pickled."""


class Pickled:
    """An object as it is now, from which any number of copies can be loaded.

    Closures, default arguments, bound methods and array views follow the copy. An `EzPickle` env
    keeps its state, which its own pickles drop.

    Args:
        thing: The object.
        shared: Says which parts the copies share with the original. These are not entered.
        reduce: Gives a part's `__reduce__` value in place of its own, or NotImplemented.
        own_code: Whether each copy has its own of the user's functions and classes, and of the
            globals that these name.

    Attributes:
        data: The pickle.
        shared: The parts that are left out of it.
        generators: The random generators that were met, shared or not, but for the global ones.

    Raises:
        CannotCopy: If a part that is not shared cannot be pickled.
    """

    def __init__(
        self,
        thing: object,
        shared: PartTest | None = None,
        reduce: Callable[[object], Reduction] | None = None,
        *,
        own_code: bool = False,
    ) -> None:
        pickler = _Pickler(shared, reduce=reduce, own_code=own_code)
        self.data, self._namespaces = pickler.dumps(thing), pickler.namespaces
        self.shared = [part for _, part in pickler.shared.values()]
        self.generators = list(pickler.generators.values())

    def load(
        self, replacing: Mapping[int, object] | None = None, presets: Namespace | None = None
    ) -> Any:
        """A new copy. `replacing` gives, by their ids, stand-ins for some of the shared parts.

        With its own code, it also has `presets` among its globals, unless their names are taken.
        """
        replacing = dict(replacing or {})
        for key, namespace in self._namespaces.items():
            module = ModuleType("")
            vars(module).update(presets or {}, **namespace)
            replacing[key] = vars(module)
            replacing |= {
                id(p): module for p in self.shared if type(p) is ModuleType and vars(p) is namespace
            }
        parts = [replacing.get(id(p), p) for p in self.shared] if replacing else self.shared
        file = io.BytesIO(self.data)
        unpickler = _Unpickler(file, parts)
        try:
            thing = unpickler.load()
            while file.tell() < len(self.data):
                for namespace, values in unpickler.load():
                    namespace.update(values)
        except Exception as error:
            raise CannotCopy(str(error)) from error
        return thing


def copy_of(thing: object, shared: PartTest | None = None) -> Any:
    """A deep copy, as `Pickled` makes them."""
    return Pickled(thing, shared).load()


def checksum(thing: object, shared: PartTest | None = None, *, own_code: bool = False) -> bytes:
    """A hash of all that a copy would have of its own, to see whether a call changes it.

    Generators are left out, and so is a part that cannot be pickled. It holds for this process.
    """
    found = hashlib.sha256()
    Reader(shared, SimpleNamespace(write=found.update), own_code=own_code).dump(thing)
    return found.digest()


def parts_of(thing: object, shared: PartTest, *, own_code: bool = False) -> list[Any]:
    """All that an object holds but for numbers, text and shared code, in a repeatable order.

    Its `shared` parts are listed, and not entered.
    """
    found: dict[int, object] = {}
    checksum(thing, lambda part: shared(found.setdefault(id(part), part)), own_code=own_code)
    return list(found.values())


def generators_in(thing: object, shared: PartTest | None = None) -> list[Any]:
    """The generators that an object holds, outside its `shared` parts, in a repeatable order."""
    reader = Reader(shared)
    reader.dumps(thing)
    return list(reader.generators.values())


def is_generator(part: object) -> bool:
    """Whether it is a random generator of NumPy's, Python's or torch's that can be seeded."""
    kind: type = type(part)
    return _makes_draws(kind)


@functools.lru_cache(1024)
def _makes_draws(kind: type) -> bool:
    torch = sys.modules.get("torch")
    kinds = (*GENERATORS, torch.Generator) if torch else GENERATORS
    return issubclass(kind, kinds) and kind is not random.SystemRandom


def _is_global_generator(part: object) -> bool:
    """An object holds one of these whenever it holds a function such as `np.random.rand`."""
    torch = sys.modules.get("torch")
    owners = [getattr(each, "__self__", None) for each in (np.random.rand, random.random)]
    return any(part is each for each in (*owners, torch and torch.default_generator))


def _is_code(part: object) -> bool:
    """Whether it has no state of its own to copy, or is only of use as the very same object."""
    kind = type(part)
    if kind is np.ndarray:
        return False
    if isinstance(part, FunctionType):
        holds = part.__closure__ or part.__defaults__ or part.__kwdefaults__ or vars(part)
        return not holds or _is_importable(part)
    if issubclass(kind, (type, ModuleType, CodeType, weakref.ref, random.SystemRandom, *LOCKS)):
        return True
    # Caches and compilers, such as `functools.cache` and Numba, wrap a function in an object.
    return kind is object or (callable(part) and "__wrapped__" in getattr(part, "__dict__", ()))


def _is_importable(function: FunctionType) -> bool:
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function and function.__module__ != "__main__"


def _forwards_attributes(kind: Any) -> bool:
    """Loading one in the usual way would call its `__getattr__` before it has any state."""
    if not hasattr(kind, "__getattr__") or hasattr(kind, "__setstate__"):
        return False
    usual = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")
    is_usual = all(getattr(kind, name) is getattr(object, name) for name in usual)
    return is_usual and not hasattr(kind, "__slots__")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self,
        shared: PartTest | None = None,
        file: Any = None,
        reduce: Callable[[object], Reduction] | None = None,
        *,
        own_code: bool = False,
    ) -> None:
        self._file, self._is_shared, self._reduce = file or io.BytesIO(), shared, reduce
        super().__init__(self._file, protocol=5)
        # By id. The objects are held, so that no later one can take an id of theirs.
        self.shared: dict[int, tuple[int, object]] = {}
        self.generators: dict[int, object] = {}
        self.namespaces: dict[int, Namespace] = {}
        self._own_code = own_code
        self._variables: list[tuple[Namespace, Namespace]] = []

    def dump(self, thing: object) -> None:
        super().dump(thing)
        # Globals follow in pickles of their own, since a chain of functions may be of any depth.
        while variables := self._variables:
            self._variables = []
            super().dump(variables)

    def dumps(self, thing: object) -> bytes:
        try:
            self.dump(thing)
        except Exception as error:
            raise CannotCopy(str(error)) from error
        return bytes(self._file.getvalue())

    def persistent_id(self, part: object) -> object:
        if type(part) in ATOMS:
            return None
        if id(part) in self.shared:
            return self.shared[id(part)][0]
        if type(part) in CONTAINERS:
            return self._share(part) if self._is_shared and self._is_shared(part) else None
        if is_generator(part):
            if _is_global_generator(part):
                return self._share(part)
            self._meet(part)
        is_code = _is_code(part) and not (self._own_code and is_copied(part))
        if is_code or (self._is_shared and self._is_shared(part)):
            return self._share(part)
        return None

    def _share(self, part: object) -> int:
        return self.shared.setdefault(id(part), (len(self.shared), part))[0]

    def _meet(self, generator: object) -> None:
        held = (getattr(each, "bit_generator", None) for each in self.generators.values())
        if not any(generator is each for each in held):
            self.generators[id(generator)] = generator

    def reducer_override(self, part: Any) -> Reduction:
        if self._reduce and (given := self._reduce(part)) is not NotImplemented:
            return given
        kind = type(part)
        if kind is FunctionType:
            self._share(part.__globals__)
            for namespace, values in variables_of(part) if self._own_code and is_own(part) else ():
                self._share(self.namespaces.setdefault(id(namespace), namespace))
                self._variables.append((namespace, values))
            made = (part.__code__, part.__globals__, part.__name__, None, part.__closure__)
            names = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__module__")
            return _function, made, {n: getattr(part, n) for n in names}, None, None, _set_each
        if isinstance(part, type):
            fixed, own = members_of(part)
            self._share(fixed)
            return _class, (kind, part.__name__, part.__bases__, fixed), own, None, None, _set_each
        if kind is CellType:
            with suppress(ValueError):  # A variable that has no value yet.
                return _cell, (), {"cell_contents": part.cell_contents}, None, None, _set_each
            return _cell, ()
        if kind is np.ndarray:
            return _reduce_view(part)
        if issubclass(kind, EzPickle) or _forwards_attributes(kind):
            return object.__new__, (kind,), vars(part), None, None, _set_attributes
        if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
            return _reduce_tensor(part, torch)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, index: int) -> object:
        return self._shared[index]


class Reader(_Pickler):
    """Its pickles are only hashed, so equal states must give equal bytes, and nothing may fail."""

    def __init__(
        self, shared: PartTest | None = None, file: Any = None, *, own_code: bool = False
    ) -> None:
        super().__init__(shared, file, own_code=own_code)
        self._texts: dict[object, object] = {}

    def persistent_id(self, part: object) -> object:
        if type(part) in (str, bytes):
            # A pickle tells two equal strings from one string that is held twice.
            return self._texts.setdefault(part, part)
        if type(part) in ATOMS:
            return None
        if type(part) not in CONTAINERS and is_generator(part):
            super().persistent_id(part)
            return self._name_generator(part)
        return None if super().persistent_id(part) is None else self._name(part)

    def _name_generator(self, generator: Any) -> object:
        return 0

    def _name(self, part: Any) -> object:
        return id(part) if isinstance(part, FunctionType | type) else self._share(part)

    def reducer_override(self, part: Any) -> Reduction:
        if type(part) in CONTAINERS:
            return NotImplemented
        if (found := super().reducer_override(part)) is not NotImplemented:
            return found
        try:
            special = self.dispatch_table.get(type(part)) or copyreg.dispatch_table.get(type(part))
            found = special(part) if special else part.__reduce_ex__(5)
        except Exception:
            return _cell, (type(part),)
        return (_cell, (type(part), found)) if isinstance(found, str) else found


def _function(*arguments: Any) -> FunctionType:
    return FunctionType(*arguments)


def _class(metaclass: type, *arguments: object) -> Any:
    return metaclass(*arguments)


def _cell(*_: object) -> CellType:
    return CellType()


def _set_each(thing: object, values: dict[str, object]) -> None:
    for name, value in values.items():
        setattr(thing, name, value)


def _set_attributes(thing: object, values: dict[str, object]) -> None:
    vars(thing).update(values)


def _reduce_view(array: np.ndarray) -> Reduction:
    base = array.base
    if type(base) is not np.ndarray or not base.flags.forc or base.dtype.hasobject or not base.size:
        return NotImplemented
    offset = array.ctypes.data - base.ctypes.data
    return np.ndarray, (array.shape, array.dtype, base, offset, array.strides)


def _reduce_tensor(tensor: Any, torch: ModuleType) -> Reduction:
    """Torch's own pickles hold memory addresses, so equal tensors would hash differently."""
    if tensor.layout is not torch.strided or tensor.is_quantized or not tensor.numel():
        return NotImplemented
    raw = tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    trained = tensor.requires_grad and tensor.is_leaf
    return _tensor, (raw, tensor.dtype, tuple(tensor.shape), str(tensor.device), trained)


def _tensor(raw: np.ndarray, dtype: object, shape: object, device: str, trained: bool) -> object:
    flat = sys.modules["torch"].tensor(raw, device=device)
    return flat.view(dtype).reshape(shape).requires_grad_(trained)
