"""Whatever still refers to the user's env is shown the copy that is being stepped.

A policy that reads its mask from the env, or a reward function that closes over it, holds the
user's own object, and no copying can change that. So while the oracle runs, and in its thread
alone, the attributes of that object are those of the copy.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from sketch_pe.envs.base import Env
from sketch_pe.oracle.objects import MISSING, own_attribute


class Forwarding(threading.local):
    """What this thread sees through the user's env.

    Attributes:
        layers: Those of the copy that is being stepped, or none.
        reads: How often that copy's state has been read through the user's env.
    """

    def __init__(self) -> None:
        self.layers: list[Env] = []
        self.reads = 0
        self.originals: list[Env] = []
        self.places: dict[int, int] = {}
        self.spaces: dict[int, Any] = {}

    def counterpart(self, original: object) -> Any:
        layers, index = self.layers, self.places.get(id(original))
        return layers[index] if layers and index is not None else None

    def as_users(self, value: Any) -> Any:
        """A copy's layers and spaces are never handed out, lest the caller keep them."""
        if id(value) in self.spaces:
            return self.spaces[id(value)]
        for own, twin in zip(self.originals, self.layers, strict=True):
            if value is twin:
                return own
        self.reads += value is not None
        return value


FORWARDING = Forwarding()


@contextmanager
def forwarded(originals: list[Env], spaces: dict[int, Any]) -> Iterator[None]:
    """`spaces` takes the id of each space in the copies to the user's own."""
    with ExitStack() as stack:
        stack.callback(vars(FORWARDING).update, dict(vars(FORWARDING)))
        FORWARDING.originals, FORWARDING.layers, FORWARDING.spaces = originals, [], spaces
        FORWARDING.places = {id(layer): index for index, layer in enumerate(originals)}
        for layer in originals:
            cls: Any = type(layer)
            # A class written in C cannot be swapped. The trial then shows whether that matters.
            with suppress(TypeError):
                object.__setattr__(layer, "__class__", _forwarding_class(cls))
                stack.callback(object.__setattr__, layer, "__class__", cls)
        yield


@functools.lru_cache(256)
def _forwarding_class(cls: Any) -> type:
    def get(self: Any, name: str) -> Any:
        twin = FORWARDING.counterpart(self)
        if twin is not None and name in ("action_space", "observation_space"):
            return FORWARDING.as_users(getattr(twin, name))
        if twin is not None and name.startswith("__"):
            FORWARDING.reads += name != "__class__"
            return getattr(twin, name)
        value = MISSING if twin is None else own_attribute(twin, name)
        if value is not MISSING:
            return FORWARDING.as_users(value)
        # Methods and properties are the class's own, and come back here for what they read.
        return cls.__getattribute__(self, name)

    def put(self: Any, name: str, value: Any) -> None:
        twin = FORWARDING.counterpart(self)
        cls.__setattr__(self if twin is None else twin, name, value)

    members = {"__getattribute__": get, "__setattr__": put, "__module__": cls.__module__}
    return type(cls)(cls.__name__, (cls,), members | {"__slots__": ()})  # type: ignore[no-any-return]
