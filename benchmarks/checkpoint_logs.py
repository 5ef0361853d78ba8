"""Logs of PPO checkpoints, and the checkpoints' true values. Each is made once, and then cached.

`run` seeds both the training and the logs.
"""

import functools
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from benchmarks import trained
from sketch_pe import sb3
from sketch_pe.core.files import atomic_write
from sketch_pe.sources.collect import collect

# γ, and the episodes that make a true value's standard error about 1% of the values' range.
TASKS = {
    "Pendulum-v1": (0.95, 1_500),
    "LunarLander-v3": (0.99, 300),
    "HalfCheetah-v5": (0.99, 80),
    "CartPole-v1": (0.99, 400),
    "Hopper-v5": (0.99, 150),
}
# The worst checkpoints get the narrowest intervals, and a truth must be far finer than those.
MORE_EPISODES = {
    ("CartPole-v1", 0): 25_000,
    ("CartPole-v1", 1): 10_000,
    ("Hopper-v5", 0): 3_000,
    ("HalfCheetah-v5", 0): 400,
}
# The estimate's defaults were chosen without these.
SET_ASIDE = ("CartPole-v1", "Hopper-v5")
# Six of a run's checkpoints, from poor to good. Every second one of them makes the mixed log.
SIX, LOGGERS = (0, 2, 4, 5, 6, 7), (1, 3, 5)
PIECE_STEPS = 16_667


@functools.cache
def policy(env_id: str, index: int, run: int = 0, deterministic: bool = False) -> Callable:
    model, normaliser = trained.trained(env_id, trained.CHECKPOINTS[env_id][SIX[index]], run)
    return sb3.policy(model, vec_normalize=normaliser, deterministic=deterministic, seed=index)


def cached(env_id: str, name: str, make: Callable[[], dict], run: int = 0) -> dict[str, np.ndarray]:
    path = trained.files(env_id, run=run)[0].with_name(f"{name}.npz")
    if not path.exists():
        arrays = make()
        with atomic_write(path) as file:
            np.savez(file, **arrays)
    with np.load(path) as saved:
        return dict(saved)


def returns(env_id: str, index: int, run: int) -> np.ndarray:
    """Discounted returns of plain rollouts with no time limit, until γᵗ is under a thousandth."""
    gamma, episodes = TASKS[env_id]
    episodes = MORE_EPISODES.get((env_id, index), episodes)

    def play() -> dict:
        env, act = gym.make(env_id, max_episode_steps=-1).unwrapped, policy(env_id, index, run)
        totals = np.zeros(episodes)
        for episode in range(episodes):
            observation, _ = env.reset(seed=10**6 + episode)
            for weight in gamma ** np.arange(np.log(1e-3) / np.log(gamma)):
                observation, reward, ended, _, _ = env.step(act(observation))
                totals[episode] += weight * reward
                if ended:
                    break
        return {"returns": totals}

    return cached(env_id, f"returns-{SIX[index]}-{gamma}-{episodes}", play, run)["returns"]


def true_values(env_id: str, run: int = 0) -> np.ndarray:
    return np.array([returns(env_id, index, run).mean() for index in range(len(SIX))])


def piece(
    env_id: str, index: int, run: int, seed: int, deterministic: bool = False
) -> dict[str, np.ndarray]:
    """A third of a log, as the arguments of `Log`."""

    def play() -> dict:
        actor, size = policy(env_id, index, run, deterministic), PIECE_STEPS
        (steps,) = collect(
            gym.make(env_id), actor, steps=size, seed=100 * seed + index, chunk_steps=size
        )
        cut = np.append(steps.truncated[:-1], not steps.terminated[-1])
        return {
            "observations": steps.origins(),
            "actions": steps.actions,
            "rewards": steps.reward,
            "terminations": steps.terminated,
            "truncations": cut,
            "next_observations": steps.observations[steps.source + 1],
        }

    return cached(env_id, f"log-{SIX[index]}-{seed}-{deterministic}-{PIECE_STEPS}", play, run)


def columns(env_id: str, kind: str, run: int = 0) -> dict[str, np.ndarray]:
    """50,000 steps: "mixed" from three checkpoints, or all of the "worst" or a "deterministic"."""
    if kind == "mixed":
        pieces = [piece(env_id, index, run, run) for index in LOGGERS]
    else:
        index = 0 if kind == "worst" else 3
        pieces = [piece(env_id, index, run, 3 * run + each, kind != "worst") for each in range(3)]
    return {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}
