"""The parallel map, over local processes, a Dask cluster, or the user's joblib configuration.

A job takes no arguments and carries all its input. Jobs are drawn as there is room for them.
"""

# Dask does not type its methods.
# mypy: allow-untyped-calls

import os
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

import joblib
import psutil
from threadpoolctl import threadpool_limits

from sketch_pe.core import checks

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
Jobs: TypeAlias = Iterable[Callable[[], Result]]
Results: TypeAlias = Generator[Result, None, None]

MAX_WORKERS = 1024
MOST_THREADS, JOBS_A_WORKER = 8, 4
CONNECT_SECONDS = 10
WATCH_SECONDS = 0.5


class Pool(Protocol):
    def map(self, jobs: Jobs[Result]) -> Results[Result]:
        """Each job's result. Closing the generator cancels the jobs that are left."""


def count_workers(workers: int | None) -> int:
    """The number that was asked for, or else one for each core."""
    if workers is None:
        return int(joblib.cpu_count())
    if checks.count("workers", workers) > MAX_WORKERS:
        raise ValueError(f"workers is {workers}; the limit is {MAX_WORKERS}. Use a scheduler.")
    return int(workers)


class Processes:
    """Local processes with one BLAS thread each. Results come as they finish.

    With one worker, jobs run in this process. A worker that dies is a `ChildProcessError`.

    Args:
        reuse: Take over an earlier pool's processes. They keep the modules that they have
            imported, so this suits only jobs that hold none of the user's code.
    """

    def __init__(self, workers: int | None = None, *, reuse: bool = False) -> None:
        self.workers = count_workers(workers)
        self._generation = None if reuse else uuid.uuid4().hex

    def map(self, jobs: Jobs[Result]) -> Results[Result]:
        start = {"initializer": _serve, "initargs": (os.getpid(), self._generation)}
        with joblib.parallel_config("loky", inner_max_num_threads=1, **start):
            parallel = joblib.Parallel(
                self.workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )
        # joblib replaces a worker that has grown by 300 MB, as one with dense features does.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield from _results(parallel((job, (), {}) for job in jobs))


class AsConfigured:
    """What `joblib.parallel_config` says. Results come in the order of the jobs.

    Jobs are drawn in the caller's thread, as a policy may expect, while the workers are busy.

    Args:
        threads: Use threads, and not this one alone, if the user has configured nothing.
    """

    def __init__(self, *, threads: bool) -> None:
        self._default = min(count_workers(None), MOST_THREADS) if threads else 1

    def map(self, jobs: Jobs[Result]) -> Results[Result]:
        backend, n_jobs = joblib.parallel.get_active_backend()
        n_jobs = n_jobs or self._default
        workers, waiting = joblib.effective_n_jobs(n_jobs), iter(jobs)
        options: dict[str, object] = {"prefer": "threads", "pre_dispatch": "all", "batch_size": 1}
        if isinstance(backend, joblib.parallel.LokyBackend) and not backend.backend_kwargs:
            options |= {"initializer": _serve, "initargs": (os.getpid(), None)}
        with threadpool_limits(1) if workers > 1 else nullcontext():
            wave = list(islice(waiting, workers))
            while wave:
                if client := getattr(backend, "client", None):
                    # joblib's Dask backend can lose results if one call follows closely on another.
                    options["backend"] = type(backend)(client=client)
                parallel = joblib.Parallel(n_jobs, return_as="generator", **options)
                results = parallel([(job, (), {}) for job in wave])
                wave = list(islice(waiting, JOBS_A_WORKER * workers))
                yield from _results(results)


class Cluster:
    """A Dask cluster, which gives a lost worker's jobs to another. Results come as they finish."""

    def __init__(self, client: "Client") -> None:
        self._client = client

    def map(self, jobs: Jobs[Result]) -> Results[Result]:
        from distributed import as_completed

        waiting, running = iter(jobs), as_completed(loop=self._client.loop)
        while True:
            # Asked each time, since workers come and go.
            room = 2 * max(sum(self._client.nthreads().values()), 1) - running.count()
            for job in islice(waiting, max(room, 0)):
                running.add(self._client.submit(job, pure=False))
            if running.is_empty():
                return
            for future in running.next_batch():
                yield future.result()


@contextmanager
def cluster(scheduler: str) -> Iterator[Cluster]:
    """Connect to the Dask scheduler at this address, and explain the ways in which it fails."""
    try:
        import distributed
    except ImportError as error:
        raise checks.missing_extra("dask") from error
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {scheduler!r} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    with client:
        try:
            yield Cluster(client)
        except distributed.KilledWorker as error:
            raise ChildProcessError(
                "One job ended every Dask worker that took it. They may lack memory."
            ) from error
        except Exception as error:
            # A call in flight fails before the client's status changes.
            cut_off = isinstance(error, distributed.comm.core.CommClosedError)
            if client.status == "running" and not cut_off:
                raise
            raise ConnectionError(
                f"The Dask scheduler at {scheduler!r} has gone. Start it, and run this again."
            ) from error


def _results(results: Results[Result]) -> Results[Result]:
    try:
        for result in results:  # noqa: UP028  (`yield from` would close it outside the filter)
            yield result
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "A worker was killed. If memory ran out, use fewer workers."
        ) from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # of the jobs that an error cancels
            results.close()


def _serve(parent: int, generation: str | None) -> None:
    """Leave Ctrl-C to the parent, and end with it: if it is killed, it cannot end its workers.

    joblib starts new processes when these arguments change, which is what `generation` is for.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
