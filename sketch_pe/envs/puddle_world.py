"""Puddle World (Boyan and Moore), with the constants of RL-Library."""

import math
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng, box
from sketch_pe.envs.canvas import BLUE, GREEN, RED, Canvas

STRIDE, NOISE, RADIUS, GOAL = 0.05, 0.01, 0.1, 1.9
# Arrays, as picking from a tuple would be a branch that the processor cannot predict.
ACROSS, UPWARDS = STRIDE * np.array([[-1.0, 1, 0, 0], [0, 0, -1, 1]])
RIGHT, UP = 1, 3
# Each puddle is all within RADIUS of a level or upright segment: left, bottom, right, top.
PUDDLES = ((0.10, 0.75, 0.45, 0.75), (0.45, 0.40, 0.45, 0.80))
WIDTH = math.sqrt(0.0072)


class PuddleWorld(BuiltinEnv):
    """The state is (x, y) in the unit square. Actions 0 to 3 move left, right, down and up.

    A step moves 0.05, with Gaussian noise of deviation 0.01. It pays −1 − 400 Σ max(0, 0.1 −
    distance), from the new position to the segments (0.10, 0.75)–(0.45, 0.75) and (0.45,
    0.40)–(0.45, 0.80). By our choice, the goal is x + y ≥ 1.9, the start is uniform outside it, and
    the last step is paid like any other.

    The behaviour policy goes right if x < y and otherwise up, but acts uniformly with probability
    0.1. The presets are 32 × 32 RBFs with σ² = 0.0072, and 10 tilings of 10 × 10 hashed into 1,024.
    Two are ours: "spline" has balls of radius σ on the same centres, and "tiled-rbf" has 4 offset
    grids of 16 × 16.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/PuddleWorld-v0")
        >>> _ = env.reset(seed=0, options={"state": (0.8, 0.1)})
        >>> env.step(3)[1]  # far from the puddles
        -1.0
    """

    epsilon = 0.1
    feature_presets: ClassVar[Presets] = {
        "rbf": {"kind": "rbf", "centres": 32, "width": WIDTH},
        "tiles": {"kind": "tiles", "tilings": 10, "tiles": 10, "size": 1024},
        "spline": {"kind": "spline", "centres": 32, "width": WIDTH},
        "tiled-rbf": {"kind": "tiled-rbf", "tilings": 4, "tiles": 16, "width": WIDTH},
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        super().__init__(box([0, 0], [1, 1]), Discrete(4), render_mode)

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        while True:
            state[0], state[1] = rng.random(), rng.random()
            if state[0] + state[1] < GOAL:
                return

    @staticmethod
    @inline
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        across, up = ACROSS[int(action[0])], UPWARDS[int(action[0])]
        x = min(max(state[0] + across + NOISE * rng.standard_normal(), 0.0), 1.0)
        y = min(max(state[1] + up + NOISE * rng.standard_normal(), 0.0), 1.0)
        state[0], state[1] = x, y
        reward = -1.0
        for left, bottom, right, top in PUDDLES:
            dx, dy = max(left - x, x - right, 0.0), max(bottom - y, y - top, 0.0)
            reward -= 400 * max(0.0, RADIUS - math.sqrt(dx * dx + dy * dy))
        return reward, x + y >= GOAL

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Take the move that ends nearest (1, 1)."""
        action[0] = RIGHT if observation[0] < observation[1] else UP

    def draw(self, canvas: Canvas) -> None:
        for left, bottom, right, top in PUDDLES:
            canvas.line([(left, bottom), (right, top)], RADIUS, BLUE)
        canvas.polygon([(GOAL - 1, 1), (1, 1), (1, GOAL - 1)], GREEN)
        canvas.disc((self.state[0], self.state[1]), 0.02, RED)
