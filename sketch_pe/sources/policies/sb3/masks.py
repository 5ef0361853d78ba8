"""Reading an env's action masks at each step, as sb3-contrib's MaskablePPO does."""

import inspect
from collections.abc import Sequence

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sketch_pe.core.arrays import Mask
from sketch_pe.sources.env_kinds import ask_each
from sketch_pe.sources.policies.base import Envs, count_envs

# The logit that MaskablePPO gives an action that is not allowed.
MASKED_OUT = -1e8
NEEDS_MASKS = (
    "This policy needs the env's action masks, which an observation does not hold. So it cannot "
    "be called directly, or be scored on another policy's steps. Give it, with an env that has "
    "action_masks(), to evaluate, compare or true_values."
)


def takes_masks(model: BaseAlgorithm) -> bool:
    return "action_masks" in inspect.signature(model.policy.predict).parameters


class MaskReader:
    def __init__(self, envs: Envs) -> None:
        self._envs = envs
        if not all(self._ask(range(count_envs(envs)), "has_wrapper_attr", "action_masks")):
            raise ValueError(
                "The model takes action masks, but the env has no action_masks() method. Wrap it "
                "as in training: sb3_contrib.common.wrappers.ActionMasker(env, function)."
            )

    def __call__(self, slots: Sequence[int]) -> Mask:
        """A row for each of these envs."""
        return np.array(self._ask(slots, "action_masks"), bool).reshape(len(slots), -1)

    def _ask(self, slots: Sequence[int], method: str, *arguments: str) -> list[object]:
        if isinstance(self._envs, Sequence):
            return [self._envs[slot].get_wrapper_attr(method)(*arguments) for slot in slots]
        answers = ask_each(self._envs, method, *arguments)
        return [answers[slot] for slot in slots]
