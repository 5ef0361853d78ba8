"""The inverted pendulum on a cart (Lagoudakis and Parr, 2003, section 9.2)."""

import math
from typing import ClassVar

from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng, box
from sketch_pe.envs.canvas import INK, PALE, RED, Canvas

GRAVITY, POLE_MASS, CART_MASS, LENGTH = 9.8, 2.0, 8.0, 0.5
FORCE, NOISE, SECONDS = 50.0, 10.0, 0.1
# The observation space needs bounds. A pendulum that starts upright falls before it meets these.
TOP_ANGLE, TOP_SPEED = math.pi, 15.0


class InvertedPendulum(BuiltinEnv):
    """The state is (angle, angular velocity). Actions 0, 1 and 2 apply −50, 0 and 50 newtons.

    By our choice, it takes one Euler step of 0.1 s, and starts uniform in ±0.2.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/InvertedPendulum-v0")
        >>> _ = env.reset(options={"state": (1.5, 1.0)})
        >>> env.step(1)[1:3]  # a tenth of a second takes it past π/2
        (-1.0, True)
    """

    gamma = 0.95
    epsilon = 1.0
    view = (-1.25, 1.25, -0.9, 1.6)
    feature_presets: ClassVar[Presets] = {
        # 1, and exp(−‖s − μ‖²/2) for μ in {−π/4, 0, π/4} × {−1, 0, 1}.
        "rbf": {
            "kind": "rbf",
            "centres": 3,
            "bounds": [[-math.pi / 4, -1.0], [math.pi / 4, 1.0]],
            "width": [2 / math.pi, 0.5],
            "constant": True,
        },
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        space = box([-TOP_ANGLE, -TOP_SPEED], [TOP_ANGLE, TOP_SPEED])
        super().__init__(space, Discrete(3), render_mode)

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        state[0], state[1] = 0.4 * rng.random() - 0.2, 0.4 * rng.random() - 0.2

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        angle, speed = state[0], state[1]
        force = FORCE * (action[0] - 1) + NOISE * (2 * rng.random() - 1)
        sin, cos, c = math.sin(angle), math.cos(angle), 1 / (POLE_MASS + CART_MASS)
        arm = c * POLE_MASS * LENGTH
        acceleration = (GRAVITY * sin - arm * speed**2 * sin * cos - c * force * cos) / (
            4 * LENGTH / 3 - arm * cos**2
        )
        state[0] = min(max(angle + SECONDS * speed, -TOP_ANGLE), TOP_ANGLE)
        state[1] = min(max(speed + SECONDS * acceleration, -TOP_SPEED), TOP_SPEED)
        fallen = abs(state[0]) > math.pi / 2
        return -1.0 if fallen else 0.0, fallen

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Never heeded: at ε = 1 every action is random."""
        action[0] = 1

    def draw(self, canvas: Canvas) -> None:
        canvas.line([(-1.25, -0.32), (1.25, -0.32)], 0.004, PALE)
        canvas.polygon([(-0.35, -0.22), (0.35, -0.22), (0.35, 0), (-0.35, 0)], INK)
        for wheel in (-0.22, 0.22):
            canvas.disc((wheel, -0.23), 0.032, INK)
        canvas.line([(0, 0), (math.sin(self.state[0]), math.cos(self.state[0]))], 0.012, RED)
