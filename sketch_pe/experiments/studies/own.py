"""A user's own env, policy, features or learner: named, hashed, and sent whole to workers."""

import copy
import inspect
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypeGuard

import cloudpickle
from gymnasium.utils import EzPickle

from sketch_pe.core.naming import module_of, named_object
from sketch_pe.core.pickling import CannotCopy, Pickled
from sketch_pe.experiments.studies import inputs
from sketch_pe.experiments.studies.fingerprint import Fingerprint


class Own:
    """Two are equal if their names and code are. A task's key holds just those.

    Attributes:
        name: What tables call it.
        code: The hash of its `Fingerprint`.
    """

    def __init__(self, thing: object, name: str | None = None) -> None:
        inputs.watch_opening()
        self.name, found = name or name_of(thing), Fingerprint(thing)
        self.code, self._modules = found.digest, found.modules
        self._held, self._packed = [thing], b""

    def fresh(self) -> Any:
        """A copy, so that no run depends on what ran before it."""
        inputs.watch_opening()
        if not self._held:
            thing, modules = pickle.loads(self._packed)
            sys.modules.update(modules)
            return thing
        with suppress(CannotCopy):
            return Pickled(self._held[0], reduce=_built_again).load()
        # This shares a function whole, whatever its closure holds.
        try:
            return copy.deepcopy(self._held[0])
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"Each run needs a copy of {self}, which failed: {error}") from error

    def built(
        self, build: Callable[..., object], first: object, seed: int, options: Mapping[str, object]
    ) -> object:
        """`build(first, **options)`, with the run's seed if it takes one."""
        if "seed" in parameters_of(build)[0]:
            options = {"seed": seed, **options}
        try:
            inspect.signature(build).bind(first, **options)
        except TypeError as error:
            call = ", ".join([repr(first), *(f"{key}={value!r}" for key, value in options.items())])
            raise ValueError(f"{self}({call}) cannot be called: {error}.") from error
        return build(first, **options)

    def pack(self) -> bytes:
        """With the user's modules inside, so that a worker needs no file and has no stale one."""
        # A module that is imported late and cannot be sent may yet be on the worker's disk.
        for late in inputs.late_modules(), set[str]():
            try:
                self._packed = self._packed or _by_value(self._held[0], self._modules, late)
                return self._packed
            except (TypeError, pickle.PicklingError) as error:
                cause = error
        raise ValueError(
            f"{self} cannot be sent to a worker: {cause}. Make that part inside a function, or "
            "use workers=1."
        ) from cause

    def __getstate__(self) -> dict[str, object]:
        # Unpickled only on use: doing so in the driver would rewrite the user's own classes.
        return vars(self) | {"_packed": self.pack(), "_held": []}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and (self.name, self.code) == (other.name, other.code)

    def __hash__(self) -> int:
        return hash(self.code)

    def __repr__(self) -> str:
        return self.name


def _built_again(part: object) -> object:
    """A Box2D or MuJoCo env is copied as a worker gets it: from its constructor's arguments."""
    return part.__reduce_ex__(5) if isinstance(part, EzPickle) else NotImplemented


def _by_value(thing: object, modules: set[str], late: set[str]) -> bytes:
    with ExitStack() as stack:
        for name in (modules | late) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps((thing, {name: sys.modules[name] for name in late})))


def name_of(thing: Any) -> str:
    kind = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{kind.__module__}:{kind.__qualname__}"


def parameters_of(build: Callable[..., object]) -> tuple[list[str], bool]:
    """The names of the arguments after the first, and whether it takes any others too."""
    rest = list(inspect.signature(build).parameters.values())[1:]
    named = [p.name for p in rest if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return named, any(p.kind is p.VAR_KEYWORD for p in rest)


def is_reference(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and ":" in value


def resolved(
    value: object, find: Callable[[str], object] = named_object
) -> tuple[object, str | None]:
    """The object that is meant, and its name if it was given as `module:name`."""
    if not is_reference(value):
        return value, None
    with inputs.files_read():  # What a module loads as it is imported is in its fingerprint.
        found = find(value)
    inputs.module_files({module_of(value), *Fingerprint(found).modules})
    return found, value.strip()
