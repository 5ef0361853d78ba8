"""A model that brings the wrappers of its RL Zoo run to whichever env it is given."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import StackedObservations, VecFrameStack

from sketch_pe.core.types import Action, EnvLike, Observation
from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import in_workers, layers, representative_env
from sketch_pe.sources.policies.base import Actor, Batch, Envs
from sketch_pe.sources.policies.sb3.inputs import is_live

# Their subclasses keep nothing from step to step, unless they have a `step` of their own.
PLAIN_STEPS = (gym.ObservationWrapper.step, gym.ActionWrapper.step, gym.RewardWrapper.step)


class Wrapping(NamedTuple):
    kind: Any
    options: dict[str, Any]


class FrameStack(gym.Wrapper[Any, Any, Any, Any]):
    """VecFrameStack, for a single env."""

    def __init__(self, env: Env, n_stack: int, channels_order: str | None = None) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self._stack: Any = StackedObservations(1, n_stack, space, channels_order)
        self.observation_space = self._stack.stacked_observation_space

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return _indexed(self._stack.reset(_indexed(observation, None)), 0), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        stacked, _ = self._stack.update(_indexed(observation, None), [False], [{}])
        return _indexed(stacked, 0), *rest


def _indexed(observation: Any, index: int | None) -> Any:
    if isinstance(observation, dict):
        return {key: _indexed(part, index) for key, part in observation.items()}
    return np.array(observation)[index]


class KeepsLatest(gym.ObservationWrapper[Any, Any, Any]):
    def observation(self, observation: Any) -> Any:
        self.latest = observation
        return observation


class AsTrained(gym.Wrapper[Any, Any, Any, Any]):
    """An env under some wrappers. It shows its own observations, and keeps theirs as `seen`."""

    def __init__(self, env: Env, wrappers: list[Wrapping]) -> None:
        # The Zoo's score is that of a Monitor beneath its wrappers.
        wrapped = beneath = KeepsLatest(env if is_wrapped(env, Monitor) else Monitor(env))
        for kind, options in wrappers:
            try:
                wrapped = kind(wrapped, **copy.deepcopy(options))
            # A wrapper may reject an env in any way.
            except Exception as error:
                raise ValueError(
                    f"The run's {kind.__name__} does not suit this env: {error!r}. Use the env "
                    "that it was trained with."
                ) from error
        super().__init__(wrapped)
        self._beneath, self.observation_space = beneath, env.observation_space

    def reset(self, **options: Any) -> Any:
        self.seen, info = self.env.reset(**options)
        return self._beneath.latest, info

    def step(self, action: Any) -> Any:
        self.seen, *rest = self.env.step(action)
        return self._beneath.latest, *rest


class ZooPolicy(Actor):
    """`policy` acts above `wrappers`. Those that an env has already are not added again."""

    def __init__(self, policy: Actor, wrappers: list[Wrapping]) -> None:
        self._policy, self._wrappers = policy, wrappers
        remembers = any(kind.step not in PLAIN_STEPS for kind, _ in wrappers)
        self.has_memory = policy.has_memory or remembers

    def _missing(self, env: object) -> list[Wrapping]:
        if in_workers(layers(env)[-1]):
            return []  # They are out of sight, so only the spaces can tell.
        present = {type(each) for each in [*layers(env), *layers(representative_env(env))]}
        present |= {FrameStack} if VecFrameStack in present else set()
        # Most envs have a time limit of their own.
        return [each for each in self._wrappers if each.kind not in present - {TimeLimit}]

    def _refusal(self) -> ValueError:
        names = ", ".join(kind.__name__ for kind, _ in self._wrappers)
        return ValueError(
            f"This model was trained under {names}, which it adds only to a single env, with "
            "episodic=True (--episodic). For anything else, wrap the env yourself."
        )

    def wrap(self, env: Env) -> Env:
        return AsTrained(env, missing) if (missing := self._missing(env)) else env

    def check_fits(self, env: EnvLike) -> None:
        if isinstance(env, gym.Env) and is_live(env):
            env = self.wrap(env)
        elif self._missing(env):
            raise self._refusal()
        self._policy.check_fits(view.env if (view := _view(env)) else env)

    def __call__(self, observation: Observation) -> Action:
        raise self._refusal()

    @property
    def _uses_slots(self) -> bool:
        return True

    def open_slots(self, envs: Envs) -> None:
        each = envs if isinstance(envs, Sequence) else [envs]
        self._views = list(filter(None, map(_view, each)))
        if not self._views and self._missing(each[0]):
            raise self._refusal()
        self._policy = self._policy.playing_in(envs)

    def begin(self, slot: int = 0) -> None:
        self._policy.begin(slot)

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        seen = [self._views[slot].seen for slot in slots] if self._views else observations
        return self._policy.act(seen, slots)

    def _act_one(self, observation: Observation) -> Action:
        action: Action = self._policy.act_one(self._views[0].seen if self._views else observation)
        return action

    def reseed(self, seed: int | None) -> None:
        assert seed is not None
        self._policy = self._policy.seeded(seed)


def _view(env: object) -> AsTrained | None:
    return next((each for each in layers(env) if isinstance(each, AsTrained)), None)
