"""The policy for an env that has none of its own."""

import copy
from typing import Any

from sketch_pe.core.seeds import seed_space
from sketch_pe.core.spaces import Space
from sketch_pe.sources.policies.base import Actor


class RandomPolicy(Actor):
    """Draws every action from the action space, whatever it observes."""

    def __init__(self, action_space: Space) -> None:
        self._space = copy.deepcopy(action_space)

    def __call__(self, observation: Any) -> Any:
        return self._space.sample()

    def _seed(self, seed: int | None) -> None:
        self._space = copy.deepcopy(self._space)
        seed_space(self._space, seed)
