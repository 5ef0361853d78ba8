"""The decorator behind every compiled function, with a disk cache that cannot go stale."""

import functools
import gc
import hashlib
import inspect
import logging
import multiprocessing
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core import event
from numba.core.codegen import get_host_cpu_features

from sketch_pe.core.files import cache_folder
from sketch_pe.core.numerics.compiling import Constant as Constant
from sketch_pe.core.numerics.compiling import KernelCache, helper
from sketch_pe.core.private_names import NUMBA_UNCOUNTED, set_cache

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[2]
# Blanket fastmath would let the compiler assume that NaN never occurs.
OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
# Counting references to the arrays that small helpers pass around would take most of a step.
UNCOUNTED = {"forceinline": True} | NUMBA_UNCOUNTED
# As Numba chooses them.
CPU_NAME = numba.config.CPU_NAME or get_host_cpu_name()
CPU_FEATURES = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = get_host_cpu_features()
IMPORT = re.compile(rb"^ *(?:from|import) sketch_pe\.([\w.]+)", re.MULTILINE)


@functools.cache
def _source(path: str) -> tuple[bytes, list[str]]:
    """A file's hash, and the package's files that it imports. A folder stands for all in it."""
    text, files = Path(path).read_bytes(), []
    for name in IMPORT.findall(text):
        files += _files_of(name)
    return hashlib.sha256(text).digest(), files


@functools.cache
def _files_of(module: bytes) -> list[str]:
    target = PACKAGE.joinpath(*module.decode().split("."))
    return sorted(map(str, target.glob("*.py"))) if target.is_dir() else [f"{target}.py"]


@functools.cache
def code_digest(path: Path) -> str:
    """A hash of a file, and of all in the package that it imports, however indirectly."""
    files = [str(path)]
    for each in files:
        files += [new for new in dict.fromkeys(_source(each)[1]) if new not in files]
    return hashlib.sha256(b"".join(_source(each)[0] for each in files)).hexdigest()


@functools.cache
def _cache_for(*paths: Path) -> Path | None:
    """Numba sees edits to a kernel's own file only, and lets processors race for its file names."""
    if not all(path.is_file() for path in paths):
        return None
    digests = [*map(code_digest, paths)]
    facts = (numba.__version__, numba.config.BOUNDSCHECK, CPU_NAME, CPU_FEATURES, digests)
    return cache_folder("kernels", hashlib.sha256(repr(facts).encode()).hexdigest()[:16])


class _Compiling(event.Listener):  # type: ignore[misc]
    """Numba sends these events around each kernel that it does not find cached."""

    def __init__(self) -> None:
        self._has_told, self._was_collecting = False, list[bool]()

    def on_start(self, started: event.Event) -> None:
        self._was_collecting.append(gc.isenabled())
        if not str(started.data["dispatcher"].py_func.__module__).startswith("sketch_pe."):
            return
        # Compiling makes so many objects that the collector would take a tenth of the time.
        gc.disable()
        # Workers keep quiet, or a sweep would say it once for each.
        if not self._has_told and multiprocessing.parent_process() is None:
            self._has_told = True
            later = "Later runs use a cache."
            if cache_folder("kernels") is None:
                later = "To do so only once, set SKETCH_PE_CACHE to a writable folder."
            logging.getLogger("sketch_pe").warning(
                "sketch_pe is compiling for this machine, which takes some seconds. %s", later
            )

    def on_end(self, ended: event.Event) -> None:
        if self._was_collecting and self._was_collecting.pop():
            gc.enable()


event.register("numba:compile", _Compiling())


def compiled(function: Function, parts: Sequence[Any] = (), **options: Any) -> Function:
    """Compile `function` on first use, cached where possible. It calls the functions `parts`."""
    dispatcher = numba.njit(**(OPTIONS | options))(function)
    cache = _cache_for(*(Path(each.__code__.co_filename) for each in (function, *parts)))
    # What a part encloses is in no file.
    if cache is not None and not any(each.__closure__ for each in parts):
        users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache)
        try:
            set_cache(dispatcher, KernelCache(function))
        finally:
            numba.config.CACHE_DIR = users_cache
    return cast(Function, dispatcher)


def specialised(loop: Function, kernels: dict[str, Any], **options: Any) -> Function:
    """Compile a copy of `loop` that finds these kernels as its globals.

    Passed as arguments they could not be inlined, and would cost microseconds to hand over.
    """
    parts = [inspect.unwrap(each) for each in kernels.values()]
    names = repr(
        [(each.__module__, each.__qualname__, each.__code__.co_firstlineno) for each in parts]
    )
    copy = FunctionType(loop.__code__, loop.__globals__ | kernels)
    copy.__qualname__ = f"{loop.__name__}_{hashlib.sha256(names.encode()).hexdigest()[:12]}"
    return compiled(cast(Function, copy), parts, **options)


def kernel(function: Function) -> Function:
    """Compile a function. It may use any kernel or constant that its file imports."""
    return compiled(function)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, sparing the call and its reference counting."""
    return compiled(function, forceinline=True)


def allocating(function: Function) -> Function:
    """As `inline`, for a helper that only compiled code calls, which compiles faster."""
    return cast(Function, helper(function, OPTIONS | {"forceinline": True}))


def in_place(function: Function) -> Function:
    """As `allocating`, for a helper that makes no array."""
    return cast(Function, helper(function, OPTIONS | UNCOUNTED))
