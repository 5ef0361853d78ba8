"""A user's own env, policy, features or learner: named, hashed, and sent whole to workers."""

import copy
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from sketch_pe.core.naming import named_object
from sketch_pe.core.seeds import derive_seed
from sketch_pe.experiments.studies.fingerprint import Fingerprint, is_users

# Each module that a study has named or imported: the current folder then, its file and its text.
_sources: dict[str, tuple[Path, Path, bytes | None]] = {}


class Own:
    """Two are equal if their names and code are. A task's key holds just those.

    Attributes:
        name: What tables call it.
        code: Its `Fingerprint`.
        is_named: Whether the name alone tells it from other objects, as a lambda's does not.
    """

    def __init__(self, thing: Any, name: str | None = None) -> None:
        kind = thing if hasattr(thing, "__qualname__") else type(thing)
        self.name = name or f"{kind.__module__}:{kind.__qualname__}"
        self.is_named = bool(name) or (kind is thing and "<" not in self.name)
        found = Fingerprint(thing)
        self.code, self._held = found.digest, [thing]
        self._modules, self._imported = found.modules - {"__main__"}, found.imported
        self._pickled: bytes | None = None
        if name and is_reference(name):
            _note_sources(self._modules)

    def fresh(self) -> Any:
        """A copy, so that no run depends on what ran before it."""
        if not self._held:
            thing, modules = pickle.loads(self._pickled or b"")
            sys.modules.update(modules)
            return thing
        try:
            return copy.deepcopy(self._held[0])
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"Each run needs a copy of {self}, which failed: {error}") from error

    def pack(self) -> bytes:
        """With the user's modules inside, so that a worker needs no file and has no stale one."""
        if self._pickled is None:
            with ExitStack() as stack:
                for name in self._modules - cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
                imported = {name: sys.modules[name] for name in self._imported}
                try:
                    self._pickled = cloudpickle.dumps((self._held[0], imported))
                except (TypeError, pickle.PicklingError) as error:
                    raise ValueError(
                        f"{self} cannot be sent to a worker: {error}. Make that part inside a "
                        "function, or use workers=1."
                    ) from error
        return self._pickled

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled only on use: doing so in the driver would rewrite the user's own classes.
        return vars(self) | {"_pickled": self.pack(), "_held": []}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and (self.name, self.code) == (other.name, other.code)

    def __hash__(self) -> int:
        return hash(self.code)

    def __repr__(self) -> str:
        return self.name


def is_reference(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def resolved(value: Any) -> tuple[Any, str | None]:
    """The object that is meant, and its name if it was given as `module:name`."""
    if not is_reference(value):
        return value, None
    with current_code(value):
        return named_object(value), value.strip()


@contextmanager
def current_code(reference: str) -> Iterator[None]:
    """Within this, `module:name` means what is on disk now, even in a long-lived process."""
    if any(then != Path.cwd() or _text(path) != text for then, path, text in _sources.values()):
        for name in _sources:
            sys.modules.pop(name, None)
        _sources.clear()
    before = set(sys.modules)
    try:
        yield
    finally:
        _note_sources({*sys.modules.keys() - before, reference.partition(":")[0].strip()})


def _note_sources(modules: Iterable[str]) -> None:
    for name in set(modules) - {"__main__", *_sources}:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if file and is_users(name, file):
            _sources[name] = Path.cwd(), Path(file), _text(Path(file))
            # Python would trust this file after an edit of the same length in the same second.
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()


def _text(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


@contextmanager
def reseeded(thing: object, seed: int) -> Iterator[None]:
    """Seed the generators that a policy holds, or every run's copy would draw the same numbers."""
    with ExitStack() as stack:
        for index, source in enumerate(Fingerprint(thing).generators):
            own = derive_seed(seed, "generator", index)
            if isinstance(source, np.random.Generator):
                bits = source.bit_generator
                stack.callback(setattr, bits, "state", bits.state)
                bits.state = type(bits)(own).state
                continue
            if isinstance(source, np.random.RandomState):
                stack.callback(source.set_state, source.get_state())
            else:
                stack.callback(source.setstate, source.getstate())
            source.seed(own % 2**32)
        yield
