"""Where each policy's work runs: in the caller's env, or on all cores in envs of their own."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from pickle import PicklingError
from typing import TypeVar

import joblib

from sketch_pe.envs.base import Env

Result = TypeVar("Result")

# Less work than this, in all, would not repay starting processes, which may each import PyTorch.
WORTH_SECONDS, WORTH_SECONDS_WITH_TORCH = 3.0, 10.0


class Workers:
    """Runs a job for each policy. Only with `make_env` can they leave this process.

    A pickled env can silently lose its settings, so a worker must make its own.
    """

    def __init__(self, env: Env, make_env: Callable[[], Env] | None = None) -> None:
        self.env, self._make_env, self._started = env, make_env, False

    def spreads(self, n_jobs: int, seconds: float) -> bool:
        """Whether work that would take this long here is to go to other processes."""
        able = self._make_env is not None and min(n_jobs, joblib.cpu_count()) > 1
        worth = WORTH_SECONDS_WITH_TORCH if "torch" in sys.modules else WORTH_SECONDS
        return able and (self._started or seconds > worth)

    def run(
        self, jobs: Mapping[str, Callable[[Env], Result]], spread: bool
    ) -> Iterator[tuple[str, Result]]:
        waiting = dict(jobs)
        if spread:
            self._started = True
            # Always as many, since joblib starts afresh when the number changes.
            with joblib.parallel_config("loky", inner_max_num_threads=1):
                parallel = joblib.Parallel(-1, return_as="generator_unordered", max_nbytes=None)
            try:
                tasks = (
                    joblib.delayed(_in_new_env)(self._make_env, *each) for each in jobs.items()
                )
                for name, result in parallel(tasks):
                    del waiting[name]
                    yield name, result
            except (PicklingError, BrokenProcessPool):
                # A policy that cannot be sent to another process can still run in this one.
                self._make_env = None
        for name, job in waiting.items():
            with about(name):
                result = job(self.env)
            yield name, result


def _in_new_env(
    make_env: Callable[[], Env], name: str, job: Callable[[Env], Result]
) -> tuple[str, Result]:
    with closing(make_env()) as env, about(name):
        return name, job(env)


@contextmanager
def about(name: str) -> Iterator[None]:
    """Say which policy an error came from."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"While valuing {name!r}: {error}") from error
