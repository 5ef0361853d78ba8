"""Acrobot (Sutton and Barto): swing a two-link arm above a line by torque at its middle joint."""

import functools
import math
from importlib import resources
from itertools import combinations
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng, box
from sketch_pe.envs.canvas import BLUE, GREEN, INK, Canvas

PI = math.pi
LIMITS = (PI, PI, 4 * PI, 9 * PI)
ACTION_SECONDS, MAX_SUBSTEPS, N_ACTIONS = 0.2, 16, 3
POLICY_FILE = "acrobot_policy.npz"

# The book's 48 tilings: how many lie over each group of dimensions.
GROUPS = [group for size in (4, 3, 2, 1) for group in combinations(range(4), size)]
TILINGS = [{4: 12, 3: 3, 2: 2, 1: 3}[len(group)] for group in GROUPS]
N_TILINGS, INTERVALS = sum(TILINGS), 6
# The policy's parameters start with rows of N_TILINGS numbers: an offset and a stride for each
# dimension, and each tiling's first tile. N_ACTIONS weights for each tile follow.
OFFSETS, STRIDES, FIRST_TILES, WEIGHTS = (row * N_TILINGS for row in (0, 4, 8, 9))

# Taylor coefficients in x², highest first. Within ±π/2 they are good to 1e-13.
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(9, -1, -1))
COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9, -1, -1))


@inline
def _sin_cos(angle: float) -> tuple[float, float]:
    """A step takes 33 of these, and with no call or branch the processor overlaps them."""
    half_turns = np.rint(angle * (1 / PI))
    x, sign = angle - half_turns * PI, 1.0 - 2.0 * (int(half_turns) & 1)
    square, sine, cosine = x * x, SINE[0], COSINE[0]
    for n in range(1, len(SINE)):
        sine, cosine = sine * square + SINE[n], cosine * square + COSINE[n]
    return sign * x * sine, sign * cosine


@inline
def _accelerations(a: float, b: float, da: float, db: float, torque: float) -> tuple[float, float]:
    (sin_a, cos_a), (sin_b, cos_b) = _sin_cos(a), _sin_cos(b)
    d1, d2 = 3.5 + cos_b, 1.25 + 0.5 * cos_b
    phi2 = 4.9 * (sin_a * cos_b + cos_a * sin_b)
    phi1 = -(0.5 * db + da) * db * sin_b + 14.7 * sin_a + phi2
    drive = torque - 0.5 * da * da * sin_b - phi2
    # The book's two equations, solved together so as to divide once.
    scale = 1 / (1.25 * d1 - d2 * d2)
    return -(d2 * drive + 1.25 * phi1) * scale, (d1 * drive + d2 * phi1) * scale


@kernel
def swing(state: Vector, torque: float, substeps: int) -> bool:
    """Apply a torque for one action's time, by Runge–Kutta. Return whether the tip is high."""
    a, b, da, db = state[0], state[1], state[2], state[3]
    h = ACTION_SECONDS / substeps
    for _ in range(substeps):
        va, vb, dda, ddb = 0.0, 0.0, 0.0, 0.0
        next_a, next_b, next_da, next_db = a, b, da, db
        for lead, weight in ((0.0, h / 6), (h / 2, h / 3), (h / 2, h / 3), (h, h / 6)):
            at_a, at_b, va, vb = a + lead * va, b + lead * vb, da + lead * dda, db + lead * ddb
            dda, ddb = _accelerations(at_a, at_b, va, vb, torque)
            next_a, next_b = next_a + weight * va, next_b + weight * vb
            next_da, next_db = next_da + weight * dda, next_db + weight * ddb
        a, b = next_a, next_b
        da, db = min(max(next_da, -LIMITS[2]), LIMITS[2]), min(max(next_db, -LIMITS[3]), LIMITS[3])
    state[0], state[1] = a - 2 * PI * np.rint(a / (2 * PI)), b - 2 * PI * np.rint(b / (2 * PI))
    state[2], state[3] = da, db
    return -_sin_cos(a)[1] - _sin_cos(a + b)[1] > 1


@inline
def grid_position(observation: Vector) -> tuple[float, float, float, float]:
    """Each dimension in intervals, clipped so that no observation can index out of bounds."""
    return (
        min(max(observation[0] * (0.5 / LIMITS[0]) + 0.5, 0.0), 1.0) * INTERVALS,
        min(max(observation[1] * (0.5 / LIMITS[1]) + 0.5, 0.0), 1.0) * INTERVALS,
        min(max(observation[2] * (0.5 / LIMITS[2]) + 0.5, 0.0), 1.0) * INTERVALS,
        min(max(observation[3] * (0.5 / LIMITS[3]) + 0.5, 0.0), 1.0) * INTERVALS,
    )


@inline
def first_weight(position: tuple[float, ...], tiling: int, parameters: Vector) -> int:
    """Where in `parameters` the weights of the active tile of `tiling` begin."""
    tile = parameters[FIRST_TILES + tiling]
    for axis in range(4):
        cell = np.floor(position[axis] + parameters[OFFSETS + axis * N_TILINGS + tiling])
        if axis < 2 and cell == INTERVALS:
            cell = 0.0
        tile += cell * parameters[STRIDES + axis * N_TILINGS + tiling]
    return WEIGHTS + N_ACTIONS * int(tile)


@kernel
def greedy_action(observation: Vector, parameters: Vector) -> int:
    position = grid_position(observation)
    left, idle, right = 0.0, 0.0, 0.0
    for tiling in range(N_TILINGS):
        at = first_weight(position, tiling, parameters)
        left, idle = left + parameters[np.uint64(at)], idle + parameters[np.uint64(at + 1)]
        right += parameters[np.uint64(at + 2)]
    return 0 if left >= max(idle, right) else 1 if idle >= right else 2


def blank_policy(offsets: Vector) -> Vector:
    """The parameters of a policy with zero weights, given (4, N_TILINGS) offsets in [0, 1)."""
    strides, sizes = np.zeros((4, N_TILINGS)), np.ones(N_TILINGS)
    groups = [group for group, copies in zip(GROUPS, TILINGS, strict=True) for _ in range(copies)]
    for tiling, group in enumerate(groups):
        for axis in group:
            strides[axis, tiling] = sizes[tiling]
            # Angles wrap. Velocities need one more interval to make room for the offset.
            sizes[tiling] *= INTERVALS + (axis >= 2)
    weights = np.zeros(N_ACTIONS * int(sizes.sum()))
    return np.concatenate([offsets, strides, np.cumsum(sizes) - sizes, weights], axis=None)


@functools.cache
def _trained_policy() -> Vector:
    with (resources.files(__package__) / POLICY_FILE).open("rb") as file, np.load(file) as saved:
        parameters = blank_policy(saved["offsets"])
        parameters[WEIGHTS:] = saved["weights"]
    return parameters


class Acrobot(BuiltinEnv):
    """The state is the two angles and their velocities. Actions 0, 1 and 2 are torques −1, 0, 1.

    The last step pays 0, and the others −1. Each variable starts uniform in ±0.1 (our choice, as
    are the four sub-steps). The behaviour policy is ε-greedy with ε = 0.05, from true-online
    Sarsa(0.9) with α = 0.1/48 over 15,000 episodes, and its episodes average 89 steps. `python -m
    sketch_pe.envs.acrobot_training` trains it again. The presets are 12 × 12 × 10 × 10 RBFs, one
    grid spacing wide (our choice), and Sutton and Barto's 48 tilings in 32,768.

    Args:
        substeps: Runge-Kutta steps for each action. With 1 this is Gymnasium's Acrobot-v1.
        render_mode: "rgb_array", or None.

    Example:
        >>> gym.make("sketch_pe/Acrobot-v0", substeps=1).observation_space.shape
        (4,)
    """

    epsilon = 0.05
    view = (-2.2, 2.2, -2.2, 2.2)
    feature_presets: ClassVar[Presets] = {
        "rbf": {
            "kind": "rbf",
            "centres": (12, 12, 10, 10),
            "width": (1 / 11, 1 / 11, 1 / 9, 1 / 9),
        },
        "tiles": {
            "kind": "tiles",
            "groups": GROUPS,
            "tilings": TILINGS,
            "tiles": INTERVALS,
            "wrap": [0, 1],
            "size": 32_768,
        },
    }

    def __init__(self, *, substeps: int = 4, render_mode: str | None = None) -> None:
        if count("substeps", substeps) > MAX_SUBSTEPS:
            raise ValueError(f"substeps must be {MAX_SUBSTEPS} at most, but is {substeps}.")
        super().__init__(
            box(np.negative(LIMITS), LIMITS),
            Discrete(N_ACTIONS),
            render_mode,
            parameters=[substeps],
            policy_parameters=_trained_policy(),
        )

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        for i in range(4):
            state[i] = 0.2 * rng.random() - 0.1

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        reached = swing(state, action[0] - 1, int(parameters[0]))
        return 0.0 if reached else -1.0, reached

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Be greedy in the action values that `acrobot_training` learned."""
        action[0] = greedy_action(observation, parameters)

    def draw(self, canvas: Canvas) -> None:
        a, b = self.state[:2]
        elbow = (math.sin(a), -math.cos(a))
        tip = (elbow[0] + math.sin(a + b), elbow[1] - math.cos(a + b))
        canvas.line([(-2.2, 1), (2.2, 1)], 0.003, GREEN)
        canvas.line([(0, 0), elbow, tip], 0.02, BLUE)
        for joint in (0, 0), elbow:
            canvas.disc(joint, 0.012, INK)
