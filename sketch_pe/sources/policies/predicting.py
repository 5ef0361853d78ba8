"""Anything with SB3's `predict(observations, state, episode_start, deterministic)` as a policy."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.seeds import seeded
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Observation
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.policies.callables import UserCallable
from sketch_pe.sources.policies.calling import stacked, without_tensors
from sketch_pe.sources.policies.function import FunctionActor
from sketch_pe.sources.policies.memory import own_reset
from sketch_pe.sources.policies.probes import probes


def predicts_with_state(thing: object) -> bool:
    method = getattr(thing, "predict", None)
    return inspect.isroutine(method) and "state" in inspect.signature(method).parameters


def predictor_actor(predictor: object, observation_space: Space, action_space: Space) -> Actor:
    """It has memory if `predict` returns a state, as well as for any callable's reasons."""
    predicting = Predicting(predictor, action_space)
    with seeded(0), UserCallable(predicting):
        predicting.reset()
        for observation in probes(observation_space, 3):
            predicting(observation)
        declares_memory = predicting.state is not None or own_reset(predictor) is not None
        predicting.reset()
    return FunctionActor(predicting, observation_space, action_space, declares_memory)


class Predicting:
    """A predictor as a callable. Each episode starts from the state None."""

    def __init__(self, predictor: Any, action_space: Space) -> None:
        self._predictor, self._shape = predictor, action_space.shape or ()
        self.state: object = None
        self._starting = True

    def __repr__(self) -> str:
        return repr(self._predictor)

    def reset(self) -> None:
        self.state, self._starting = None, True
        if reset := own_reset(self._predictor):
            reset()

    def __call__(self, observation: Observation) -> Any:
        actions, self.state = self._predict([observation], self.state, self._starting)
        self._starting = False
        return actions[0].item() if actions.ndim == 1 else actions[0]

    def actions(self, observations: Batch) -> NDArray[Any]:
        return self._predict(observations, None, False)[0]

    def _predict(
        self, observations: Batch, state: object, starting: bool
    ) -> tuple[NDArray[Any], object]:
        batch, starts = stacked(observations), np.full(len(observations), starting)
        actions, state = self._predictor.predict(batch, state=state, episode_start=starts)
        return np.asarray(without_tensors(actions)).reshape(len(starts), *self._shape), state
