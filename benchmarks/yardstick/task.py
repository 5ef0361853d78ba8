"""What a task is, what is true of it, and where the things that are made for it are kept."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from sketch_pe.core.files import atomic_write, cache_folder

# Far from the seeds of the runs that are scored.
TRUTH_SEED = 1_000_000


class Truth(NamedTuple):
    """Values with no time limit. A standard error is 0 where the value is exact."""

    start_value: float
    start_stderr: float
    # A sample of the states that the policy visits.
    observations: np.ndarray
    values: np.ndarray
    stderr: np.ndarray

    @property
    def size(self) -> float:
        return float(np.sqrt(np.mean(self.values**2)))

    @property
    def noise(self) -> float:
        return float(np.sqrt(np.mean(self.stderr**2)))

    @property
    def spread(self) -> float:
        """The RMSE of the best constant."""
        return self.rmse(self.values.mean())

    def rmse(self, predicted: np.ndarray | float) -> float:
        """Net of the rollouts' noise, but never less than that noise lets us resolve."""
        error = np.mean((predicted - self.values) ** 2) - self.noise**2
        resolution = np.sqrt(2 * np.sum(self.stderr**4)) / len(self.values)
        return float(np.sqrt(np.maximum(error, resolution)))


class World(Protocol):
    """An env and a policy. Its repr must say all that tells it from another: caches go by it."""

    def env(self) -> gym.Env: ...

    def policy(self, seed: int) -> Callable | None:
        """None stands for a built-in env's own policy."""

    def truth(self, gamma: float) -> Truth: ...


@dataclass(frozen=True)
class Task:
    name: str
    world: World
    gamma: float
    steps: int = 10_000
    cheap: bool = True
    # Not to be looked at while a default is being tuned.
    set_aside: bool = False

    @property
    def seeds(self) -> int:
        return 100 if self.cheap else 10


def truth(task: Task) -> Truth:
    found = cached(task, "truth", lambda: task.world.truth(task.gamma)._asdict())
    return Truth(**{name: each if each.ndim else each.item() for name, each in found.items()})


def cached(task: Task, name: str, make: Callable[[], dict]) -> dict[str, np.ndarray]:
    digest = hashlib.sha256(repr((task.world, task.gamma)).encode()).hexdigest()[:8]
    folder = cache_folder("benchmarks", "tasks", f"{task.name}-{digest}")
    if folder is None:
        raise OSError("The benchmarks need a writable cache folder. Set SKETCH_PE_CACHE.")
    path = folder / f"{name}.npz"
    if not path.exists():
        arrays = make()
        with atomic_write(path) as file:
            np.savez_compressed(file, **arrays)
    with np.load(path) as saved:
        return dict(saved)
