"""Acting through a model's own `predict`: where it has memory, or our fast copy would differ."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import NO_BOUND, Space, n_dimensions
from sketch_pe.sources.policies.base import Actor, Players
from sketch_pe.sources.policies.predicting import PredictingPolicy
from sketch_pe.sources.policies.sb3.families import LIBRARIES, is_recurrent
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.masks import NEEDS_MASKS, WithMasks, takes_masks
from sketch_pe.sources.policies.sb3.networks import frozen_copy, require_finite

# Fewer where observations are large, so that all together have about PROBE_ENTRIES numbers.
PROBES, PROBE_ENTRIES = 128, 2**16


class ThroughModel(PredictingPolicy):
    """A snapshot of a model, on observations that are normalised already.

    `fast` is our copy of the policy, where only the algorithm's `predict` is not the library's.
    It gives the probabilities wherever that method is seen to change nothing.
    """

    def __init__(
        self, model: Any, deterministic: bool, inputs: Inputs, seed: int | None, fast: Any
    ) -> None:
        require_finite(model.policy)
        super().__init__(_snapshot(model), model.action_space)
        self.deterministic, self._inputs = deterministic, inputs.without_statistics()
        self._masked, self._fast = takes_masks(model), fast
        self._seed(seed)
        batch = probes(self._inputs.space)
        with GlobalStreams(0):
            self.has_memory = self._predict(batch[:1], None, [True])[1] is not None
        if fast and (self.has_memory or self._masked or not self._is_usual_at(batch)):
            self._fast = None

    def _seed(self, seed: int | None) -> None:
        super()._seed(seed)
        # DQN explores with this.
        self._predictor = copy.copy(self._predictor)
        self._predictor.action_space = copy.deepcopy(self._action_space)
        self._predictor.action_space.seed(seed)
        if seed is None:
            self._streams = GlobalStreams(
                int(self._predictor.action_space.np_random.integers(2**32))
            )

    def _step(self, observations: Any, state: Any, starts: Any, **options: Any) -> tuple[Any, Any]:
        if self._masked and not options:
            raise ValueError(NEEDS_MASKS)
        return super()._step(observations, state, starts, **options)

    def _predict(self, observations: Any, state: Any, starts: Any, **options: Any) -> Any:
        model, batch = (
            self._predictor,
            _typed(self._inputs.space, self._inputs.prepare(observations)),
        )
        if model.use_sde and not self.deterministic:
            getattr(model.policy, "actor", model.policy).reset_noise(len(starts))
        return model.predict(batch, state, np.array(starts), self.deterministic, **options)

    def actions(self, observations: Any) -> Any:
        # On a batch, DQN explores in all rows or in none.
        explores = getattr(self._predictor, "exploration_rate", 0) and not self.deterministic
        if explores and not self.has_memory:
            return np.array([self(observation) for observation in observations])
        return super().actions(observations)

    def _masked_actions(self, observations: Any, masks: Any) -> Any:
        return self._step(observations, None, [False] * len(masks), action_masks=masks)[0]

    def _advance(self, observations: Any, states: list[Any]) -> tuple[Any, Sequence[Any]]:
        if not is_recurrent(self._predictor):
            return super()._advance(observations, states)
        # An LSTM's state is a pair of arrays, with the episodes along their second axis.
        blank = np.zeros((2, *self._predictor.policy.lstm_hidden_state_shape), np.float32)
        joined = np.concatenate([blank if each is None else each for each in states], axis=2)
        actions, state = self._step(observations, tuple(joined), [each is None for each in states])
        return actions, np.split(np.array(state), len(states), axis=2)

    def probabilities(self, observations: Any) -> Matrix:
        space = self._action_space
        if not self.gives_probabilities or not isinstance(space, Discrete):
            raise ValueError(
                "This model's actions are not Discrete, or it chooses them in a way of its own: by "
                "its memory, masks or `predict`. So there is no table of their probabilities."
            )
        if self.deterministic:
            return np.asarray(np.eye(space.n)[self.actions(observations)])
        return np.asarray(self._copy_for(observations).probabilities(observations))

    def log_prob(self, observations: Any, actions: Any) -> Vector | None:
        if self._fast is None:
            return super().log_prob(observations, actions)
        return self._copy_for(observations).log_prob(observations, actions)

    def _copy_for(self, observations: Any) -> Actor:
        if not self._is_usual_at(observations):
            raise ValueError(
                f"{type(self._predictor).__name__}.predict changes the policy's actions at some of "
                "these observations, so how likely they are is not known. Run it in an env."
            )
        return self._fast  # type: ignore[no-any-return]

    def _is_usual_at(self, observations: Any) -> bool:
        """Whether the model's `predict` does here what the library's does, on the same draws."""
        model, batch = (
            self._predictor,
            _typed(self._inputs.space, self._inputs.prepare(observations)),
        )
        usual: Any = next(
            each for each in type(model).__mro__ if each.__module__.startswith(LIBRARIES)
        )
        model, answers = copy.copy(model), []
        model.action_space = copy.deepcopy(model.action_space)
        for predict in model.predict, partial(usual.predict, model):
            model.action_space.seed(0)
            with GlobalStreams(0):
                answers.append([predict(batch, None, None, greedy)[0] for greedy in (True, False)])
        return np.array_equal(answers[0], answers[1])

    def playing_in(self, envs: Any) -> Players:
        return WithMasks(self, envs) if self._masked else super().playing_in(envs)

    def check_fits(self, env: Any) -> None:
        self._inputs.require_fit(env)

    def problems_in(self, env: Any) -> list[Problem]:
        message = self._inputs.doubt_in(env)
        return [Problem("unnormalised", message)] if message else []

    @property
    def gives_probabilities(self) -> bool:
        known = self._fast or (self.deterministic and not (self.has_memory or self._masked))
        return bool(known) and isinstance(self._action_space, Discrete)


def probes(space: Space) -> list[Any]:
    """Observations to try a model on: across the bounds, or at several scales if there are none."""
    return _probes(space, min(max(PROBE_ENTRIES // n_dimensions(space), 2), PROBES))


def _probes(space: Space, n: int) -> list[Any]:
    if isinstance(space, Dict):
        columns = [_probes(part, n) for part in space.values()]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, Box):
        rng, scales = np.random.default_rng(0), np.geomspace(0.1, 10, n)
        free = (rng.normal(size=(n, *space.shape)).T * scales).T
        low, high = (
            side.astype(float).clip(-NO_BOUND, NO_BOUND) for side in (space.low, space.high)
        )
        bounded = (low > -NO_BOUND) & (high < NO_BOUND)
        within = np.where(bounded, rng.uniform(low, high, free.shape), free.clip(low, high))
        return list(within.astype(space.dtype))
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(n)]


def modes(model: Any, batch: Any) -> Any:
    """The likeliest actions by the policy's own `predict`, which would switch its training off."""
    policy = model.policy
    were_training = [(each, each.training) for each in policy.modules()]
    try:
        with GlobalStreams(0):
            return policy.predict(_typed(model.observation_space, batch), deterministic=True)[0]
    finally:
        for module, training in were_training:
            module.training = training


def _typed(space: Any, batch: Any) -> Any:
    """A prepared batch in the types that an env would give. Normalised parts stay float32."""
    if isinstance(space, Dict):
        return {key: _typed(space[key], part) for key, part in batch.items()}
    return batch.astype(space.dtype) if np.array_equal(batch.astype(space.dtype), batch) else batch


def _snapshot(model: Any) -> Any:
    """A copy with its own networks, and without the env, buffers and log that acting never uses."""
    twin, memo = copy.copy(model), dict[int, Any]()
    frozen_copy(model.policy, memo)
    for name, value in vars(model).items():
        unused = isinstance(value, VecEnv | BaseBuffer | Logger)
        vars(twin)[name] = None if unused else memo.get(id(value), value)
    return twin
