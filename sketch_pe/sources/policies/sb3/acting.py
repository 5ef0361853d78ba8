"""An SB3 model as an `Actor`."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.checks import finite_array
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.types import Action, EnvLike, Observation, Observations
from sketch_pe.sources.policies.base import Actor, Batch, Envs
from sketch_pe.sources.policies.normalised import Normalised
from sketch_pe.sources.policies.probes import probes
from sketch_pe.sources.policies.sb3.families import family_of, find_family, has_standard
from sketch_pe.sources.policies.sb3.heads import Categorical, Gaussian
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.lstm import LstmPolicy, is_plain_lstm
from sketch_pe.sources.policies.sb3.masks import MASKED_OUT, NEEDS_MASKS, MaskReader, takes_masks
from sketch_pe.sources.policies.sb3.mlp import NOT_FINITE, best_output, forward
from sketch_pe.sources.policies.sb3.networks import network
from sketch_pe.sources.policies.sb3.through_model import ThroughModel, modes

# Drawing costs by the call, so single actions take their noise from a block of this many rows.
NOISE_ROWS = 256
# The most observations on which the copy is tried against the model.
PROBES = 128
KERNEL_TYPES = (np.dtype(np.float32), np.dtype(np.float64))


class ModelPolicy(Actor):
    """A model's policy as it was when this was made. Later training does not change it."""

    def __init__(
        self, model: BaseAlgorithm, deterministic: bool, inputs: Inputs, seed: int | None
    ) -> None:
        family = family_of(model)
        self.deterministic = deterministic
        self._network, self._head = network(family, inputs), family.head(model)
        self._masked, self._chooses = takes_masks(model), isinstance(self._head, Categorical)
        self._direct = None if self._masked else self._network.direct
        self.reseed(seed)

    def reseed(self, seed: int | None) -> None:
        # Each episode is seeded anew, and a generator costs as much as several steps.
        self._rng = None if self.deterministic else generator(seed, "sb3")
        self._block, self._used = np.empty((0, 0)), NOISE_ROWS

    def _noise(self, n: int) -> Matrix:
        head = self._head
        return head.noise(self._rng, n) if self._rng else np.zeros((n, head.width))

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

    @property
    def _uses_slots(self) -> bool:
        return self._masked

    def open_slots(self, envs: Envs) -> None:
        self._masks = MaskReader(envs)

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        outputs = self._outputs(observations, self._masks(slots))
        return self._head.act(outputs, self._noise(len(outputs)))

    def log_prob(self, observations: Batch, actions: Batch) -> Vector | None:
        head = self._head
        is_point = isinstance(head.space, Box) and (
            self.deterministic or type(head) is not Gaussian
        )
        if self._masked or is_point:
            return None
        outputs = self._outputs(observations)
        rows = np.reshape(actions, (len(outputs), -1))
        if self.deterministic:
            return np.where((head.mode(outputs).reshape(rows.shape) == rows).all(1), 0.0, -np.inf)
        return head.log_probabilities(outputs, rows)

    def _outputs(self, observations: Batch, masks: Mask | None = None) -> Matrix:
        if self._masked and masks is None:
            raise ValueError(NEEDS_MASKS)
        outputs = finite_array("The model's output", self._network(observations))
        return outputs if masks is None else np.where(masks, outputs, MASKED_OUT)

    def acts_as(self, model: BaseAlgorithm) -> bool:
        """Whether it chooses as `model.predict` does, on probes. It must have no statistics."""
        batch = probes(self._network.inputs.space, PROBES)
        expected = modes(model, self._network.inputs.prepare(batch))
        return self._head.has_modes(self._network(batch), expected)

    def as_trained(self) -> Self:
        if self._network.inputs.statistics is None:
            return self
        other = copy.copy(self)
        other.drop_statistics()
        return other

    def drop_statistics(self) -> None:
        self._network, self._direct = copy.copy(self._network), None
        self._network.inputs = self._network.inputs.without_statistics()

    def check_fits(self, env: EnvLike) -> None:
        self._network.inputs.require_fit(env)

    def problems_in(self, env: object) -> list[Problem]:
        return self._network.inputs.problems_in(env)

    @property
    def gives_probabilities(self) -> bool:
        return self._chooses and not self._masked


def policy_of(model: BaseAlgorithm, deterministic: bool, inputs: Inputs, seed: int | None) -> Actor:
    """Our fast copy of the model's policy if it is a true one, and otherwise the model's own."""
    if not isinstance(deterministic, bool | np.bool_):
        raise ValueError(f"deterministic must be True or False, but is {deterministic!r}.")
    family, statistics = find_family(model), inputs.statistics
    plain: Actor | None = None
    # An algorithm's own `predict` may differ just where no probe falls.
    if family and family.acts_as_usual() and has_standard(model, "predict"):
        fast = ModelPolicy(model, deterministic, inputs, seed)
        if fast.as_trained().acts_as(model):
            if not (statistics and statistics.lags):
                return fast
            plain = fast.as_trained()
    plain = plain or (LstmPolicy if is_plain_lstm(model) else ThroughModel)(
        model, deterministic, inputs, seed
    )
    return Normalised(plain, statistics) if statistics else plain


def policy(
    model: BaseAlgorithm,
    *,
    deterministic: bool = False,
    vec_normalize: VecNormalize | Literal[False] | None = None,
    seed: int | None = None,
) -> Actor:
    """A snapshot of the policy of any SB3 or sb3-contrib model, on raw observations.

    Args:
        model: The model. It is not changed, and neither is any global random stream.
        deterministic: Take the likeliest action. By default it acts as `model.predict` does.
        vec_normalize: The VecNormalize that it was trained under. By default the model's own,
            which a model loaded from a file does not have. False means none.
        seed: For its own draws. `evaluate` and the like use their `seed` instead.

    Returns:
        A callable from observation to action. Its `actions` and `probabilities` take a batch.
        One with memory has `reset()`, which `evaluate` and the like call at each episode's start.

    Notes:
        DQN and QRDQN are ε-greedy at their current `exploration_rate`, and gSDE noise is drawn
        afresh at every step. MaskablePPO gets the env's `action_masks()`.

        Most models run from a copy of the actor, which is compiled if it is a perceptron. The copy
        is tried against the model on up to 128 observations. The much slower `predict` is used if
        they differ, for recurrent networks other than RecurrentPPO's, and for a subclass that acts
        in its own way. Such a model gives probabilities only if it is deterministic.

        `evaluate` also takes a VecEnv with a `VecNormalize`, whose statistics are used unless the
        policy has its own. It may lie under `VecFrameStack`, `VecMonitor`, `VecTransposeImage`,
        `VecCheckNan` and `VecVideoRecorder`, and a raw stack is padded with zeros. Under any other
        wrapper, `value` takes what the env returns, with a warning. A model that lacks its
        statistics is refused in an env. On a log, which you may have scaled yourself, it gets a
        `problem`.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from sketch_pe import sb3
        >>> sb3.policy(PPO("MlpPolicy", "CartPole-v1")).probabilities([[0, 0, 0, 0]])
        array([[0.5, 0.5]])
    """
    return policy_of(model, deterministic, Inputs(model, vec_normalize), seed)
