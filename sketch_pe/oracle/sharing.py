"""The parts of an env and of a policy that all copies and snapshots can share."""

import functools
import io
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sketch_pe.core.pickling import (
    CannotCopy,
    PartTest,
    Pickled,
    Reduction,
    checksum,
    is_generator,
    parts_of,
)
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import is_mutable, is_whole, slot_values
from sketch_pe.oracle.simulators import is_mujoco_model, setter_of
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.behaviour import BehaviourPolicy
from sketch_pe.sources.policies.holdings import CSV_WRITER, is_constant, is_large

# Anything smaller is as quick to copy as to keep track of. Arrays are the quicker to copy.
SMALLEST_PICKLE, SMALLEST_ARRAY = 2**11, 2**16
DISPLAYS = (
    *(("pygame", "Surface"), ("pygame.time", "Clock"), ("pygame.font", "Font")),
    ("gymnasium.envs.mujoco.mujoco_rendering", "BaseRender"),
)


def is_output(part: object) -> bool:
    """Whether it is a file that is written to, or a display."""
    if part is sys.stdout or part is sys.stderr:
        return True
    if isinstance(part, io.IOBase):
        # A pipe or a socket may lead to a simulator, and a buffer in memory can be copied.
        return part.closed or (part.writable() and not part.readable() and part.seekable())
    kind: type = type(part)
    return kind is CSV_WRITER or _is_display(kind)


@functools.lru_cache(1024)
def _is_display(kind: type) -> bool:
    known = (getattr(sys.modules.get(module), name, ()) for module, name in DISPLAYS)
    return any(issubclass(kind, each) for each in known)


def refuse_files(part: object) -> Reduction:
    """For `Pickled`. A file that is read has a position, which could not be put back."""
    if isinstance(part, io.TextIOWrapper):
        raise CannotCopy(f"it reads {part!r}")
    return NotImplemented


class SharedParts:
    """Called on a part of an env, it says whether that is left out of copies and snapshots.

    Spaces and outputs are, and so are tables: large parts that have not been seen to change.
    """

    def __init__(self, bypassed: list[Env]) -> None:
        self.bypassed = {id(each): each for each in bypassed}
        self._tables: list[tuple[object, bytes, list[object]]] = []
        self._ids = set(self.bypassed)

    def __call__(self, part: object) -> bool:
        if id(part) in self._ids:
            return True
        if type(part) in (dict, list, tuple, np.ndarray):
            return False
        return isinstance(part, gym.Space | EnvSpec) or is_output(part)

    def find_tables(self, layers: list[Env]) -> None:
        """Among the attributes of these layers and of any env inside them, and all arrays."""
        parts = parts_of(layers, lambda part: self(part) or is_whole(part))
        envs = [part for part in parts if isinstance(part, gym.Env) and not self(part)]
        held = [each for env in envs for each in (*vars(env).values(), *slot_values(env).values())]
        for part in map(owner_of, held + [part for part in parts if isinstance(part, np.ndarray)]):
            if not self(part) and _could_be_table(part):
                inside = parts_of(part, is_whole)
                self._tables.append((part, checksum(part), inside))
                self._ids |= set(map(id, inside))

    def drop_changed_tables(self) -> bool:
        """Return whether there were any."""
        kept = [table for table in self._tables if checksum(table[0]) == table[1]]
        changed, self._tables = len(kept) < len(self._tables), kept
        self._ids = {id(part) for *_, inside in kept for part in inside} | set(self.bypassed)
        return changed


def _could_be_table(part: object) -> bool:
    def is_live(each: object) -> bool:
        return isinstance(each, gym.Env | gym.Space | EnvSpec) or bool(setter_of(each))

    if is_mujoco_model(part):
        return True
    try:
        pickled = Pickled(part, lambda each: is_live(each) or is_whole(each))
    except CannotCopy:
        return False
    if pickled.generators or any(map(is_live, pickled.shared)):
        return False
    in_arrays = sum(getattr(each, "nbytes", 0) for each in pickled.shared if is_whole(each))
    return len(pickled.data) >= SMALLEST_PICKLE or in_arrays >= SMALLEST_ARRAY


def owner_of(part: Any) -> Any:
    """The array whose memory a view shows. Anything else is its own."""
    while isinstance(part, np.ndarray) and isinstance(part.base, np.ndarray):
        part = part.base
    return part


class PolicyParts:
    """Tells a policy's own parts from those of the env.

    Attributes:
        holds_env: Whether it holds the env or a changing part of it, and so must act in no copy.
    """

    def __init__(self, actor: Actor, layers: list[Env], shared: SharedParts) -> None:
        parts = parts_of(layers, lambda part: shared(part) or is_whole(part))
        own = (owner_of(part) for part in parts if is_mutable(part) and not shared(part))
        self._of_env = {id(part): part for part in own} | shared.bypassed
        self._shared = shared
        held = parts_of(actor, either(self.is_foreign, is_whole))
        self._held = {id(part): part for part in held}
        # Batches need copies, and are worth the risk of having to start again.
        if not actor.batched:
            held += parts_of(actor, either(self.is_not_memory, is_whole), own_code=True)
        self.holds_env = any(map(self._is_of_env, held))

    def is_foreign(self, part: object) -> bool:
        """Whether a part that the policy holds is the env's, or is constant."""
        # The built-in policies read only the env that `playing_in` gives them.
        fixed = is_constant(part) or isinstance(part, BehaviourPolicy) or self._shared(part)
        return fixed or self._is_of_env(part)

    def is_not_memory(self, part: object) -> bool:
        is_data = is_large(part) and id(part) not in self._held
        return is_data or self.is_foreign(part) or is_generator(part)

    def _is_of_env(self, part: object) -> bool:
        return id(owner_of(part)) in self._of_env


def either(first: PartTest, second: PartTest) -> PartTest:
    return lambda part: first(part) or second(part)
