"""A noisy walk round a ring, whose values come from a linear solve."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Ring(gym.Env):
    """Goes on with chance ¾, and otherwise back. `sensor(ring)` gives a vector to observe."""

    action_space = Discrete(1)

    def __init__(self, n=8, offset=0.0, ending=0.0, start=0, sensor=None, shape=(3,)):
        self.n, self.ending, self.start, self.sensor, self.clock = n, ending, start, sensor, 0
        self.rewards = offset + np.sin(2 * np.pi * np.arange(n) / n)
        self.observation_space = Box(-np.inf, np.inf, shape, float) if sensor else Discrete(n)

    def observe(self):
        return np.array(self.sensor(self), float) if self.sensor else self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start
        return self.observe(), {}

    def step(self, action):
        reward, (move, end) = float(self.rewards[self.state]), self.np_random.random(2)
        self.state, self.clock = (self.state + (1 if move < 0.75 else -1)) % self.n, self.clock + 1
        return self.observe(), reward, bool(end < self.ending), False, {}

    def values(self, gamma):
        moves = 0.75 * np.roll(np.eye(self.n), 1, 1) + 0.25 * np.roll(np.eye(self.n), -1, 1)
        return np.linalg.solve(np.eye(self.n) - gamma * (1 - self.ending) * moves, self.rewards)

    @property
    def position(self):
        angle = 2 * np.pi * self.state / self.n
        return [np.cos(angle), np.sin(angle)]
