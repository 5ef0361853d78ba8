"""Reading an env's action masks at each step, as sb3-contrib's MaskablePPO does."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch_pe.sources.env_kinds import ask_each, is_vector
from sketch_pe.sources.policies.base import Players

# The logit that MaskablePPO gives an action that is not allowed.
MASKED_OUT = -1e8
NEEDS_MASKS = (
    "This policy needs the env's action masks, which an observation does not hold. So it cannot "
    "be called directly, or be scored on another policy's steps. Give it, with an env that has "
    "action_masks(), to evaluate, compare or true_values."
)


def takes_masks(model: Any) -> bool:
    return "action_masks" in inspect.signature(model.policy.predict).parameters


class WithMasks(Players):
    def __init__(self, policy: Any, envs: Any) -> None:
        super().__init__(policy, envs)
        self._envs = envs
        if not all(self._ask(range(self.size), "has_wrapper_attr", "action_masks")):
            raise ValueError(
                "The model takes action masks, but the env has no action_masks() method. Wrap it "
                "as in training: sb3_contrib.common.wrappers.ActionMasker(env, function)."
            )

    def _actions(self, observations: Any, slots: Sequence[int]) -> Any:
        masks = np.array(self._ask(slots, "action_masks"), bool).reshape(len(slots), -1)
        return self.policy._masked_actions(observations, masks)

    def _ask(self, slots: Sequence[int], method: str, *arguments: Any) -> list[Any]:
        if not is_vector(self._envs):
            return [self._envs[slot].get_wrapper_attr(method)(*arguments) for slot in slots]
        answers = ask_each(self._envs, method, *arguments)
        return [answers[slot] for slot in slots]
