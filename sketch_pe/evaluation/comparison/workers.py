"""Where each policy's work runs: in the caller's env, or on all cores in envs of their own."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pickle import PicklingError
from typing import TypeVar

from sketch_pe.core.parallel import Processes
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.copies import plays_alike_elsewhere
from sketch_pe.sources.policies.base import Actor

Result = TypeVar("Result")

# Less work than this, in all, would not repay starting processes, which may each import PyTorch.
WORTH_SECONDS, WORTH_SECONDS_WITH_TORCH = 3.0, 10.0


class Workers:
    """Runs a job for each policy. Only with `make_env` can they leave this process.

    A pickled env can silently lose its settings, so a worker must make its own.
    """

    def __init__(self, env: Env, make_env: Callable[[], Env] | None = None) -> None:
        self.env, self._make_env = env, make_env
        self._processes, self._started = Processes(), False

    def spreads(self, actors: Collection[Actor], seconds: float, seed: int) -> bool:
        """Whether these policies' work, which would take this long here, is to go elsewhere."""
        if self._make_env is None or min(len(actors), self._processes.workers) < 2:
            return False
        worth = WORTH_SECONDS_WITH_TORCH if "torch" in sys.modules else WORTH_SECONDS
        if seconds > worth and not self._started:
            self._started = plays_alike_elsewhere(self.env, self._make_env, actors, seed)
            self._make_env = self._make_env if self._started else None
        return self._started

    def run(
        self, jobs: Mapping[str, Callable[[Env], Result]], spread: bool
    ) -> Iterator[tuple[str, Result]]:
        waiting = dict(jobs)
        if spread and self._make_env:
            sent = [partial(_in_new_env, self._make_env, name, job) for name, job in jobs.items()]
            try:
                for name, result in self._processes.map(sent):
                    del waiting[name]
                    yield name, result
            except (PicklingError, ChildProcessError):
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
