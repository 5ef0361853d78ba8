"""Keeping the oracle's steps out of whatever records or shows the user's."""

import builtins
import csv
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, FrameType, FunctionType, MethodType
from typing import Any

import gymnasium as gym

from sketch_pe.envs import wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.oracle.objects import MISSING, Kind, Place, in_library, kind_of, mentions, package_of

# Wrappers that watch, draw or cut episodes short. None of them changes a reward or an observation.
BYSTANDERS = {
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset"),
        *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    },
    "stable_baselines3": {"Monitor"},
    "minari": {"DataCollector"},
}
# These keep an episode's totals, which a wrapper above may read under these names.
TOTALS = ("episode", "episode_returns", "episode_lengths")
TOTALLERS = {"RecordEpisodeStatistics", "Monitor"}
# Their files are caches, which they read back.
CACHE_WRITERS = {"importlib", "numba", "torch", "jax", "matplotlib"}
LOCKS = (type(threading.Lock()), type(threading.RLock()))


def is_bystander(wrapper: Env) -> bool:
    """A subclass is one too, unless it has a `step` or `reset` of its own."""
    if "step" in vars(wrapper) or "reset" in vars(wrapper):
        return False
    for cls in type(wrapper).__mro__:
        known = BYSTANDERS.get(package_of(cls), ())
        if "_only_watches" in vars(cls) or cls.__name__ in known:
            return True
        if "step" in vars(cls) or "reset" in vars(cls):
            return False
    return False


def needed_layers(env: Env) -> list[Env]:
    """The wrappers that can bear on a value, outermost first, and then the unwrapped env."""
    kept: list[Env] = []
    for wrapper in wrappers_of(env):
        is_read = type(wrapper).__name__ in TOTALLERS and any(speaks_of(w, *TOTALS) for w in kept)
        if is_read or isinstance(wrapper, gym.wrappers.TimeLimit) or not is_bystander(wrapper):
            kept.append(wrapper)
    return [*kept, env.unwrapped]


def speaks_of(wrapper: Env, *names: str) -> bool:
    """Whether the code of a user's wrapper names any of these attributes or keys."""
    return any(
        isinstance(method, FunctionType) and not mentions(method.__code__).isdisjoint(names)
        for cls in type(wrapper).__mro__
        if not in_library(package_of(cls))
        for method in vars(cls).values()
    )


class Sink(io.IOBase):
    """A file that keeps nothing."""

    name = os.devnull

    def write(self, data: Any) -> int:
        return len(data)


def stand_in(place: Place) -> Any:
    """What to use in place of a file, logger or window. MISSING for anything else."""
    thing, package, name = place.value, package_of(place.value), type(place.value).__name__
    if place.key == "viewer" or (package == "gymnasium" and name.endswith("Viewer")):
        return None
    if isinstance(thing, BuiltinMethodType | MethodType):
        owner = stand_in(Place(place.path, thing.__self__))
        return MISSING if owner is MISSING else getattr(owner, thing.__name__, MISSING)
    if kind_of(thing) is not Kind.OPAQUE:
        return MISSING
    if package == "pygame" and name in ("Surface", "Clock", "Font"):
        return _spare_surface(thing) if name == "Surface" else thing
    if isinstance(thing, logging.Logger):
        return logging.Logger(thing.name, logging.CRITICAL + 1)
    if isinstance(thing, csv.DictWriter):
        return csv.DictWriter(Sink(), thing.fieldnames, extrasaction="ignore")
    if package == "_csv" and name == "writer":
        return csv.writer(Sink())
    if isinstance(thing, Sink) or any(thing is each for each in (sys.stdout, sys.stderr)):
        return thing
    # A pipe or a socket may lead to a simulator, and a buffer in memory can be copied.
    is_file = hasattr(thing, "seekable") and not isinstance(thing, io.StringIO | io.BytesIO)
    is_log = is_file and (thing.closed or (thing.writable() and thing.seekable()))
    return Sink() if is_log else MISSING


def _spare_surface(surface: Any) -> Any:
    try:
        return surface.copy()
    except RuntimeError:  # Its window has been closed.
        return None


@contextmanager
def files_muted() -> Iterator[None]:
    """In this thread, what a wrapper opens to write, or an env to append to, is the null device.

    An env's other files may be how it talks to a simulator, so they are left alone.
    """
    real_open, thread = builtins.open, threading.get_ident()

    def muted_open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() == thread and set(mode) & set("wax") and not isinstance(file, int):
            layer = _stepping_layer(sys._getframe(1))
            if isinstance(layer, gym.Wrapper) or (layer is not None and "a" in mode):
                file, mode = os.devnull, mode.replace("x", "w")
        return real_open(file, mode, *arguments, **options)

    builtins.open = io.open = muted_open
    try:
        yield
    finally:
        builtins.open = io.open = real_open


def _stepping_layer(frame: FrameType | None) -> Env | None:
    """The env or wrapper whose `step` or `reset` is the nearest caller."""
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in CACHE_WRITERS:
        owner = frame.f_locals.get("self") if frame.f_code.co_name in ("step", "reset") else None
        if isinstance(owner, gym.Env):
            return owner
        frame = frame.f_back
    return None
