"""MinAtar's Breakout (Young and Tian, 2019), with its chance drawn from `np_random`.

MinAtar keeps a generator of its own, so copies of an env would all stick on the same steps.
"""

import gymnasium as gym
import numpy as np
from minatar.gym import BaseEnv


class Breakout(BaseEnv):
    def __init__(self) -> None:
        super().__init__("breakout", use_minimal_action_set=True)
        self.game.random = self.game.env.random = _Draws(self)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.game.last_action = 0
        return super().reset()


class _Draws:
    """The two methods of NumPy's old generator that the game calls."""

    def __init__(self, env: gym.Env) -> None:
        self._env = env

    def rand(self) -> float:
        return self._env.np_random.random()

    def randint(self, high: int) -> np.integer:
        return self._env.np_random.integers(high)
