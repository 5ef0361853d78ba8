"""What a user's callable holds: torch modules to put in eval mode, generators, and state."""

import csv
import io
import marshal
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium as gym
import numpy as np

from sketch_pe.core.own_code import is_own
from sketch_pe.core.pickling import (
    CONTAINERS,
    CannotCopy,
    Reader,
    generators_in,
    is_generator,
    parts_of,
)
from sketch_pe.core.seeds import seeded
from sketch_pe.sources.env_kinds import is_instance, is_vector
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.calling import is_module

if TYPE_CHECKING:
    from torch.nn import Module

# A container or an array beyond these sizes, such as a replay buffer, is not looked into.
LARGE_LENGTH, LARGE_BYTES = 1_000, 2**20
# Objects of these modules lead to another thread, process or store, which a copy would share.
CONNECTIONS = frozenset(
    {"_queue", "asyncio", "concurrent", "multiprocessing", "queue"}
    | {"socket", "sqlite3", "ssl", "subprocess", "threading"}
)
CSV_WRITER = type(csv.writer(io.StringIO()))


class Holdings:
    """All that a callable holds, in its state, its closure, its class and its globals.

    Attributes:
        modules: Its torch modules.
        generators: Those that it can draw from, but for the global ones.
        is_isolated: Whether a copy can be called with no effect on the original.
    """

    def __init__(self, function: object) -> None:
        self.modules: list[Module] = []
        self.is_isolated = True
        reader, parts, n_seen = Reader(self._is_left_out, own_code=True), [function], 0
        while parts:
            try:
                with warnings.catch_warnings(action="ignore"):
                    reader.dumps(parts)
            except CannotCopy:
                self.is_isolated = False
            shared = [part for _, part in reader.shared.values()][n_seen:]
            n_seen += len(shared)
            parts = [each for part in shared for each in self._inside(part)]
        self.generators = list(reader.generators.values())

    def _is_left_out(self, part: object) -> bool:
        if is_module(part):
            self.modules.append(part)
        return is_shared(part) or isinstance(part, Actor)

    def _inside(self, part: Any) -> Iterator[object]:
        """The networks and generators of a part that copies share, or what leads to them."""
        if isinstance(part, FunctionType | ModuleType | dict):
            return
        if isinstance(part, type):
            yield from (list(vars(each).values()) for each in part.__mro__ if is_own(each))
        elif isinstance(part, gym.Space):
            yield from (part.np_random, *generators_in(part))
        elif isinstance(part, gym.Env):
            held = parts_of(part, is_data)
            yield from (each for each in held if is_generator(each) or is_module(each))
            spaces = (getattr(part, name, None) for name in ("action_space", "observation_space"))
            yield from (part.np_random, *spaces)
        elif is_vector(part):
            yield from (part.action_space, getattr(part, "single_action_space", None))
        elif is_model(part):
            yield from (part.policy, part.action_space)
        elif is_instance(part, "torch", "ScriptMethod"):
            if getattr(part.owner, "training", False) and "training" in str(part.inlined_graph):
                raise ValueError(
                    "The policy holds a method of a scripted network that is in training mode. "
                    "Call the network's eval() first, or use the network in place of its method."
                )
        elif _is_connection(part) or (isinstance(part, Iterator) and not is_output(part)):
            self.is_isolated = False
        elif callable(part):
            yield getattr(part, "__dict__", {}).get("__wrapped__")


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
    kind = type(part)
    if kind in CONTAINERS or kind is np.ndarray:
        return is_large(part)
    if isinstance(part, type):
        return issubclass(part, gym.Env | gym.Space)
    if kind is FunctionType or kind is CellType or isinstance(part, np.dtype):
        return False
    if is_generator(part) or isinstance(part, seeded | gym.Env | gym.Space) or is_vector(part):
        return True
    if is_constant(part) or is_scripted(part) or is_output(part) or _is_connection(part):
        return True
    # A copy of what closes itself when it is collected would close the original's resource.
    if hasattr(kind, "__del__") and not is_own(kind.__del__):
        return True
    try:
        _ = kind in cloudpickle.Pickler.dispatch_table or part.__reduce_ex__(5)
    except Exception:
        return True
    return is_large(part)


def is_large(part: object) -> bool:
    if isinstance(part, np.ndarray):
        return part.nbytes > LARGE_BYTES
    return isinstance(part, dict | list | set | deque) and len(part) > LARGE_LENGTH


def holds_no_generator(part: object) -> bool:
    """Whether it is a part of a simulator, or a list of numbers, which is slow to search."""
    if type(part) is not list:
        return str(getattr(type(part), "__module__", "")).startswith(("Box2D.", "mujoco."))
    try:
        # It takes only numbers, text and arrays, at any depth. A JAX key would pass for an array.
        return len(part) > 8 and "jax" not in sys.modules and bool(marshal.dumps(part))
    except ValueError:
        return False


def is_data(part: object) -> bool:
    """Whether a search for generators and networks may pass it by."""
    return is_large(part) or is_constant(part) or holds_no_generator(part)


def is_scripted(part: object) -> bool:
    return is_instance(part, "torch.jit", "ScriptModule")


def is_output(part: object) -> bool:
    if isinstance(part, io.IOBase):
        return not part.closed and part.writable()
    return type(part) is CSV_WRITER or is_instance(part, "logging", "Logger")


def _is_connection(part: object) -> bool:
    return str(type(part).__module__).partition(".")[0] in CONNECTIONS
