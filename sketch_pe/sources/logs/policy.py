"""The policy that LSPI finds on a log."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.rows import PublicRows, public_rows
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Action, Observation, Observations
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import Features
from sketch_pe.sources.logs.columns import Label
from sketch_pe.sources.logs.schema import Schema
from sketch_pe.sources.policies.base import Actor


class Caution(NamedTuple):
    """What is taken from Q where the log has few rows like a state and an action.

    Attributes:
        probes: Random fits, as (n_features, n_actions, n). The mean square of their values is a
            pair's leverage h, about 1 over the number of rows like it.
        scale: Times √h it is a share of Q's standard error.
    """

    probes: Matrix
    scale: float

    def __call__(self, x: PublicRows) -> Matrix:
        """For each row of features and each action. Past h = 1 no row bears Q out, so it soars."""
        by_action = np.ascontiguousarray(self.probes.swapaxes(0, 1), x.dtype)
        h = np.array([np.square(x @ each).mean(axis=1) for each in by_action], float).T
        return np.asarray(self.scale * (np.sqrt(h) + h**2))


class LogPolicy(Actor):
    """Takes the logged action that is best by a cautious estimate of Q, from one row alone.

    Call it on an observation, as a function on that log would get it, or on a frame that has the
    observation columns. It answers in the table's own labels.

    Example:
        >>> pulls = {"observations": [0] * 80, "actions": ["a", "b"] * 40, "rewards": [2, 5] * 40}
        >>> spe.lspi(spe.Log(**pulls, terminations=[1] * 80), horizon=1, seed=0).policy(0)
        'b'
    """

    def __init__(
        self,
        schema: Schema,
        features: Features,
        labels: NDArray[Any],
        weights: Matrix,
        caution: Caution,
    ) -> None:
        """`weights` give Q for each of the actions in `labels`."""
        # A column's levels are cells of the log, and acting needs none.
        entries = [each._replace(levels=None) for each in schema.entries]
        self._schema, self._features = replace(schema, entries=entries), features
        self._labels, self._weights, self._caution = labels, weights, caution

    def __repr__(self) -> str:
        return f"LogPolicy({len(self._labels)} actions on {self._features})"

    def __call__(self, observation: Observation) -> Action:
        if hasattr(observation, "columns"):
            return self.actions(observation)
        # A frame's row has names, like a dict.
        row: Any = observation
        best = self.actions([dict(row) if hasattr(row, "keys") else row])[0]
        action: Action = best if best.ndim else best.item()
        return action

    def actions(self, observations: Observations) -> NDArray[Any]:
        """The action for each of `observations`, or for each row of a frame."""
        states, size = self._schema.encoded(observations), self._features.block_rows
        best = np.empty(len(states), np.int64)
        for at in range(0, len(states), size):
            x = public_rows(self._features.encode(states[at : at + size]))
            best[at : at + size] = (x @ self._weights - self._caution(x)).argmax(axis=1)
        return self._labels[best]

    def export(self) -> State:
        return {
            "schema": self._schema.export(),
            "features": self._features.export(),
            "actions": self._labels.ravel().tolist(),
            "shape": list(self._labels.shape[1:]),
            "weights": self._weights,
            "probes": self._caution.probes,
            "scale": self._caution.scale,
        }

    @classmethod
    def rebuild(cls, saved: Saved, features: object = None) -> Self:
        encoder = rebuild_features(saved.part("features"), features)
        listed = saved.value("actions", list)
        if not (listed and all(each is not None and isinstance(each, Label) for each in listed)):
            raise saved.error("actions", "is no list of labels or numbers")
        labels = np.reshape(listed, [-1, *saved.value("shape", list)])
        weights = saved.array("weights", (encoder.n_features, len(labels)))
        caution = Caution(
            saved.array("probes", (*weights.shape, None)), saved.number("scale", least=0)
        )
        return cls(Schema.rebuild(saved.part("schema")), encoder, labels, weights, caution)
