"""Private copies of a user's env, and control of every random stream that they draw from."""

import copy
import random
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.private_names import SPACE_GENERATOR
from sketch_pe.envs import wrappers_of
from sketch_pe.envs.base import Env

# Wrappers that watch, draw or cut episodes short. None of them changes a value.
BYSTANDERS = {
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset"),
        *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    },
    "stable_baselines3": {"Monitor"},
}
PLAIN = (bool, int, float, str, np.generic, np.ndarray)
RANDOM = (np.random.Generator, np.random.RandomState, random.Random)
# Objects that a copy shares with its original.
SHARED = (type, ModuleType, FunctionType)
SEARCH_DEPTH = 3


class CannotCopy(ValueError):
    pass


def package_of(thing: object) -> str:
    return type(thing).__module__.partition(".")[0]


def is_bystander(wrapper: Env) -> bool:
    kind = type(wrapper)
    return "_only_watches" in vars(kind) or kind.__name__ in BYSTANDERS.get(package_of(wrapper), ())


def layers(env: Env) -> list[Env]:
    return [*wrappers_of(env), env.unwrapped]


def clone(env: Env, *, borrow_core: bool = False) -> Env:
    """An env with the same settings and no bystanders. Reset it before trusting its state."""
    try:
        twin = env.unwrapped if borrow_core else _clone_core(env.unwrapped)
        memo: dict[int, Any] = {id(env.unwrapped): twin}
        for wrapper in reversed(list(wrappers_of(env))):
            if not is_bystander(wrapper):
                twin = copy.deepcopy(wrapper, memo)
            memo[id(wrapper)] = twin
    except Exception as error:
        raise CannotCopy(
            f"The oracle works on copies, and {env} cannot be copied: {error!r}. "
            "Pass snapshot= and restore=, which let it borrow the env and put it back."
        ) from error
    # A space that was never seeded would seed itself from the clock on its first sample.
    twin.action_space.seed(0)
    return twin


def _clone_core(core: Env) -> Env:
    twin = object.__new__(type(core))
    memo: dict[int, Any] = {id(core): twin}
    for name, value in vars(core).items():
        if package_of(value) == "pygame" or name == "mujoco_renderer":
            memo[id(value)] = None
        elif name == "P" and package_of(core) == "gymnasium":
            memo[id(value)] = value  # Toy-text's transition table is large, and never changes.
    try:
        # Not deepcopy(core): for MuJoCo that builds a new env, and loses any edits to this one.
        vars(twin).update(copy.deepcopy(vars(core), memo))
    except Exception:
        # Box2D's worlds cannot be copied, but its envs can be built again from their arguments.
        twin = copy.deepcopy(core)
        settings = {name: value for name, value in vars(core).items() if isinstance(value, PLAIN)}
        vars(twin).update(copy.deepcopy(settings))
    if vars(twin).get("render_mode"):
        twin.render_mode = None
    return twin


def _random_sources(env: Env) -> dict[str, Any]:
    """The generators held by the env, its wrappers and their parts, by where they are."""
    found = {}
    holders: dict[str, Any] = {str(depth): layer for depth, layer in enumerate(layers(env))}
    seen = set(map(id, holders.values()))
    for _ in range(SEARCH_DEPTH):
        searched, holders = holders, {}
        for path, holder in searched.items():
            for name, value in vars(holder).items():
                if value is None or isinstance(value, PLAIN) or id(value) in seen:
                    continue
                seen.add(id(value))
                if isinstance(value, RANDOM):
                    found[f"{path}.{name}"] = value
                elif hasattr(value, "__dict__") and not isinstance(value, SHARED):
                    holders[f"{path}.{name}"] = value
    return found


def reseed(env: Env, seed: int) -> None:
    """Restart every stream that `env` may draw from. Call it only inside `streams_put_back`."""
    for path, source in ({"numpy": np.random, "python": random} | _random_sources(env)).items():
        key = zlib.crc32(path.encode())
        if isinstance(source, np.random.Generator):
            source.bit_generator.state = type(source.bit_generator)([seed, key]).state
        else:
            source.seed((seed + key) % 2**32)


@contextmanager
def streams_put_back(env: Env, seed: int) -> Iterator[None]:
    """Seed the streams that a policy may share with the caller, and put all back afterwards."""
    with ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for source in random, *_random_sources(env).values():
            if isinstance(source, np.random.Generator):
                stack.callback(setattr, source.bit_generator, "state", source.bit_generator.state)
            elif isinstance(source, np.random.RandomState):
                stack.callback(source.set_state, source.get_state())
            else:
                stack.callback(source.setstate, source.getstate())
        for space in _nested(env.action_space):
            stack.callback(setattr, space, SPACE_GENERATOR, getattr(space, SPACE_GENERATOR))
        env.action_space.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
        yield


def _nested(space: gym.Space[Any]) -> Iterator[gym.Space[Any]]:
    yield space
    parts = getattr(space, "spaces", ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _nested(part)
