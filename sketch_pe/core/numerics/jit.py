"""The decorator behind every compiled function, with a disk cache that cannot go stale."""

import functools
import hashlib
import logging
import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core import event
from numba.core.codegen import get_host_cpu_features

from sketch_pe.core.files import cache_folder
from sketch_pe.core.private_names import NUMBA_UNCOUNTED

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[2]
# Blanket fastmath would let the compiler assume that NaN never occurs.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
# Counting references to the arrays that small helpers pass around would take most of a step.
UNCOUNTED = {"forceinline": True} | NUMBA_UNCOUNTED
# As Numba chooses them.
CPU_NAME = numba.config.CPU_NAME or get_host_cpu_name()
CPU_FEATURES = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = get_host_cpu_features()
IMPORT = re.compile(rb"^ *(?:from|import) sketch_pe\.([\w.]+)", re.MULTILINE)


@functools.cache
def _imported_by(path: Path) -> list[Path]:
    """The package's files that `path` imports. A folder stands for every file in it."""
    files = []
    for name in IMPORT.findall(path.read_bytes()):
        target = PACKAGE.joinpath(*name.decode().split("."))
        files += sorted(target.glob("*.py")) if target.is_dir() else [target.with_suffix(".py")]
    return files


@functools.cache
def code_digest(path: Path) -> str:
    """A hash of a file, and of all in the package that it imports, however indirectly."""
    files = [path]
    for each in files:
        files += [new for new in dict.fromkeys(_imported_by(each)) if new not in files]
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()


@functools.cache
def _cache_for(path: Path) -> Path | None:
    """Numba sees edits to a kernel's own file only, and lets processors race for its file names."""
    if not path.is_file():
        return None
    facts = (numba.__version__, numba.config.BOUNDSCHECK, CPU_NAME, CPU_FEATURES, code_digest(path))
    return cache_folder("kernels", hashlib.sha256(repr(facts).encode()).hexdigest()[:16])


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the first wait for our kernels. Numba sends no event for what it finds cached."""

    said = False

    def on_start(self, started: event.Event) -> None:
        ours = str(started.data["dispatcher"].py_func.__module__).startswith("sketch_pe.")
        # Workers keep quiet, or a sweep would say it once for each.
        if ours and not self.said and multiprocessing.parent_process() is None:
            self.said = True
            later = "Later runs use a cache."
            if cache_folder("kernels") is None:
                later = "To do so only once, set SKETCH_PE_CACHE to a writable folder."
            logging.getLogger("sketch_pe").warning(
                "sketch_pe is compiling for this machine, which takes some seconds. %s", later
            )

    def on_end(self, ended: event.Event) -> None:
        """There is nothing to add."""


event.register("numba:compile", _CompileNotice())


def compiled(function: Function, signature: Any = None, **options: Any) -> Function:
    """Compile `function` on first use (at once if given a signature), cached where possible."""
    cache = _cache_for(Path(function.__code__.co_filename))
    users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache)
    try:
        decorate = numba.njit(signature, cache=cache is not None, **(OPTIONS | options))
        return cast(Function, decorate(function))
    finally:
        numba.config.CACHE_DIR = users_cache


def kernel(function: Function) -> Function:
    """Compile a function. It may use any kernel or constant that its file imports."""
    return compiled(function)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, sparing the call and its reference counting."""
    return compiled(function, forceinline=True)


def in_place(function: Function) -> Function:
    """As `inline`, for a helper that makes no array. Python must never call it.

    The wrappers through which Python would call it take as long to compile as it does.
    """
    return compiled(function, **UNCOUNTED, no_cpython_wrapper=True, no_cfunc_wrapper=True)
