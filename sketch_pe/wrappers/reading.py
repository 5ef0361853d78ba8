"""What an evaluator offers, whichever kind of env it wraps."""

import warnings
from abc import ABC, abstractmethod
from typing import Any

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.warm_up import WarmUp
from sketch_pe.features import FeatureMap

# Earlier than this, an estimate is expected to be wild and an episode to be unfinished.
FIRST_CHECK_STEPS = 1000


class Evaluator(ABC):
    """Steps wait in a buffer, and every read learns from them first."""

    def _set_up(self, recipe: Recipe) -> None:
        self._warm_up, self._next_check = WarmUp(recipe), FIRST_CHECK_STEPS
        self.gamma = recipe.gamma

    @abstractmethod
    def _drain(self) -> list[Experience]: ...

    def _flush(self) -> None:
        for experience in self._drain():
            self._warm_up.learn(experience)

    def _finish(self) -> None:
        """Leave nothing unlearned in an agent that the user holds."""
        self._flush()
        self._warm_up.finish()

    def _saved_as(self) -> Estimate:
        return self.estimate

    @property
    def estimate(self) -> Estimate:
        """What has been learned from every step so far."""
        self._flush()
        estimate = self._warm_up.current()
        if estimate.steps >= self._next_check:
            # Only as the steps double, so that reading after each one stays cheap.
            self._next_check = 2 * estimate.steps
            if problem := estimate._find_problem():
                warnings.warn(problem, RuntimeWarning, stacklevel=3)
        return estimate

    @property
    def agent(self) -> Any:
        return self.estimate.agent

    @property
    def features(self) -> FeatureMap:
        return self.estimate.features

    def value(self, observation: Any) -> float:
        """The value of one raw observation."""
        return self.estimate.value(observation)

    def predict(self, observations: Any) -> Vector:
        """The values of a sequence of raw observations, or of a batch in Gymnasium's layout."""
        return self.estimate.predict(observations)
