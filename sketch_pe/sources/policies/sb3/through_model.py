"""Acting through a model's own `predict`: where it has memory, or our fast copy would differ."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sketch_pe.core.arrays import Mask, Matrix
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import seeded
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Action, EnvLike, Observation
from sketch_pe.sources.policies.base import NEEDS_EPISODES, Actor, Batch, Envs, count_envs
from sketch_pe.sources.policies.calling import without_tensors
from sketch_pe.sources.policies.probes import probes
from sketch_pe.sources.policies.sb3.families import is_recurrent
from sketch_pe.sources.policies.sb3.inputs import Inputs, Prepared
from sketch_pe.sources.policies.sb3.masks import NEEDS_MASKS, MaskReader, takes_masks
from sketch_pe.sources.policies.sb3.networks import frozen_copy, require_finite


class ThroughModel(Actor):
    """A snapshot of a model, on observations that are normalised already.

    The state of an episode is whatever `predict` returns, and None at its start.
    """

    def __init__(
        self, model: BaseAlgorithm, deterministic: bool, inputs: Inputs, seed: int | None
    ) -> None:
        require_finite(model.policy)
        self.deterministic, self._inputs = deterministic, inputs.without_statistics()
        self._model, self._masked = _snapshot(model), takes_masks(model)
        self.reset()
        self.reseed(seed)
        with seeded(0):
            self.has_memory = self._predict(probes(inputs.space, 1), None, [True])[1] is not None

    def reset(self) -> None:
        """Forget the episode so far, where the policy is called directly."""
        self._state: object = None
        self._starting = True

    def reseed(self, seed: int | None) -> None:
        # DQN explores with the action space.
        self._model = copy.copy(self._model)
        space = self._model.action_space = copy.deepcopy(self._model.action_space)
        space.seed(seed)
        self._streams = seeded(int(space.np_random.integers(2**32)) if seed is None else seed)

    def __call__(self, observation: Observation) -> Action:
        actions, self._state = self._step([observation], self._state, [self._starting])
        self._starting = False
        action: Action = actions[0].item() if actions.ndim == 1 else actions[0]
        return action

    def actions(self, observations: Batch) -> NDArray[Any]:
        if self.has_memory:
            raise ValueError(NEEDS_EPISODES)
        # On a batch, DQN explores in all rows or in none.
        if getattr(self._model, "exploration_rate", 0) and not self.deterministic:
            return np.array([self(observation) for observation in observations])
        return self._step(observations, None, [False] * len(observations))[0]

    def probabilities(self, observations: Batch) -> Matrix:
        space = self._model.action_space
        if not self.gives_probabilities or not isinstance(space, Discrete):
            raise ValueError(
                "This model's actions are not Discrete, or it chooses them in a way of its own: by "
                "its memory, masks or `predict`. So there is no table of their probabilities."
            )
        return np.asarray(np.eye(space.n)[self.actions(observations)])

    @property
    def gives_probabilities(self) -> bool:
        is_discrete = isinstance(self._model.action_space, Discrete)
        return is_discrete and self.deterministic and not self._uses_slots

    @property
    def _uses_slots(self) -> bool:
        return self.has_memory or self._masked

    def open_slots(self, envs: Envs) -> None:
        self._states: list[Any] = [None] * count_envs(envs)
        self._masks = MaskReader(envs) if self._masked else None

    def begin(self, slot: int = 0) -> None:
        if self.has_memory:
            self._states[slot] = None

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        if self._masks:
            return self._step(observations, None, [False] * len(slots), self._masks(slots))[0]
        before = [self._states[slot] for slot in slots]
        if is_recurrent(self._model):
            # An LSTM's state is a pair of arrays, with the episodes along their second axis.
            blank = np.zeros((2, *self._model.policy.lstm_hidden_state_shape), np.float32)
            joined = np.concatenate([blank if each is None else each for each in before], axis=2)
            actions, state = self._step(observations, tuple(joined), [s is None for s in before])
            after = list(np.moveaxis(np.array(state)[:, :, :, None], 2, 0))
        else:
            pairs = zip(observations, before, strict=True)
            steps = [self._step([seen], state, [state is None]) for seen, state in pairs]
            actions, after = np.concatenate([step[0] for step in steps]), [s[1] for s in steps]
        for slot, state in zip(slots, after, strict=True):
            self._states[slot] = state
        return actions

    def _step(
        self, observations: Batch, state: object, starts: list[bool], masks: Mask | None = None
    ) -> tuple[NDArray[Any], Any]:
        if self._masked and masks is None:
            raise ValueError(NEEDS_MASKS)
        with self._streams:
            actions, state = self._predict(observations, state, starts, masks)
        shape = len(starts), *(self._model.action_space.shape or ())
        return np.asarray(without_tensors(actions)).reshape(shape), state

    def _predict(
        self, observations: Batch, state: object, starts: list[bool], masks: Mask | None = None
    ) -> tuple[object, object]:
        model, batch = self._model, _typed(self._inputs.space, self._inputs.prepare(observations))
        if model.use_sde and not self.deterministic:
            getattr(model.policy, "actor", model.policy).reset_noise(len(starts))
        options = {} if masks is None else {"action_masks": masks}
        actions, state = model.predict(
            batch, state, np.array(starts), self.deterministic, **options
        )
        return actions, state

    def as_trained(self) -> Actor:
        return self

    def check_fits(self, env: EnvLike) -> None:
        self._inputs.require_fit(env)

    def problems_in(self, env: object) -> list[Problem]:
        return self._inputs.problems_in(env)


def modes(model: BaseAlgorithm, batch: Prepared) -> NDArray[Any]:
    """The likeliest actions by the policy's own `predict`, which would switch its training off."""
    policy = model.policy
    were_training = [(each, each.training) for each in policy.modules()]
    try:
        with seeded(0):
            return policy.predict(_typed(model.observation_space, batch), deterministic=True)[0]
    finally:
        for module, training in were_training:
            module.training = training


def _typed(space: Space, batch: Any) -> Prepared:
    """A copy of a prepared batch in the types that an env gives. Normalised parts stay float32."""
    if isinstance(space, Dict):
        return {key: np.asarray(_typed(space[key], part)) for key, part in batch.items()}
    typed: NDArray[Any] = batch.astype(space.dtype)
    return typed if np.array_equal(typed, batch) else np.array(batch)


def _snapshot(model: BaseAlgorithm) -> Any:
    """A copy with its own networks, and without the env, buffers and log that acting never uses."""
    snapshot, memo = copy.copy(model), dict[int, object]()
    frozen_copy(model.policy, memo)
    for name, value in vars(model).items():
        unused = isinstance(value, VecEnv | BaseBuffer | Logger)
        vars(snapshot)[name] = None if unused else memo.get(id(value), value)
    return snapshot
