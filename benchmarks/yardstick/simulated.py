"""Worlds whose truth comes from the oracle: the built-in envs, and trained policies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.ppo_settings import SETTINGS
from benchmarks.yardstick.task import TRUTH_SEED, Truth

# The share of the discounted weight that a rollout may leave out.
TAIL = 1e-4


def _truth(starts: np.ndarray, visited: spe.TrueValues, cut: float = 0.0) -> Truth:
    """`starts` has an unbiased value for each of many resets, but for a share `cut` of it."""
    stderr = math.hypot(starts.std(ddof=1) / math.sqrt(len(starts)), cut * starts.mean())
    return Truth(starts.mean(), stderr, visited.observations, visited.values, visited.stderr)


@dataclass(frozen=True)
class BuiltIn:
    """A built-in env under its own policy. The oracle is exact where the env has a closed form."""

    name: str
    n_starts: int = 100_000
    n_states: int = 500
    n_rollouts: int = 200
    built_in = True

    def env(self) -> gym.Env:
        return gym.make(f"sketch_pe/{self.name}-v0")

    def policy(self, seed: int) -> None:
        return None

    def truth(self, gamma: float) -> Truth:
        env, options = self.env(), {"gamma": gamma, "seed": TRUTH_SEED}
        env.reset(seed=TRUTH_SEED)
        states = np.array([env.reset()[0] for _ in range(self.n_starts)])
        starts = spe.true_values(env, states=states, n_rollouts=2, **options)
        sizes = {"n_states": self.n_states, "n_rollouts": self.n_rollouts}
        return _truth(starts.values, spe.true_values(env, **sizes, **options))


@dataclass(frozen=True)
class Trained:
    """The stochastic policy of one of `benchmarks.trained`'s models."""

    env_id: str
    n_starts: int
    n_states: int
    n_rollouts: int
    # So that other settings for training make other caches.
    settings: dict = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", SETTINGS[self.env_id])

    def env(self) -> gym.Env:
        return gym.make(self.env_id)

    def policy(self, seed: int) -> Callable:
        from benchmarks import trained

        return trained.policy(self.env_id, seed=seed)

    def truth(self, gamma: float) -> Truth:
        sizes = {"n_states": self.n_states, "n_rollouts": self.n_rollouts}
        policy = self.policy(TRUTH_SEED)
        visited = spe.true_values(self.env(), policy, gamma=gamma, seed=TRUTH_SEED, **sizes)
        return _truth(np.array(list(self._returns(policy, gamma))), visited, TAIL)

    def _returns(self, policy: Callable, gamma: float):
        # Beneath the wrappers there is no time limit.
        env = self.env().unwrapped
        env.reset(seed=TRUTH_SEED)
        for _ in range(self.n_starts):
            (observation, _), total, weight, terminated = env.reset(), 0.0, 1.0, False
            while weight > TAIL and not terminated:
                observation, reward, terminated, _, _ = env.step(policy(observation))
                total, weight = total + weight * float(reward), weight * gamma
            yield total
