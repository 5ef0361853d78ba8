"""What a list of gammas gives: an estimate for each, whose values stand side by side."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sketch_pe.core.experience import Experience
from sketch_pe.core.locks import Lock
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation, Observations, Values
from sketch_pe.evaluation.assessment import Assessment
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.merging import require_same_gamma, same_features
from sketch_pe.evaluation.several import Assessments, Label
from sketch_pe.evaluation.tuning.result import TunedEstimate


class GammaEstimates(Estimate):
    """An `Estimate` whose values have an axis for the gammas, before any for the signals.

    `gamma` and `agent` are lists. So is `features`, where each gamma fitted its own.
    """

    def __init__(self, parts: list[Estimate]) -> None:
        self._by_gamma, self._features, self._lock = parts, parts[0]._features, Lock()
        self.gamma, self.agent = [each.gamma for each in parts], [each.agent for each in parts]
        self.curve = None

    @property
    def _parts(self) -> list[Estimate]:
        return self._by_gamma

    @property
    def _shares_features(self) -> bool:
        return all(each._features is self._features for each in self._parts)

    @property
    def steps(self) -> int:  # type: ignore[override]
        return min(each.steps for each in self._parts)

    @property
    def features(self) -> Any:
        maps = [each.features for each in self._parts]
        return maps[0] if self._shares_features else maps

    @property
    def effective_sample_size(self) -> float:
        return self._parts[0].effective_sample_size

    def _title(self) -> str:
        learned = "; ".join(dict.fromkeys(each._learned_by() for each in self._parts))
        return f"Estimate({learned}, {self._parts[0]._settings(self.gamma)})"

    def value(self, observation: Observation) -> Values:
        with self._lock:
            return np.array([each.value(observation) for each in self._parts])

    def predict(self, observations: Observations) -> Any:
        batch = as_batch(self._features.space, observations)
        with self._lock:
            return np.stack([each._predicted(batch) for each in self._parts], axis=1)

    def learn(self, experience: Experience) -> None:
        self._for_each(lambda part: part.learn(experience))

    def _finish(self) -> None:
        self._for_each(lambda part: part._finish())

    def _for_each(self, action: Callable[[Estimate], None]) -> None:
        """One learner's divergence costs the others no steps."""
        failure = None
        with self._lock:
            for part in self._parts:
                try:
                    action(part)
                except ValueError as error:
                    failure = failure or type(error)(f"At gamma={part.gamma}: {error}")
        if failure:
            raise failure

    def _check_mergeable(self, other: Self) -> None:
        require_same_gamma(self, other)
        for mine, theirs in zip(self._parts, other._parts, strict=True):
            mine._check_mergeable(theirs)

    def _merge(self, other: Self) -> None:
        for mine, theirs in zip(self._parts, other._parts, strict=True):
            mine.merge(theirs)

    def _assessment(self) -> Assessments:
        labels: list[Label] = []
        each: list[Assessment] = []
        with self._lock:
            for part in self._parts:
                found = part._assessment()
                if isinstance(found, Assessment):
                    labels.append(Label(part.gamma, None))
                    each.append(found)
                else:
                    labels += [label._replace(gamma=part.gamma) for label in found.labels]
                    each += found.each
        return Assessments(self.steps, (len(self._parts), *part.signal_shape), labels, each)

    def export(self) -> State:
        with self._lock:
            return {"parts": {str(at): each.export() for at, each in enumerate(self._parts)}}

    @classmethod
    def rebuild(cls, saved: Saved, features: Any = None) -> Self:
        listed, parts = saved.part("parts"), []
        for at in range(max(len(saved.value("parts", dict)), 1)):
            state = listed.part(str(at))
            own = features[at] if isinstance(features, list | tuple) else features
            parts.append((TunedEstimate if state.has("choice") else Estimate).rebuild(state, own))
            first = parts[0]
            if (first.signal_shape, first._space) != (parts[at].signal_shape, parts[at]._space):
                raise listed.error(str(at), "has other signals or observations than the first")
            if own is features and same_features(first, parts[at]):
                parts[at]._features = first._features
        return cls(parts)
