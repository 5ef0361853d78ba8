"""Envs and an agent small enough that the right answer can be read off."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit


class Counter(gym.Env):
    """Counts up from 0 with reward 1, and terminates on reaching `end`."""

    def __init__(self, end=None, size=8):
        self.observation_space, self.action_space, self.end = Discrete(size), Discrete(1), end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return min(self.count, self.observation_space.n - 1), 1.0, self.count == self.end, False, {}


def counter(limit, end=None, size=8):
    return TimeLimit(Counter(end, size), limit)


class Drift(gym.Env):
    """A noisy point in an unbounded plane. It may return one array over and over."""

    def __init__(self, overwrite=False):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space, self.overwrite, self.point = Discrete(2), overwrite, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point[:] = self.np_random.normal(size=2)
        return self.point if self.overwrite else self.point.copy(), {}

    def step(self, action):
        self.point[:] = 0.9 * self.point + self.np_random.normal(scale=0.3, size=2)
        observation = self.point if self.overwrite else self.point.copy()
        return observation, float(self.point[0]), bool(self.point[1] > 1.2), False, {}


class Spy:
    """An agent on one-hot features that lists its steps as (from, to, discount, first)."""

    def __init__(self, n_features=8):
        self.n_features, self.weights, self.steps = n_features, np.zeros(n_features), []

    def update(self, batch):
        columns = batch.x.indices, batch.x_next.indices, batch.discount, batch.first
        self.steps += zip(*(column.tolist() for column in columns), strict=True)

    def predict(self, x):
        return x @ self.weights


def stay(observation):
    return 0


def dive(position):
    """In deep-sea-treasure-v0: right twice, and then three down, to the treasure of 11.5."""
    return 3 if position[1] < 2 else 1


def drive(env, steps, policy=stay, *, seed=0, after_step=lambda step, observation: None):
    """A user's own loop."""
    observation, _ = env.reset(seed=seed)
    for step in range(steps):
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        after_step(step, observation)
        if terminated or truncated:
            observation, _ = env.reset()
    return env


class Walk(gym.Env):
    """Three steps from 0, each paying `pay`, or −100 for action 1. Only action 0 is allowed."""

    def __init__(self, pay=1.0, length=3):
        self.observation_space, self.action_space = Box(0, 9, (1,)), Discrete(2)
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        reward = -100.0 if action else self.pay
        return np.float32([self.count]), reward, self.count == self.length, False, {}

    def action_masks(self):
        return np.array([True, False])
