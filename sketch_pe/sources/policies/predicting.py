"""Anything with SB3's `predict(observations, state, episode_start, deterministic)` as a policy."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.core.spaces import Space
from sketch_pe.sources.policies.base import NEEDS_EPISODES, Actor, FunctionPolicy, Players
from sketch_pe.sources.policies.calling import Caller, forgetter, stacked
from sketch_pe.sources.policies.copying import contents


def predicts_with_state(thing: object) -> bool:
    method = getattr(thing, "predict", None)
    return inspect.isroutine(method) and "state" in inspect.signature(method).parameters


def predicting(predictor: Any, observation_space: Space, action_space: Space) -> Actor:
    """It has memory if `predict` returns a state, or keeps something in the object itself."""
    policy, space = PredictingPolicy(predictor, action_space), copy.deepcopy(observation_space)
    space.seed(0)
    held = []
    with GlobalStreams(0):
        for _ in range(3):
            policy(space.sample())
            held.append(contents(predictor))
    keeps_its_own = len(set(held)) > 1 or forgetter(predictor) is not None
    policy.has_memory = keeps_its_own or policy._state is not None
    return FunctionPolicy(policy, action_space) if keeps_its_own else policy


class PredictingPolicy(Actor):
    """Each episode starts from the state None."""

    def __init__(self, predictor: Any, action_space: Space) -> None:
        self._predictor, self._action_space = predictor, action_space
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far, where the policy is called directly."""
        self._state: Any = None
        self._starting = True
        if forget := forgetter(self._predictor):
            forget()

    def __call__(self, observation: Any) -> Any:
        actions, self._state = self._step([observation], self._state, [self._starting])
        self._starting = False
        return actions[0].item() if actions.ndim == 1 else actions[0]

    def actions(self, observations: Any) -> Any:
        if self.has_memory:
            raise ValueError(NEEDS_EPISODES)
        return self._step(observations, None, [False] * len(observations))[0]

    def _step(self, observations: Any, state: Any, starts: Any, **options: Any) -> tuple[Any, Any]:
        with self._streams:
            actions, state = self._predict(observations, state, starts, **options)
        shape = len(starts), *(self._action_space.shape or ())
        return np.asarray(Caller.without_tensors(actions)).reshape(shape), state

    def _predict(self, observations: Any, state: Any, starts: Any, **options: Any) -> Any:
        batch, starts = stacked(observations), np.array(starts)
        return self._predictor.predict(batch, state=state, episode_start=starts, **options)

    def _advance(self, observations: Any, states: list[Any]) -> tuple[Any, Sequence[Any]]:
        """Actions and new states for several episodes. A state's layout is the predictor's own."""
        pairs = zip(observations, states, strict=True)
        steps = [self._step([observation], state, [state is None]) for observation, state in pairs]
        return np.concatenate([actions for actions, _ in steps]), [state for _, state in steps]

    def playing_in(self, envs: Any) -> Players:
        return (WithStates if self.has_memory else Players)(self, envs)

    def _seed(self, seed: int | None) -> None:
        self._streams = GlobalStreams(seed)

    def as_trained(self) -> Actor:
        return self


class WithStates(Players):
    def __init__(self, policy: PredictingPolicy, envs: Any) -> None:
        super().__init__(policy, envs)
        self._states: list[Any] = [None] * self.size

    def begin(self, slot: int = 0) -> None:
        self._states[slot] = None

    def _actions(self, observations: Any, slots: Sequence[int]) -> Any:
        actions, states = self.policy._advance(observations, [self._states[i] for i in slots])
        for slot, state in zip(slots, states, strict=True):
            self._states[slot] = state
        return actions
