"""Copies of a user's policy that have a memory of their own, and share all that is not memory."""

import io
import pickle
import random
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.sources.env_kinds import is_instance

# Generators above all, since copies of one would draw alike.
SHARED = (
    *(np.random.Generator, np.random.RandomState, random.Random, GlobalStreams),
    *(type, ModuleType, FunctionType, gym.Env, gym.Space, gym.vector.VectorEnv),
)
SHARED_IF_LOADED = (
    ("torch", "Generator"),
    ("torch.nn", "Parameter"),
    ("stable_baselines3.common.base_class", "BaseAlgorithm"),
)
CANNOT_PICKLE = (TypeError, RuntimeError, pickle.PickleError)


class _Writer(pickle.Pickler):
    """Unlike `deepcopy`, a pickler is asked about each part that it meets."""

    def __init__(self, policy: object) -> None:
        super().__init__(file := io.BytesIO())
        self.shared: list[Any] = []
        self.dump(policy)
        self.written = file.getvalue()

    def persistent_id(self, part: Any) -> int | None:
        # One of our own policies, if it has no memory, holds only weights and a random stream.
        is_ours = hasattr(type(part), "has_memory") and not part.has_memory
        if (
            is_ours
            or isinstance(part, SHARED)
            or any(is_instance(part, *each) for each in SHARED_IF_LOADED)
        ):
            self.shared.append(part)
            return len(self.shared) - 1
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, writer: _Writer) -> None:
        super().__init__(io.BytesIO(writer.written))
        self._shared = writer.shared

    def persistent_load(self, index: int) -> Any:
        return self._shared[index]


def separate_copy(policy: Any) -> Any:
    try:
        twin = _Reader(_Writer(policy)).load()
        if twin is policy:
            raise TypeError("a function keeps its memory outside itself")
    except CANNOT_PICKLE as error:
        raise ValueError(
            f"Each env needs its own copy of the policy, and {policy!r} cannot be copied: {error}. "
            "Use a single env, or make the policy an object that holds its memory in attributes."
        ) from error
    return twin


def contents(policy: object) -> bytes | None:
    """All that a copy would have of its own, to see whether a call changes it."""
    try:
        return _Writer(policy).written
    except CANNOT_PICKLE:
        return None


def out_of_training(module: Any) -> Any:
    """A torch module with dropout off and batch statistics still. The original is not changed."""
    if _training_layers(module):
        module = separate_copy(module)
        for layer in _training_layers(module):
            layer.eval()
    return module


def _training_layers(module: Any) -> list[Any]:
    kinds = ("torch.nn.modules.dropout", "torch.nn.modules.batchnorm")
    return [each for each in module.modules() if each.training and type(each).__module__ in kinds]
