"""A thousand plain episodes of each checkpoint, played once and cached.

Episode i of every checkpoint has reset seed i, and draws its actions' noise from seed i too.
"""

import sys
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from sketch_pe.core.files import atomic_write

ENVS = ("CartPole-v1", "Pendulum-v1", "LunarLander-v3", "Hopper-v5")
EPISODES = 1_000
GAMMAS = (0.95, 0.99)


class Bank(NamedTuple):
    """Each has a row for each checkpoint. `discounted` is by γ, and stops at the time limit."""

    returns: np.ndarray
    lengths: np.ndarray
    discounted: dict[float, np.ndarray]


def bank(env_id: str) -> Bank:
    from benchmarks.trained import CHECKPOINTS

    played = np.array([_episodes(env_id, update) for update in CHECKPOINTS[env_id]])
    returns, lengths, *discounted = played.transpose(2, 0, 1)
    return Bank(returns, lengths.astype(int), dict(zip(GAMMAS, discounted, strict=True)))


def _episodes(env_id: str, update: int) -> np.ndarray:
    from benchmarks.trained import files, trained
    from sketch_pe import sb3

    path = files(env_id, update)[0].with_name(f"episodes-{update}-{EPISODES}.npy")
    if not path.exists():
        env, (model, normaliser), rows = gym.make(env_id), trained(env_id, update), []
        for seed in range(EPISODES):
            policy = sb3.policy(model, vec_normalize=normaliser, seed=seed)
            (observation, _), rewards, ended = env.reset(seed=seed), [], False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(policy(observation))
                rewards.append(reward)
                ended = terminated or truncated
            discounted = [gamma ** np.arange(len(rewards)) @ rewards for gamma in GAMMAS]
            rows.append([sum(rewards), len(rewards), *discounted])
        with atomic_write(path) as file:
            np.save(file, np.array(rows, float))
    return np.load(path)


if __name__ == "__main__":
    for name in sys.argv[1:] or ENVS:
        print(name, bank(name).returns.mean(axis=1).round(1), flush=True)
