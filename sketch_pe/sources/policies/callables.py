"""A user's callable with its modules in eval mode, and copies of it."""

import copy
import functools
import inspect
import io
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.holdings import (
    Holdings,
    Variable,
    is_large,
    is_output,
    is_scripted,
    is_shared,
    pickled,
)

if TYPE_CHECKING:
    from torch.nn import Module


class UserCallable:
    """A user's callable, or a copy of one. Call `function` only inside this context.

    There its torch modules are in eval mode, and a copy has its own values of the variables.
    """

    # The modes and variables that are switched belong to every thread.
    _lock = threading.RLock()

    def __init__(
        self,
        function: Callable[..., Any],
        modules: "list[Module] | None" = None,
        values: list[tuple[Variable, object]] | None = None,
    ) -> None:
        self.function, self.values = function, values or []
        if modules is None:
            modules = Holdings(function).modules if "torch" in sys.modules else []
        layers = {id(layer): layer for module in modules for layer in module.modules()}
        self._training = [each for each in layers.values() if getattr(each, "training", False)]
        self._switches = [_mode_switch(layer) for layer in self._training]
        self.needs_context = bool(self._training or self.values)

    def __reduce__(self) -> tuple[object, ...]:
        # Where it is loaded, its globals may be other objects, so the modules are sought again.
        return UserCallable, (self.function, None if self._training else [], self.values)

    def __enter__(self) -> Callable[..., Any]:
        self._lock.acquire()
        self._switch(training=False)
        return self.function

    def __exit__(self, *error: object) -> None:
        try:
            self._switch(training=True)
        finally:
            self._lock.release()

    def _switch(self, training: bool) -> None:
        for switch in self._switches:
            switch(training)
        if self.values:
            self.values = [(variable, variable.swap(value)) for variable, value in self.values]


class PolicyCopier:
    """Makes copies of a callable that have their own state, and share its weights and generators.

    A `trial` copy writes to no open file, and has its own copies of our policies.

    Raises:
        CannotCopy: If it cannot be pickled.
    """

    def __init__(self, function: Callable[..., Any], holdings: Holdings, *, trial: bool) -> None:
        self._holdings, self._trial = holdings, trial
        values = [variable.get() for variable in holdings.variables]
        self._pickled = pickled((function, holdings.modules, values), self.shares)

    def shares(self, part: object) -> bool:
        if isinstance(part, Actor):
            return self._trial or not part.has_memory
        return is_shared(part)

    def __call__(self) -> tuple[UserCallable, list[Any]]:
        """A copy, and the parts that it has in place of those that were not pickled."""
        parts = ((part, self._stand_in(part)) for part in self._pickled.shared)
        stand_ins = {id(part): own for part, own in parts if own is not part}
        function, modules, values = self._pickled.load(stand_ins)
        variables = list(zip(self._holdings.variables, values, strict=True))
        # It may still reach some of the original's modules, as through its class.
        duplicate = UserCallable(function, modules + self._holdings.modules, variables)
        return duplicate, list(stand_ins.values())

    def _stand_in(self, part: object) -> object:
        if is_large(part):
            return copy.copy(part)
        if is_scripted(part):
            return copy.deepcopy(part)
        if self._trial and isinstance(part, Actor):
            return part.seeded(0)
        if self._trial and is_output(part):
            return io.StringIO() if isinstance(part, io.TextIOBase) else io.BytesIO()
        return part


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
