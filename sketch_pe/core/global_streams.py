"""Seeding the global generators that a user's code may draw from, and leaving no trace."""

import random
import sys
from typing import Any

import numpy as np

from sketch_pe.core.seeds import derive_seed


class GlobalStreams:
    """A context in which NumPy's, Python's and torch's global generators follow `seed`.

    On the way out, the caller's streams are put back. Entered again, it goes on where it stopped.
    With no seed it does nothing.
    """

    def __init__(self, seed: int | None) -> None:
        self._seed, self._depth = seed, 0
        self._own: dict[str, Any] = {}
        self._callers: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1 or self._seed is None:
            return
        for name, (get, put, seed) in _generators().items():
            self._callers[name] = get()
            if name in self._own:
                put(self._own[name])
            else:
                seed(derive_seed(self._seed, name) % 2**32)

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if self._depth == 0 and self._callers:
            for name, (get, put, _) in _generators().items():
                if name in self._callers:
                    self._own[name] = get()
                    put(self._callers.pop(name))


def _generators() -> dict[str, tuple[Any, Any, Any]]:
    """How to read, set and seed each. Torch has some only once it is loaded."""
    found: dict[str, tuple[Any, Any, Any]] = {
        "numpy": (np.random.get_state, np.random.set_state, np.random.seed),
        "python": (random.getstate, random.setstate, random.seed),
    }
    if torch := sys.modules.get("torch"):
        for each in torch.default_generator, *torch.cuda.default_generators:
            found[str(each.device)] = each.get_state, each.set_state, each.manual_seed
    return found
