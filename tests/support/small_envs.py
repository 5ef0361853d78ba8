"""Small envs with known values, and the awkward habits that real ones have."""

import threading

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Corridor(gym.Env):
    """Walks from 0 to `length`, paid 1 a step. With no length it stays at 0 for ever."""

    def __init__(self, length=None):
        self.length = length
        self.observation_space, self.action_space = Discrete((length or 0) + 1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position += self.length is not None
        return self.position, self.reward(), self.position == self.length, False, {}

    def reward(self):
        return 1.0


class NumpyCorridor(Corridor):
    def step(self, action):
        position, reward, terminated, _, info = super().step(action)
        return np.int64(position), np.array([reward]), np.array([terminated]), np.False_, info


class NoisyCorridor(Corridor):
    """Its rewards are uniform on [0, 1], from a generator that Gymnasium does not know of."""

    def __init__(self, length, rng):
        super().__init__(length)
        self.rng = rng

    def reward(self):
        return (self.rng or np.random).random()


class LockedCorridor(NoisyCorridor):
    """Cannot be copied."""

    def __init__(self, length):
        super().__init__(length, np.random.default_rng(0))
        self.lock = threading.Lock()


class RemoteCorridor(Corridor):
    """Every instance drives the same simulator."""

    simulator = {}  # noqa: RUF012

    @property
    def position(self):
        return self.simulator["position"]

    @position.setter
    def position(self, value):
        self.simulator["position"] = value


class Overwriter(gym.Env):
    """Counts to three in the one array that it always returns."""

    observation_space, action_space = Box(0, 3, (1,)), Discrete(1)

    def __init__(self):
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, bool(self.count[0] == 3), False, {}


class SignRecall(gym.Env):
    """Shows −1 or 1, and then 0. The second action pays 1 if it says whether the sign was +."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, size=1.0):
        self.size, self.actions = size, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.asked = self.np_random.choice([-1, 1]), False
        return np.float32([self.sign * self.size]), {}

    def step(self, action):
        self.actions.append(int(action))
        ends, self.asked = self.asked, True
        return np.float32([0]), float(ends and action == (self.sign > 0)), ends, False, {}
