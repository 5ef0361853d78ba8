"""A policy that is known only by the action that it takes in each row of a log."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.keys import keys_of
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import points
from sketch_pe.features.inputs import SmoothInputs
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.reader import LogReader
from sketch_pe.sources.policies.base import Actor, Batch

# A state that is in no row takes the action of the nearest of about this many.
NEIGHBOURS = 2**14
# A warning is due if that may be wrong on more than this share of the steps.
MOST_GUESSED = 0.01
# In standard deviations: two continuous actions this close count as the same.
ALIKE = 0.1


class LookupActor(Actor):
    """Acts as a row with the same state does. If those rows disagree, it draws one of them."""

    def __init__(
        self,
        name: str,
        log: LogReader,
        actions_of: Callable[[Experience], Numbers],
        labels: NDArray[np.object_] | None = None,
    ) -> None:
        """`actions_of` gives a row of numbers for each step, which may be places in `labels`."""
        self._name, self._space, self._labels = name, log.env.observation_space, labels
        self._rng = generator(None, "rows")
        stride = (log.steps + log.unlinked_steps) // NEIGHBOURS + 1
        keys, reached, actions, weights, some = [], [], [], [], []
        for steps in log.read(actions=True, probabilities=False, unlinked=True):
            states = points(self._space, steps.observations)
            hashed = keys_of(states)
            keys.append(hashed[steps.source])
            # Where a run of steps stops, the state that it led to may be in no row.
            reached.append(
                hashed[steps.source[np.append(steps.first[1:], True) & ~steps.terminated] + 1]
            )
            actions.append(np.reshape(actions_of(steps), (steps.steps, -1)))
            weights.append(np.ones(steps.steps) if steps.weight is None else steps.weight)
            some.append(states[steps.source[::stride]])
        order = np.argsort(np.concatenate(keys), kind="stable")
        self._keys, self._actions = np.concatenate(keys)[order], np.concatenate(actions)[order]
        self._weights_before = np.append(0, np.cumsum(np.concatenate(weights)[order]))
        self._problems: list[Problem] = []
        if n_unknown := int((~self._has(np.concatenate(reached))).sum()):
            self._fit_neighbours(np.concatenate(some), n_unknown / len(order))

    def __repr__(self) -> str:
        return self._name

    def _has(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        at = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.asarray(self._keys[at] == keys)

    def _fit_neighbours(self, states: Matrix, share_unknown: float) -> None:
        self._neighbours, self._inputs = keys_of(states), SmoothInputs(self._space)
        inputs = self._inputs(states)
        self._scale = np.where(self._inputs.is_category, 0.5, np.maximum(inputs.std(axis=0), 1e-12))
        self._tree = scipy.spatial.KDTree(inputs / self._scale)
        tested = np.arange(0, len(states), len(states) // 1000 + 1)
        nearest = np.minimum(
            np.ravel(self._tree.query(self._tree.data[tested], [2])[1]), len(states) - 1
        )
        own, other = (self._actions[self._drawn(self._neighbours[at])] for at in (tested, nearest))
        differs = (abs(own - 1.0 * other) > ALIKE * self._actions.std(axis=0)).any(axis=1)
        if share_unknown * differs.mean() > MOST_GUESSED:
            message = (
                f"{share_unknown:.0%} of the steps lead to an observation that is in no row, so "
                f"{self._name} does not say what the policy does there. The nearest row's action "
                "was taken, which is often another. Give the policy as a function."
            )
            self._problems = [Problem("unknown-actions", message)]

    def actions(self, observations: Batch) -> Batch:
        states = points(self._space, observations)
        keys = keys_of(states)
        if len(unknown := np.flatnonzero(~self._has(keys))):
            inputs = self._inputs(picked(observations, unknown)) / self._scale
            keys[unknown] = self._neighbours[self._tree.query(inputs)[1]]
        actions = self._actions[self._drawn(keys)]
        return actions if self._labels is None else self._labels[actions[:, 0].astype(np.int64)]

    def _drawn(self, keys: NDArray[np.uint64]) -> Indices:
        """A row for each key. Equal keys draw from strata of their rows, so their mean is surer."""
        order = np.lexsort((self._rng.random(len(keys)), keys))
        keys, rows = keys[order], np.empty_like(order)
        first, end = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        lower, upper = (np.searchsorted(keys, keys, side) for side in ("left", "right"))
        share = (np.arange(len(keys)) - lower + self._rng.random(len(keys))) / (upper - lower)
        low, high = self._weights_before[first], self._weights_before[end]
        at = np.searchsorted(self._weights_before, low + share * (high - low), "right") - 1
        rows[order] = np.clip(at, first, end - 1)
        return rows

    def reseed(self, seed: int | None) -> None:
        self._rng = generator(seed, "rows")

    def problems_in(self, env: object) -> list[Problem]:
        return self._problems


def as_logged(log: LogReader) -> Actor:
    """The policy that made the log."""
    labels = np.array(log.labels, object) if log.labels else None
    actor = LookupActor("the log", log, lambda steps: np.asarray(steps.actions), labels)
    actor.is_logger = True
    return actor
