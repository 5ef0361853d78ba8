"""Mountain Car (Sutton and Barto): rock an underpowered car out of a valley."""

import math
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng, box
from sketch_pe.envs.canvas import GREEN, PALE, RED, Canvas

WALL, GOAL, TOP_SPEED = -1.2, 0.5, 0.07


class MountainCar(BuiltinEnv):
    """The state is (position, velocity). Actions 0, 1 and 2 push left, not at all, and right.

    It has the update of Gymnasium's MountainCar-v0, with a right bound of 0.5, and every step pays
    −1. It starts at rest, uniformly in [−0.6, −0.4] (our choice). The behaviour policy pushes along
    the velocity, and right when at rest, but acts uniformly with probability 0.2. The presets are
    32 × 32 RBFs of width 0.12/√2, and 10 tilings of 10 × 10 hashed into 1,024.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/MountainCar-v0")
        >>> _ = env.reset(options={"state": (0.49, 0.07)})
        >>> env.step(2)[1:3]  # the reward, and whether it reached the goal
        (-1.0, True)
    """

    epsilon = 0.2
    view = (WALL - 0.05, GOAL + 0.1, -1.5, 2.0)
    feature_presets: ClassVar[Presets] = {
        "rbf": {"kind": "rbf", "centres": 32, "width": 0.12 / math.sqrt(2)},
        "tiles": {"kind": "tiles", "tilings": 10, "tiles": 10, "size": 1024},
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        super().__init__(box([WALL, -TOP_SPEED], [GOAL, TOP_SPEED]), Discrete(3), render_mode)

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        state[0], state[1] = -0.6 + 0.2 * rng.random(), 0.0

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        velocity = state[1] + 0.001 * (action[0] - 1) - 0.0025 * math.cos(3 * state[0])
        velocity = min(max(velocity, -TOP_SPEED), TOP_SPEED)
        position = state[0] + velocity
        if position <= WALL:
            position, velocity = WALL, max(velocity, 0.0)
        state[0], state[1] = min(position, GOAL), velocity
        return -1.0, position >= GOAL

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Push along the velocity."""
        action[0] = 2 if observation[1] >= 0 else 0

    def draw(self, canvas: Canvas) -> None:
        left, right, bottom, _ = self.view
        hill = [(x, math.sin(3 * x)) for x in np.linspace(left, right, 80)]
        canvas.polygon([*hill, (right, bottom), (left, bottom)], PALE)
        summit = math.sin(3 * GOAL)
        canvas.line([(GOAL, summit), (GOAL, summit + 0.4)], 0.004, GREEN)
        canvas.polygon(
            [(GOAL, summit + 0.4), (GOAL - 0.12, summit + 0.3), (GOAL, summit + 0.2)], GREEN
        )
        canvas.disc((self.state[0], math.sin(3 * self.state[0]) + 0.09), 0.025, RED)
