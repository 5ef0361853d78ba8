"""The policy for an env that has none of its own."""

import copy

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.seeds import seed_space
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Action, Observation
from sketch_pe.sources.policies.base import Actor, Batch


class RandomPolicy(Actor):
    """Draws every action from the action space, whatever it observes."""

    def __init__(self, action_space: Space) -> None:
        self._space = copy.deepcopy(action_space)
        self.first_action = int(action_space.start) if isinstance(action_space, Discrete) else 0

    def __call__(self, observation: Observation) -> Action:
        action: Action = self._space.sample()
        return action

    def probabilities(self, observations: Batch) -> Matrix:
        if not isinstance(self._space, Discrete):
            raise ValueError(f"Probabilities need Discrete actions, not {self._space}.")
        return np.full((len(observations), self._space.n), 1 / self._space.n)

    @property
    def gives_probabilities(self) -> bool:
        return isinstance(self._space, Discrete)

    def reseed(self, seed: int | None) -> None:
        self._space = copy.deepcopy(self._space)
        seed_space(self._space, seed)
