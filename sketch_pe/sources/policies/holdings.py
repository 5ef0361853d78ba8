"""What a user's callable holds: torch modules to put in eval mode, and state to copy."""

import dis
import functools
import io
import os
import sys
import sysconfig
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from sketch_pe.core.pickling import CannotCopy, Pickled, generators_in, is_generator, parts_of
from sketch_pe.core.seeds import seeded
from sketch_pe.sources.env_kinds import is_instance, is_vector
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.calling import is_module

if TYPE_CHECKING:
    from torch.nn import Module

# A container or an array beyond these sizes, such as a replay buffer, is not looked into.
LARGE_LENGTH, LARGE_BYTES = 1_000, 2**20
# Objects of these modules lead to another thread or process, which a copy would not reach.
CONNECTIONS = frozenset(
    "_queue asyncio concurrent multiprocessing queue socket ssl subprocess threading".split()  # noqa: SIM905
)
LIBRARIES = (
    *(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[2]}{os.sep}",
    "<frozen",
)
UNSET = object()


class Variable(NamedTuple):
    """State that a pickle leaves out: a global of a function, or an attribute of shared code."""

    owner: Any
    name: str
    is_global: bool = False

    def get(self) -> object:
        if self.is_global:
            return self.owner.__globals__.get(self.name, UNSET)
        return getattr(self.owner, self.name)

    def swap(self, value: object) -> object:
        old = self.get()
        if not self.is_global:
            setattr(self.owner, self.name, value)
        elif value is UNSET:
            self.owner.__globals__.pop(self.name, None)
        else:
            self.owner.__globals__[self.name] = value
        return old


class Holdings:
    """What can be reached from a callable, through its state and the names that its code uses.

    Attributes:
        modules: Its torch modules.
        generators: Those that it can draw from, but for the global ones.
        variables: Where it can keep state outside itself.
        is_isolated: Whether a copy can be called with no effect on the original.
    """

    def __init__(self, function: object) -> None:
        self.modules: list[Module] = []
        self.generators: list[object] = []
        self.variables: list[Variable] = []
        self.is_isolated = True
        self._seen: dict[object, object] = {}
        self._names: set[str] = set()
        self._shared: set[int] = set()
        parts = [function]
        while parts:
            parts = [further for part in self._new(parts) for further in self._note(part)]

    def _new(self, parts: list[object]) -> list[object]:
        met = list(parts)

        def is_left_out(part: object) -> bool:
            met.append(part)
            return is_shared(part) or isinstance(part, Actor)

        try:
            shared = pickled(parts, is_left_out).shared
        except CannotCopy:
            self.is_isolated, shared = False, []
        self._shared = {id(part) for part in shared}
        new = {id(part): part for part in met + shared if id(part) not in self._seen}
        self._seen |= new.items()
        return list(new.values())

    def _note(self, part: Any) -> Iterator[object]:
        """Yields what the pickler does not reach from this part."""
        if is_module(part):
            self.modules.append(part)
        if id(part) not in self._shared and not isinstance(part, FunctionType):
            return
        if is_generator(part):
            self.generators.append(part)
        elif isinstance(part, FunctionType):
            yield from self._note_function(part)
        elif isinstance(part, gym.Space):
            yield from (part.np_random, *generators_in(part))
        elif isinstance(part, gym.Env):
            held = parts_of(part, lambda each: is_large(each) or is_constant(each))
            yield from (each for each in held if is_generator(each) or is_module(each))
            spaces = (getattr(part, name, None) for name in ("action_space", "observation_space"))
            yield from (part.np_random, *spaces)
        elif is_vector(part):
            yield from (part.action_space, getattr(part, "single_action_space", None))
        elif is_model(part):
            yield from (part.policy, part.action_space)
        elif is_instance(part, "torch", "ScriptMethod"):
            from torch.jit._recursive import wrap_cpp_module

            yield wrap_cpp_module(part.owner)  # type: ignore[no-untyped-call]
        elif isinstance(part, type):
            own = (each for each in part.__mro__ if _is_users(sys.modules.get(each.__module__)))
            yield from (value for each in own for value in vars(each).values())
        elif isinstance(part, ModuleType):
            for name in sorted(self._names & vars(part).keys()) if _is_users(part) else ():
                yield self._keep(Variable(part, name))
        elif isinstance(part, property):
            yield part.fget
        elif isinstance(part, staticmethod | classmethod) or (
            callable(part) and "__wrapped__" in getattr(part, "__dict__", ())
        ):
            yield part.__wrapped__
        elif _is_connection(part) or (isinstance(part, Iterator) and not is_output(part)):
            self.is_isolated = False
        elif _is_users_object(part):
            # It cannot be copied whole, but its attributes can.
            yield from (type(part), self._keep(Variable(part, "__dict__")))

    def _note_function(self, function: FunctionType) -> Iterator[object]:
        is_users = not function.__code__.co_filename.startswith(LIBRARIES)
        if is_users:
            used, assigned, attributes = _names_in(function.__code__)
            self._names |= attributes
            for name in sorted(assigned | (used & function.__globals__.keys())):
                yield self._keep(Variable(function, name, is_global=True))
        if id(function) not in self._shared:
            return
        if not is_users:
            # A library's decorator, such as torch.no_grad().
            yield vars(function).get("__wrapped__")
            return
        for name in "__defaults__", "__kwdefaults__", "__dict__":
            if getattr(function, name):
                yield self._keep(Variable(function, name))
        for cell in function.__closure__ or ():
            if cell != CellType():
                yield self._keep(Variable(cell, "cell_contents"))

    def _keep(self, variable: Variable) -> object:
        owner, name, is_global = variable
        value, key = variable.get(), (id(owner.__globals__ if is_global else owner), name)
        if key not in self._seen and not isinstance(value, ModuleType | type):
            self._seen[key] = variable
            self.variables.append(variable)
        return value


def pickled(thing: object, shared: Callable[[object], bool]) -> Pickled:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Pickled(thing, shared)


def is_model(thing: object) -> bool:
    return is_instance(thing, "stable_baselines3.common.base_class", "BaseAlgorithm")


def is_constant(part: object) -> bool:
    """Whether it is weights or a whole model, which acting does not change."""
    return (
        is_instance(part, "torch.nn", "Parameter")
        or is_instance(part, "stable_baselines3.common.policies", "BasePolicy")
        or is_model(part)
    )


def is_shared(part: Any) -> bool:
    """Whether a pickle leaves it out. Generators are shared, since copies would draw alike."""
    if type(part) in (dict, list, tuple, set, deque, np.ndarray):
        return is_large(part)
    if isinstance(part, FunctionType | CellType):
        return False
    if is_generator(part) or isinstance(part, seeded | gym.Env | gym.Space) or is_vector(part):
        return True
    if is_scripted(part):
        return True
    # A copy of what closes itself when it is collected would close the original's resource.
    if is_constant(part) or hasattr(type(part), "__del__") or _is_connection(part):
        return True
    try:
        part.__reduce_ex__(5)
    except Exception:
        return True
    return is_large(part)


def is_large(part: object) -> bool:
    if isinstance(part, np.ndarray):
        return part.nbytes > LARGE_BYTES and part.flags.writeable
    return isinstance(part, dict | list | set | deque) and len(part) > LARGE_LENGTH


def is_scripted(part: object) -> bool:
    return is_instance(part, "torch.jit", "ScriptModule")


def _is_connection(part: object) -> bool:
    return str(type(part).__module__).partition(".")[0] in CONNECTIONS


def is_output(part: object) -> bool:
    return isinstance(part, io.IOBase) and not part.closed and part.writable()


def _is_users(module: ModuleType | None) -> bool:
    path = getattr(module, "__file__", None)
    return not path.startswith(LIBRARIES) if path else module is sys.modules.get("__main__")


def _is_users_object(part: object) -> bool:
    has_own_copy = isinstance(part, Actor) or is_module(part) or is_large(part)
    is_users = _is_users(sys.modules.get(type(part).__module__))
    return is_users and hasattr(part, "__dict__") and not has_own_copy


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals that it reads, those that it assigns, and every name that it looks up."""
    steps = list(dis.get_instructions(code))
    used = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    found = used, assigned, set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for names, more in zip(found, _names_in(inner), strict=True):
                names |= more
    return found
