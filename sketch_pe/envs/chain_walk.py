"""The chain walk (Lagoudakis and Parr, 2003, section 9.1): a row of states and unsure steps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count, float_array, require_memory
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng
from sketch_pe.envs.canvas import GREEN, PALE, RED, Canvas

SUCCESS = 0.9
# The paper numbers its states from 1, so each of these is one less than it prints.
PUBLISHED = {4: (1, 2), 20: (0, 19), 50: (9, 40)}


class ChainWalk(BuiltinEnv):
    """The state counts from 0. Actions 0 and 1 go left and right, or one time in ten the other way.

    Args:
        n_states: The length of the chain.
        rewarded: The states in which a step earns 1. The paper's for 4, 20 and 50 states, and by
            default the two ends for any other length.
        render_mode: "rgb_array" or None.

    Example:
        >>> env = gym.make("sketch_pe/ChainWalk-v0", n_states=4)
        >>> env.reset(options={"state": 1})[0], env.step(0)[1]
        (1, 1.0)
    """

    gamma = 0.9
    epsilon = 1.0
    feature_presets: ClassVar[Presets] = {
        "polynomial": {"kind": "polynomial", "degree": 4},
        # On 50 states this width is the paper's 4 states.
        "rbf": {"kind": "rbf", "centres": 10, "width": 4 / 49, "constant": True},
    }

    def __init__(
        self,
        *,
        n_states: int = 20,
        rewarded: Sequence[int] | None = None,
        render_mode: str | None = None,
    ) -> None:
        n = count("n_states", n_states, least=2)
        require_memory(16 * n, f"A chain of {n:,} states", "Lower n_states.")
        paying = PUBLISHED.get(n, (0, n - 1)) if rewarded is None else rewarded
        states = float_array("rewarded", paying).reshape(-1)
        if not ((states >= 0) & (states < n) & (states == states.round())).all():
            raise ValueError(f"rewarded must list states from 0 to {n - 1}, but is {rewarded!r}.")
        rewards = np.zeros(n)
        rewards[states.astype(int)] = 1.0
        super().__init__(Discrete(n), Discrete(2), render_mode, parameters=rewards)
        self.view = (-1.0, n, -1.0, 1.0)

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        state[0] = int(rng.random() * len(parameters))

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        reward = parameters[int(state[0])]
        rightwards = (action[0] == 1) == (rng.random() < SUCCESS)
        state[0] = min(max(state[0] + (1 if rightwards else -1), 0), len(parameters) - 1)
        return reward, False

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Never heeded: at ε = 1 every action is random."""
        action[0] = 0

    def outcomes(self) -> tuple[NDArray[Any], ...]:
        """Columns of state, action, probability, next state, reward and termination."""
        n = len(self.parameters)
        state, action, rightwards = np.indices((n, 2, 2)).reshape(3, -1)
        probability = np.where(action == rightwards, SUCCESS, 1 - SUCCESS)
        reached = np.clip(state + 2 * rightwards - 1, 0, n - 1)
        return state, action, probability, reached, self.parameters[state], np.zeros(4 * n, bool)

    def draw(self, canvas: Canvas) -> None:
        radius = min(0.4 / (len(self.parameters) + 1), 0.05)
        for state, reward in enumerate(self.parameters):
            canvas.disc((state, 0), radius, GREEN if reward else PALE)
        size = max(radius, 0.015)
        canvas.disc((self.state[0], 2.5 * (radius + size)), size, RED)
