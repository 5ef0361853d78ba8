"""Threads for the dense kernels, as many as the user allows BLAS.

So OMP_NUM_THREADS and threadpoolctl govern both, and a worker that keeps to one thread has one.
"""

import functools
import operator
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

# With fewer of the rows' numbers than this, waking a thread takes longer than its share.
LEAST_SHARE = 2**18
# Shares begin at multiples of this, so that none splits a tile or a cache line.
GRAIN = 64


@functools.cache
def _blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def allowed_threads() -> int:
    if not threading.main_thread().is_alive():
        return 1  # Python's pools take no more work once the main thread has ended.
    return min((each.num_threads or 1 for each in _blas_libraries()), default=1)


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Keyed by the process, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), "sketch_pe")


def in_shares(
    kernel: Callable[..., Result], steps: int, length: int, *arguments: Any
) -> list[Result]:
    """`kernel(*arguments, start, stop)` on shares of `range(length)`, each in its own thread."""
    most = min(steps * length // LEAST_SHARE, length // GRAIN)
    threads = min(most, allowed_threads()) if most > 1 else 1
    if threads == 1:
        return [kernel(*arguments, 0, length)]
    cuts = [round(length * share / threads / GRAIN) * GRAIN for share in range(threads)]
    first, *rest = pairwise([*cuts, length])
    others = [_helpers(os.getpid()).submit(kernel, *arguments, *share) for share in rest]
    try:
        return [kernel(*arguments, *first), *(each.result() for each in others)]
    finally:
        wait(others)


def summed(kernel: Callable[..., Result], steps: int, length: int, *arguments: Any) -> Result:
    """The sum of what the shares return, made in place so that it keeps the first's alignment."""
    return functools.reduce(operator.iadd, in_shares(kernel, steps, length, *arguments))
