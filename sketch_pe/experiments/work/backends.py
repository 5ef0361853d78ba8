"""Where jobs run: on this machine's cores through joblib, or on a Dask cluster."""

import itertools
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import joblib
import psutil

from sketch_pe.core import checks

Job: TypeAlias = Callable[[], Any]
# Takes jobs as it has room for them, and yields each result as it comes.
Backend: TypeAlias = Callable[[Iterable[Job]], Generator[Any, None, None]]

MAX_WORKERS = 1024
CONNECT_SECONDS = 10
WATCH_SECONDS = 0.5


def count_workers(workers: int | None) -> int:
    if workers is None:
        return int(joblib.cpu_count())
    if checks.count("workers", workers) > MAX_WORKERS:
        raise ValueError(f"workers is {workers}; the limit is {MAX_WORKERS}. Use a scheduler.")
    return int(workers)


@contextmanager
def open_backend(workers: int, scheduler: str | None) -> Iterator[Backend]:
    if scheduler is None:
        with warnings.catch_warnings():
            # joblib replaces a worker that has grown by 300 MB, as one with dense features does.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield partial(_on_cores, workers)
        return
    try:
        import distributed
    except ImportError as error:
        raise checks.missing_extra("dask") from error
    connect: Any = distributed.Client
    try:
        client = connect(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {scheduler!r} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    with client:
        try:
            yield partial(_on_dask, client, distributed.as_completed)
        except distributed.KilledWorker as error:
            raise ChildProcessError(
                "One job ended every Dask worker that took it. They may lack memory: "
                "a dry run tells how much each needs."
            ) from error
        except Exception as error:
            # A call in flight fails before the client's status changes.
            cut_off = isinstance(error, distributed.comm.core.CommClosedError)
            if client.status == "running" and not cut_off:
                raise
            raise ConnectionError(f"The Dask scheduler at {scheduler!r} has gone.") from error


def _serve(driver: int) -> None:
    """Leave Ctrl-C to the driver, and end with it: if it is killed, it cannot end its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(driver)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cores(workers: int, jobs: Iterable[Job]) -> Generator[Any, None, None]:
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_serve, initargs=(os.getpid(),)
    ):
        parallel = joblib.Parallel(
            workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
    results = parallel((job, (), {}) for job in jobs)
    try:
        for result in results:  # noqa: UP028  (`yield from` would close it outside the filter)
            yield result
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "A worker was killed. If memory ran out, use fewer workers: "
            "a dry run tells how much each needs."
        ) from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # of the jobs that an error cancels
            results.close()


def _on_dask(client: Any, as_completed: Any, jobs: Iterable[Job]) -> Generator[Any, None, None]:
    """Each job carries its own input, so the scheduler can give a lost worker's jobs to another."""
    waiting, running = iter(jobs), as_completed(loop=client.loop)
    while True:
        # Asked each time, since workers come and go.
        room = 2 * max(sum(client.nthreads().values()), 1) - running.count()
        for job in itertools.islice(waiting, max(room, 0)):
            running.add(client.submit(job, pure=False))
        if running.is_empty():
            return
        for future in running.next_batch():
            yield future.result()
