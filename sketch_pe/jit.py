"""The decorator behind every compiled function, with a disk cache that cannot go stale."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from sketch_pe.files import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parent
# Blanket fastmath would let the compiler assume that NaN never occurs.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@functools.cache
def _cache_for(folder: Path) -> Path | None:
    """Numba notices edits to a kernel's own file only, so key on every file it may call into."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for path in sorted({*PACKAGE.glob("*.py"), *folder.glob("*.py")}):
        source = path.read_bytes()
        if b"@kernel" in source or b"@inline" in source or b"intrinsic" in source:
            digest.update(source)
    return cache_folder("kernels", digest.hexdigest()[:16])


def compiled(function: Function, signature: Any = None, **options: Any) -> Function:
    """Compile `function` on first use (at once if given a signature), cached where possible."""
    cache = _cache_for(Path(function.__code__.co_filename).parent)
    users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache)
    try:
        decorate = numba.njit(signature, cache=cache is not None, **(OPTIONS | options))
        return cast(Function, decorate(function))
    finally:
        numba.config.CACHE_DIR = users_cache


def kernel(function: Function) -> Function:
    """Compile a function. It may call kernels of its own folder and of the package's top level."""
    return compiled(function)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, sparing the call and its reference counting."""
    return compiled(function, forceinline=True)


def scalar_kernel(function: Function) -> Function:
    """A kernel whose sums run in order, which keeps them from becoming slow gather instructions."""
    return compiled(function, fastmath={"contract"})
