"""What every policy offers, and a user's function as one."""

import copy
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.types import Observations
from sketch_pe.envs.base import Env


class Policy:
    """`policy(observation) -> action`. A batch is laid out as `Experience.observations` is."""

    def __call__(self, observation: Any) -> Any:
        """The action at one raw observation."""
        raise NotImplementedError

    def actions(self, observations: Any) -> Any:
        """One action for each of a sequence of observations."""
        return [self(observation) for observation in observations]

    def probabilities(self, observations: Observations) -> Matrix:
        """The chance of each Discrete action at each observation, as (n, n_actions)."""
        raise ValueError(
            "This policy does not say how likely its actions are. Give it a method "
            "probabilities(observations) that returns an (n, n_actions) array."
        )

    def _seeded(self, seed: int) -> Self:
        """A copy with its own random stream."""
        twin = copy.copy(self)
        twin._seed(seed)
        return twin

    def _seed(self, seed: int | None) -> None:
        """Start a new random stream, in objects that no copy shares."""

    def _check_fits(self, env: Env) -> None:
        """Raise ValueError if this policy is known not to suit `env`."""

    @property
    def _batched(self) -> bool:
        """Whether `actions` is worth gathering a batch for."""
        return type(self).actions is not Policy.actions


class FunctionPolicy(Policy):
    """A user's callable, with its own `actions` and `probabilities` methods if it has them."""

    def __init__(self, function: Callable[[Any], Any], action_space: gym.Space[Any]) -> None:
        self.function, self._discrete = function, isinstance(action_space, Discrete)

    def __call__(self, observation: Any) -> Any:
        action = self.function(observation)
        # Envs that look their actions up in a dict cannot take an array.
        if self._discrete and isinstance(action, np.ndarray) and action.size == 1:
            return action.item()
        return action

    def actions(self, observations: Any) -> Any:
        return (self._offered("actions") or super().actions)(observations)

    def probabilities(self, observations: Any) -> Matrix:
        method = self._offered("probabilities") or super().probabilities
        return finite_array("The policy's probabilities", method(observations))

    @property
    def _batched(self) -> bool:
        return self._offered("actions") is not None

    def _offered(self, name: str) -> Any:
        method = getattr(self.function, name, None)
        return method if callable(method) else None
