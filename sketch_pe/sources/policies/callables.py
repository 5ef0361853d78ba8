"""A user's callable with its modules in eval mode, and copies of it."""

import copy
import csv
import functools
import inspect
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch_pe.core.pickling import Pickled
from sketch_pe.core.types import Observation
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.calling import Caller
from sketch_pe.sources.policies.holdings import (
    CSV_WRITER,
    Holdings,
    is_large,
    is_output,
    is_scripted,
    is_shared,
)

if TYPE_CHECKING:
    from torch.nn import Module

# A trial may read an array of more bytes than this, such as a replay buffer, but gets no copy.
HUGE_BYTES = 2**24
ROW_BYTES = 2**10


class UserCallable:
    """A user's callable, or a copy of one. Inside this context, its `modules` are in eval mode."""

    # The modes that are switched belong to every thread.
    _lock = threading.RLock()

    def __init__(self, function: Callable[..., Any], modules: "list[Module] | None" = None) -> None:
        self.function = function
        if modules is None:
            modules = Holdings(function).modules if "torch" in sys.modules else []
        layers = {id(layer): layer for module in modules for layer in module.modules()}
        training = (each for each in layers.values() if getattr(each, "training", False))
        self._switches = list(map(_mode_switch, training))
        self.needs_context = bool(self._switches)

    def __reduce__(self) -> tuple[object, ...]:
        # Where it is loaded, its globals may be other objects, so the modules are sought again.
        return UserCallable, (self.function, None if self._switches else [])

    def action(self, caller: Caller, observation: Observation) -> Any:
        if not self.needs_context:
            return caller.action(self.function, observation)
        with self as function:
            return caller.action(function, observation)

    def __enter__(self) -> Callable[..., Any]:
        if self._switches:
            self._lock.acquire()
        for switch in self._switches:
            switch(False)
        return self.function

    def __exit__(self, *error: object) -> None:
        try:
            for switch in self._switches:
                switch(True)
        finally:
            if self._switches:
                self._lock.release()


class PolicyCopier:
    """Makes copies of a callable that have their own state, and share its weights and generators.

    A `trial` copy prints and logs nothing, and has its own copies of our policies.

    Raises:
        CannotCopy: If it cannot be pickled.
    """

    def __init__(self, function: Callable[..., Any], holdings: Holdings, *, trial: bool) -> None:
        self._modules, self._trial = holdings.modules, trial
        with warnings.catch_warnings(action="ignore"):
            self._pickled = Pickled((function, self._modules), self.shares, own_code=True)
        self._replaced = [each for each in self._pickled.shared if self._is_replaced(each)]

    def shares(self, part: object) -> bool:
        if isinstance(part, Actor):
            return self._trial or not part.has_memory
        return is_shared(part)

    def __call__(self) -> tuple[UserCallable, list[Any]]:
        """A copy, and the parts that it has in place of those that were not pickled."""
        stand_ins = {id(part): self._stand_in(part) for part in self._replaced}
        function, modules = self._pickled.load(stand_ins, QUIET if self._trial else None)
        # It may still call some of the original's modules, as through a cache.
        return UserCallable(function, modules + self._modules), list(stand_ins.values())

    def _is_replaced(self, part: object) -> bool:
        if isinstance(part, np.ndarray):
            return part.flags.writeable
        for_trial = self._trial and (isinstance(part, Actor) or is_output(part))
        return for_trial or is_large(part) or is_scripted(part)

    def _stand_in(self, part: Any) -> object:
        if self._trial and isinstance(part, np.ndarray) and part.nbytes > HUGE_BYTES:
            return np.broadcast_to(part, part.shape, subok=True)
        if is_large(part):
            return _copy_with_rows(part)
        if is_scripted(part):
            return copy.deepcopy(part)
        if isinstance(part, Actor):
            return part.seeded(0)
        if isinstance(part, logging.Logger):
            return logging.Logger(part.name, sys.maxsize)
        if type(part) is CSV_WRITER:
            return csv.writer(io.StringIO())
        return io.StringIO() if isinstance(part, io.TextIOBase) else io.BytesIO()


def _copy_with_rows(table: Any) -> Any:
    """A large table's rows may be written to as well, as counts of visits are."""
    own = copy.copy(table)
    if isinstance(own, dict | list):
        for key, row in table.items() if isinstance(own, dict) else enumerate(table):
            # What holds anything else, or whole observations, is taken for a store of data.
            if not (isinstance(row, dict | list | np.ndarray) and sys.getsizeof(row) <= ROW_BYTES):
                break
            own[key] = row.copy()
    return own


def _open_quietly(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    return open(os.devnull if "a" in mode else file, mode, *arguments, **options)  # noqa: PTH123


# A trial copy finds these among its own globals. Nothing else sees them.
QUIET = {"print": lambda *arguments, **options: None, "open": _open_quietly}


def _mode_switch(layer: "Module") -> Callable[[bool], object]:
    """`layer.train`, less its walk through the children, which would cost more than a step."""
    if "training" not in vars(layer):
        return functools.partial(setattr, layer, "training")
    train = type(layer).train
    overrides = train is not sys.modules["torch.nn"].Module.train
    if overrides and list(inspect.signature(train).parameters)[1:] == ["mode"]:
        return functools.partial(_own_switch, layer)
    return functools.partial(vars(layer).__setitem__, "training")


def _own_switch(layer: "Module", training: bool) -> None:
    """Its children are switched one by one, so that one that was in eval mode stays in it."""
    children = [(each, each.training) for each in layer.modules() if each is not layer]
    layer.train(training)
    for child, mode in children:
        child.training = mode
