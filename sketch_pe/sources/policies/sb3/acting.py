"""An SB3 model as a `Policy`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.seeds import generator
from sketch_pe.core.types import Action, Observation, Observations
from sketch_pe.sources.env_kinds import single_action_space, single_space
from sketch_pe.sources.policies.base import Policy
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.heads import Categorical
from sketch_pe.sources.policies.sb3.inputs import Inputs, same_shape
from sketch_pe.sources.policies.sb3.mlp import NOT_FINITE, best_output, forward
from sketch_pe.sources.policies.sb3.networks import network

# Drawing costs by the call, so single actions take their noise from a block of this many rows.
NOISE_ROWS = 256
KERNEL_TYPES = (np.dtype(np.float32), np.dtype(np.float64))


class ModelPolicy(Policy):
    """A model's policy as it was when this was made. Later training does not change it."""

    def __init__(self, model: Any, deterministic: bool, inputs: Inputs, seed: int | None) -> None:
        family = family_of(model)
        self.deterministic, self._observation_space = deterministic, inputs.space
        self._network, self._head = network(family, inputs), family.head(model)
        self._direct, self._chooses = self._network.direct, isinstance(self._head, Categorical)
        self._seed(seed)

    def _seed(self, seed: int | None) -> None:
        self._rng = generator(seed, "sb3")
        self._block, self._used = np.empty((0, 0)), NOISE_ROWS

    def _noise(self, n: int) -> Matrix:
        head = self._head
        return np.zeros((n, head.width)) if self.deterministic else head.noise(self._rng, n)

    def __call__(self, observation: Observation) -> Action:
        row = self._used
        if row == NOISE_ROWS:
            self._block, row = self._noise(NOISE_ROWS), 0
        self._used = row + 1
        direct = self._direct
        # The quick paths only ever accept. What they decline is checked in full below.
        if (
            direct is not None
            and type(observation) is np.ndarray
            and observation.ndim == 1
            and observation.dtype in KERNEL_TYPES
        ):
            scaling, numbers, plan = direct
            if self._chooses:
                action = best_output(observation, scaling, numbers, plan, self._block, row)
                if action != NOT_FINITE:
                    return action
            elif len(outputs := forward(observation, scaling, numbers, plan)):
                return np.asarray(self._head.act(outputs, self._block[row]))
        actions = self._head.act(self._outputs([observation])[0], self._block[row])
        return int(actions) if self._chooses else actions

    def actions(self, observations: Observations) -> NDArray[Any]:
        outputs = self._outputs(observations)
        return np.asarray(self._head.act(outputs, self._noise(len(outputs))))

    def probabilities(self, observations: Observations) -> Matrix:
        head = self._head
        if not isinstance(head, Categorical):
            raise ValueError(f"Probabilities need Discrete actions, not {head.space}.")
        outputs = self._outputs(observations)
        return head.greedy(outputs) if self.deterministic else head.probabilities(outputs)

    def _outputs(self, observations: Any) -> Matrix:
        return finite_array("The model's output", self._network(observations))

    def _check_fits(self, env: Any) -> None:
        """Arrays are checked as they come, since a vector env's wrappers may reshape them."""
        observes, acts = self._observation_space, self._head.space
        shown, takes = single_space(env), single_action_space(env)
        if not (
            same_shape(acts, takes) and (isinstance(observes, Box | Dict) or observes == shown)
        ):
            raise ValueError(
                f"The model observes {observes} and acts in {acts}, but the env has {shown} and "
                f"{takes}. Use the env, and the wrappers, that it was trained with."
            )


def policy(
    model: BaseAlgorithm,
    *,
    deterministic: bool = False,
    vec_normalize: VecNormalize | None = None,
    seed: int | None = None,
) -> ModelPolicy:
    """A snapshot of a PPO, A2C, DQN, SAC, TD3 or DDPG model's policy, on raw observations.

    Args:
        model: The model. It is not changed, and neither is any global random stream.
        deterministic: Take the likeliest action. By default it acts as `model.predict` does.
        vec_normalize: The VecNormalize that it was trained under. By default the model's own,
            which a model loaded from a file does not have.
        seed: For its own draws. `evaluate` and the like use their `seed` instead.

    Returns:
        A callable from observation to action. Its `actions` and `probabilities` take a batch.

    Example:
        >>> from stable_baselines3 import PPO
        >>> spe.sb3.policy(PPO("MlpPolicy", "CartPole-v1")).probabilities([[0, 0, 0, 0]])
        array([[0.5, 0.5]])
    """
    if not isinstance(deterministic, bool | np.bool_):
        raise ValueError(f"deterministic must be True or False, but is {deterministic!r}.")
    return ModelPolicy(model, bool(deterministic), Inputs(model, vec_normalize), seed)
