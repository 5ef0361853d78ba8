"""The policies that the built-in envs bring with them."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.seeds import generator
from sketch_pe.core.types import Action, Observation, Observations
from sketch_pe.envs import builtin, plain_builtin, wrappers_of
from sketch_pe.envs.base import BuiltinEnv, Env, as_members
from sketch_pe.envs.simulation import Model, explored
from sketch_pe.sources.policies.base import Actor, Batch, Envs


class BehaviourPolicy(Actor):
    """A built-in env's own policy: its `behave` rule, or with probability ε a uniform action.

    Where wrappers change the observations, a call ignores its argument and reads the env beneath.
    Batches are always of the env's raw observations.
    """

    def __init__(self, core: BuiltinEnv, seed: int | None) -> None:
        self.core, self.rng = core, generator(seed, "behaviour")
        self.watched: BuiltinEnv | None = None
        self._in_each: list[BehaviourPolicy] = []
        self._n_actions = int(getattr(core.action_space, "n", 0))
        self._action_shape = core.action_space.shape or (1,)

    def __call__(self, observation: Observation) -> Action:
        core = self.core
        seen = np.array(self.watched.observe() if self.watched else observation, float, ndmin=1)
        if seen.shape != core.state.shape or not math.isfinite(sum(seen.tolist())):
            raise self._misfit(observation)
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
            for choice in choices:
                choice[0] = explored(choice[0], self.rng.random(), epsilon, self._n_actions)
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

    def open_slots(self, envs: Envs) -> None:
        assert isinstance(envs, Sequence)
        self._in_each = [self.acting_in(env) for env in envs]

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        return [self._in_each[slot](each) for slot, each in zip(slots, observations, strict=True)]

    @property
    def act_one(self) -> Callable[[Any], Any]:
        return self._in_each[0].__call__ if self._in_each else self.__call__

    def reseed(self, seed: int | None) -> None:
        self.rng = generator(seed, "behaviour")

    def acting_in(self, env: Env) -> Self:
        """This policy and its random stream, looking beneath `env`'s wrappers if it must."""
        other = copy.copy(self)
        other.watched = builtin(env) if self.suits(env) and _changes_observations(env) else None
        other.open_slots([])
        return other

    def suits(self, env: Env) -> bool:
        core = builtin(env)
        return (
            type(core) is type(self.core)
            and core.state.shape == self.core.state.shape
            and core.action_space == self.core.action_space
        )

    def _choices(self, observations: Observations) -> Matrix:
        core, seen = self.core, finite_array("observations", observations)
        if seen.ndim == 0 or seen.shape[1:] != core.observation_space.shape:
            raise self._misfit(f"a batch of shape {seen.shape}")
        choices = np.empty((len(seen), *self._action_shape))
        for row, choice in zip(seen.reshape(-1, len(core.state)), choices, strict=True):
            core.behave(row, choice, core.policy_parameters)
        return choices

    def _misfit(self, given: object) -> ValueError:
        return ValueError(
            f"The policy of {type(self.core).__name__} takes finite observations from "
            f"{self.core.observation_space}, not {given}."
        )


def behaviour_policy(env: Env, *, seed: int | None = None) -> BehaviourPolicy:
    """The policy that the paper evaluates in a built-in env.

    Args:
        env: A built-in env, under any wrappers.
        seed: For its own draws. `evaluate` and the like use their `seed` instead.

    Returns:
        A callable from observation to action. Its `actions` and `probabilities` take a batch.

    Example:
        >>> policy = spe.behaviour_policy(gym.make("sketch_pe/MountainCar-v0"))
        >>> policy.probabilities([[-0.5, 0.01]]).round(3)  # The way it moves, with ε = 0.2.
        array([[0.067, 0.067, 0.867]])
    """
    core = builtin(env)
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


def _changes_observations(env: Env) -> bool:
    return env.observation_space != env.unwrapped.observation_space or any(
        isinstance(wrapper, gym.ObservationWrapper) for wrapper in wrappers_of(env)
    )
