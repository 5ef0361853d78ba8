"""Envs whose episode returns are known, and policies for them."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Luck(gym.Env):
    """Starts with luck uniform on ±100, and for three steps pays that plus the action."""

    observation_space, action_space = Box(-100, 100, (1,)), Discrete(3)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.age = self.np_random.uniform(-100, 100), 0
        return np.float32([self.luck]), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        reward = self.luck + action + self.np_random.normal()
        return np.float32([self.luck]), reward, self.age == 3, False, {}


class ShortOrLong(gym.Env):
    """Pays 1 a step for 1 step or for 19, with equal odds: a mean return of 10."""

    observation_space, action_space = Discrete(20), Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 1 if self.np_random.random() < 0.5 else 19
        return self.left, {}

    def step(self, action):
        self.left -= 1
        return self.left, 1.0, self.left == 0, False, {}


class Recall(gym.Env):
    """Shows a bit and hides it. The second action is paid 1 if it is that bit."""

    observation_space, action_space = Discrete(3), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.age = int(self.np_random.integers(2)), 0
        return self.bit, {}

    def step(self, action):
        self.age += 1
        return 2, float(self.age == 2 and action == self.bit), self.age == 2, False, {}


class Remembering:
    """Repeats the first thing that it saw since `reset`."""

    def reset(self):
        self.first = None

    def __call__(self, observation):
        self.first = observation if self.first is None else self.first
        return self.first


class Masked(gym.Env):
    """Three steps that pay 1 each. Action 1 is forbidden."""

    observation_space, action_space = Box(0, 3, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([0]), {}

    def action_masks(self):
        return np.array([True, False])

    def step(self, action):
        assert action == 0
        self.age += 1
        return np.float32([self.age]), 1.0, self.age == 3, False, {}


class ProcessId(Recall):
    def step(self, action):
        return 2, float(os.getpid()), True, False, {}


def always(action):
    return lambda observation: action
