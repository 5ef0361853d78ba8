"""The policies that the built-in envs bring with them."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorObservationWrapper
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.seeds import generator
from sketch_pe.core.types import Action, EnvLike, Observation, Observations
from sketch_pe.envs import builtin, plain_builtin
from sketch_pe.envs.base import BuiltinEnv, Env, LinearFeedback, as_members
from sketch_pe.envs.simulation import Model, choice_loop, explore, explored
from sketch_pe.envs.vector import BuiltinVectorEnv
from sketch_pe.sources.env_kinds import (
    ask_each,
    in_workers,
    is_vector,
    layers,
    normaliser_of,
    representative_env,
    single_space,
)
from sketch_pe.sources.policies.base import Actor, Batch, Envs


class SubEnvironments:
    """The built-in envs within a vector env or a VecEnv, which may be in other processes."""

    def __init__(self, env: EnvLike) -> None:
        self._env = env.unwrapped

    def observe(self) -> NDArray[Any]:
        if isinstance(self._env, BuiltinVectorEnv):
            return self._env.observe()
        if in_workers(self._env):
            return np.array(ask_each(self._env, "observe"))
        return np.array([each.unwrapped.observe() for each in cast(Any, self._env).envs])


class BehaviourPolicy(Actor, LinearFeedback):
    """A built-in env's own policy: its `behave` rule, or with probability ε a uniform action.

    A call takes one observation, or a vector env's batch. Where wrappers change the observations,
    it ignores its argument and reads the env beneath. `actions` and `probabilities` always take
    the env's raw observations.
    """

    def __init__(self, core: BuiltinEnv, seed: int | None) -> None:
        self.core, self.rng = core, generator(seed, "behaviour")
        self.watched: BuiltinEnv | SubEnvironments | None = None
        self._in_vector_env = False
        self._in_each: list[BehaviourPolicy] = []
        self._n_actions = int(getattr(core.action_space, "n", 0))
        self._action_shape = core.action_space.shape or (1,)
        self._batch_ndim = 1 + len(core.observation_space.shape or ())

    def __call__(self, observation: Observation) -> Action:
        core = self.core
        seen = np.array(self.watched.observe() if self.watched else observation, float)
        # One Discrete state may come in an array, and only the env tells that from a batch of one.
        may_be_batch = self._in_vector_env or seen.shape != core.state.shape
        if may_be_batch and seen.ndim == self._batch_ndim:
            return self.actions(seen)
        seen = seen if seen.ndim else seen[None]
        if seen.shape != core.state.shape or not math.isfinite(sum(seen.tolist())):
            raise self._mismatch(observation)
        action = np.empty(self._action_shape)
        core.behave(seen, action, core.policy_parameters)
        if not self._n_actions:
            return action.astype(np.float32)
        if core.epsilon > 0:
            return int(explored(action[0], self.rng.random(), core.epsilon, self._n_actions))
        return int(action[0])

    def actions(self, observations: Observations) -> NDArray[Any]:
        choices, epsilon = self._choices(observations), self.core.epsilon
        if epsilon > 0:
            explore(choices, self.rng.random(len(choices)), epsilon, self._n_actions)
        return as_members(self.core.action_space, choices)

    def probabilities(self, observations: Observations) -> Matrix:
        if not self._n_actions:
            raise ValueError(f"Probabilities need Discrete actions, not {self.core.action_space}.")
        chosen = self._choices(observations) == np.arange(self._n_actions)
        table: Matrix = (1 - self.core.epsilon) * chosen + self.core.epsilon / self._n_actions
        return table

    @property
    def gives_probabilities(self) -> bool:
        return bool(self._n_actions)

    @property
    def reads_env(self) -> bool:
        return self.watched is not None

    @property
    def _uses_slots(self) -> bool:
        return self.reads_env

    def playing_in(self, envs: Envs) -> Self:
        return super().playing_in(envs) if isinstance(envs, Sequence) else self.acting_in(envs)

    def open_slots(self, envs: Envs) -> None:
        assert isinstance(envs, Sequence)
        self._in_each = [self.acting_in(env) for env in envs]

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        if isinstance(self.watched, SubEnvironments):
            seen = self.watched.observe()
            return self.actions(seen if slots == range(len(seen)) else seen[list(slots)])
        return [self._in_each[slot](each) for slot, each in zip(slots, observations, strict=True)]

    @property
    def act_one(self) -> Callable[[Any], Any]:
        return self._in_each[0].__call__ if self._in_each else self.__call__

    def reseed(self, seed: int | None) -> None:
        self.rng = generator(seed, "behaviour")

    def feedback_gain(self) -> Matrix | None:
        return self.core.behaviour_gain()

    def acting_in(self, env: EnvLike) -> Self:
        """This policy and its random stream, looking beneath `env`'s wrappers if it must."""
        other = copy.copy(self)
        other.watch(env)
        return other

    def watch(self, env: EnvLike) -> None:
        single, self._in_vector_env = representative_env(env), is_vector(env)
        self.watched, self._in_each = None, []
        if self.suits(single) and _changes_observations(env, single):
            self.watched = SubEnvironments(env) if self._in_vector_env else builtin(env)

    def suits(self, env: EnvLike) -> bool:
        core = builtin(env)
        return (
            type(core) is type(self.core)
            and core.state.shape == self.core.state.shape
            and core.action_space == self.core.action_space
        )

    def _choices(self, observations: Observations) -> Matrix:
        core, seen = self.core, finite_array("observations", observations)
        if seen.ndim == 0 or seen.shape[1:] != core.observation_space.shape:
            raise self._mismatch(f"a batch of shape {seen.shape}")
        choices = np.empty((len(seen), *self._action_shape))
        choice_loop(core.behave)(core.policy_parameters, seen.reshape(-1, len(core.state)), choices)
        return choices

    def _mismatch(self, given: object) -> ValueError:
        return ValueError(
            f"The policy of {type(self.core).__name__} takes finite observations from "
            f"{self.core.observation_space}, not {given}."
        )


def behaviour_policy(env: EnvLike, *, seed: int | None = None) -> BehaviourPolicy:
    """The policy that the paper evaluates in a built-in env.

    Args:
        env: A built-in env, or a vector env of them, under any wrappers.
        seed: For its own draws. `evaluate` and the like use their `seed` instead.

    Returns:
        A callable from an observation to an action, or from a batch of them to a batch of actions.
        Its `probabilities` takes a batch.

    Example:
        >>> policy = spe.behaviour_policy(gym.make("sketch_pe/MountainCar-v0"))
        >>> policy.probabilities([[-0.5, 0.01]]).round(3)  # The way it moves, with ε = 0.2.
        array([[0.067, 0.067, 0.867]])
    """
    core = builtin(representative_env(env))
    if core is None:
        raise ValueError(
            f"{env} is not a sketch_pe env, so it has no behaviour policy. "
            "Pass a policy: a function from observation to action, or an SB3 model."
        )
    return BehaviourPolicy(core, seed).acting_in(env)


def compiled_model(env: Env, policy: Actor) -> Model | None:
    """What the compiled loops need, if they would do just what stepping `env` does."""
    core = plain_builtin(env)
    if core is None or type(policy) is not BehaviourPolicy or not policy.suits(env):
        return None
    if not all(hasattr(each, "py_func") for each in (core.start, core.advance, core.behave)):
        return None
    own, n_actions = policy.core, int(getattr(core.action_space, "n", 0))
    return Model(
        core.advance, core.parameters, own.behave, own.policy_parameters, own.epsilon, n_actions
    )


def _changes_observations(env: EnvLike, single: EnvLike) -> bool:
    """`single` shows what the sub-environments of a vector env are made of."""
    core, normaliser = builtin(single), normaliser_of(env)
    if core is None or single_space(env) != core.observation_space:
        return True
    changing = (gym.ObservationWrapper, VectorObservationWrapper)
    wrapped = any(isinstance(each, changing) for each in layers(env) + layers(single))
    return wrapped or bool(normaliser and normaliser.norm_obs)
