"""A hash of a user's object as a worker would get it: with its code, and all that this uses."""

import functools
import hashlib
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from sketch_pe.core import pickling
from sketch_pe.core.naming import is_users_file

# Told by their versions. Any other installed package may be the user's own, and is read whole.
VERSIONED = {"gymnasium", "numba", "numpy", "scipy", "stable_baselines3", "torch"}
# What Python keeps in a class or module for itself, and may add to at any time.
BOOKKEEPING = {
    *("__annotations__", "__builtins__", "__cached__", "__dict__", "__doc__", "__file__"),
    *("__firstlineno__", "__loader__", "__path__", "__slotnames__", "__spec__"),
    *("__warningregistry__", "__weakref__"),
}
# NumPy gives an unseeded generator 128 bits of entropy.
LARGEST_SEED = 2**64


def is_users(name: str) -> bool:
    """Whether this imported module is one that the user edits, and that a worker may lack."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return bool(file) and name.partition(".")[0] not in VERSIONED and is_users_file(str(file))


@functools.cache
def package_digest(name: str) -> str:
    """Changes whenever an installed package does."""
    module = sys.modules.get(name)
    version = str(getattr(module, "__version__", ""))
    if name in sys.stdlib_module_names or name in VERSIONED:
        return version
    file = Path(getattr(module, "__file__", None) or "")
    roots = map(Path, getattr(module, "__path__", ()))
    sources = [each for root in roots for each in sorted(root.rglob("*.py"))]
    whole = hashlib.sha256(version.encode())
    for source in sources or filter(Path.is_file, [file]):
        whole.update(source.read_bytes())
    return whole.hexdigest()[:32]


class Fingerprint(pickling.Reader):
    """Pickles the user's functions, classes and modules by value, and a library's by name.

    Comments, line numbers and code that is never referred to make no difference.

    Attributes:
        digest: The hash, which is the same in every process.
        modules: The names of the user's imported modules that were met.
    """

    def __init__(self, thing: object) -> None:
        super().__init__()
        self.modules: set[str] = set()
        # Code is numbered when it is met and described later, since it may refer to itself.
        self._code: list[object] = []
        self._numbers: dict[int, int] = {}
        self.dump(thing)
        for part in self._code:
            self.dump(self._described(part))
        self.digest = hashlib.sha256(self.dumps(None)).hexdigest()[:32]

    def persistent_id(self, part: object) -> object:
        # Which equal tuples are one object, and the order of a set, differ between processes.
        if type(part) is tuple:
            return list(part)
        if type(part) is set or type(part) is frozenset:
            return ["set", *sorted(part, key=repr)]
        if issubclass(type(part), FunctionType | type | ModuleType | CodeType) or _wrapped(part):
            if id(part) not in self._numbers:
                self._numbers[id(part)] = len(self._code)
                self._code.append(part)
            return ["code", self._numbers[id(part)]]
        return super().persistent_id(part)

    def _name_generator(self, generator: object) -> object:
        """Its seed, where that is known. Its state moves with use."""
        bits = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
        seed = getattr(getattr(bits, "seed_seq", None), "entropy", None)
        return ["generator", None if isinstance(seed, int) and seed > LARGEST_SEED else seed]

    def _described(self, part: object) -> object:
        if isinstance(part, CodeType):
            placeless = part.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return self.dispatch_table[CodeType](placeless)
        if isinstance(part, FunctionType):
            return self._function(part)
        if isinstance(part, type | ModuleType):
            if library := self._library(part if isinstance(part, ModuleType) else _home(part)):
                return library, part.__name__
            members = [each for each in vars(part).items() if each[0] not in BOOKKEEPING]
            return part.__name__, part.__bases__ if isinstance(part, type) else (), members
        return type(part), _wrapped(part)

    def _function(self, function: FunctionType) -> object:
        given = function.__defaults__, function.__kwdefaults__, function.__closure__
        home = sys.modules.get(function.__globals__.get("__name__", ""))
        if home and vars(home) is function.__globals__ and (library := self._library(home)):
            is_made = "<locals>" in function.__code__.co_qualname
            return library, function.__qualname__, given if is_made else ()
        _, _, (attributes, slots), *_ = self._dynamic_function_reduce(function)
        return function.__code__, attributes, given, slots["__globals__"]

    def _library(self, module: ModuleType | None) -> str | None:
        """What names an installed module. Code with no module, as `exec` makes, is the user's."""
        name = module.__name__ if module else "__main__"
        if name == "__main__" or sys.modules.get(name) is not module:
            return None
        if is_users(name):
            self.modules.add(name)
            return None
        # The pickler's own helpers are not something that the object uses.
        return name if module is pickling else f"{name} {package_digest(name.partition('.')[0])}"


def _wrapped(part: object) -> object:
    """The function inside a cache or a compiler, such as `functools.cache` or Numba's."""
    return getattr(part, "__dict__", {}).get("__wrapped__") if callable(part) else None


def _home(kind: type) -> ModuleType | None:
    """The module that a class is from, unless it has methods and cannot be found there."""
    # SWIG's types, such as Box2D's pointers, name no module.
    home = sys.modules.get(getattr(kind, "__module__", "builtins"))
    found: object = home
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    has_code = any(isinstance(each, FunctionType) for each in vars(kind).values())
    return home if found is kind or not has_code else None
