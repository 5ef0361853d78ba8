"""The paper's domains as vector envs, against Gymnasium's own vector CartPole."""

from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

import sketch_pe  # noqa: F401  (it registers the envs)
from benchmarks.harness import Figure, best_times

N_ENVS, STEPS = 1024, 500
TARGETS = {"MountainCar": 2, "PuddleWorld": 2, "Acrobot": None, "EnergyAllocation": None}


def stepping(env_id: str) -> Callable[[], None]:
    env = gym.make_vec(env_id, N_ENVS, vectorization_mode="vector_entry_point")
    env.reset(seed=0)
    batches = np.random.default_rng(0).integers(env.single_action_space.n, size=(STEPS, N_ENVS))

    def run() -> None:
        for actions in batches:
            env.step(actions)

    return run


def figures() -> Iterator[Figure]:
    jobs = [stepping(f"sketch_pe/{name}-v0") for name in TARGETS]
    peer, *times = best_times(stepping("CartPole-v1"), *jobs)
    millions = N_ENVS * STEPS / 1e6
    for (name, target), time in zip(TARGETS.items(), times, strict=True):
        detail = f"{millions / time:.1f} million steps a second against {millions / peer:.1f}"
        work = f"{N_ENVS:,} of `{name}`, random actions"
        yield Figure(work, peer / time, "× vector CartPole", at_least=target, detail=detail)
