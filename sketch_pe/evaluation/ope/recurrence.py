"""Whether a log's states recur, and how often each is tried with each action."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.keys import fingerprints
from sketch_pe.core.spaces import Space, n_states, points
from sketch_pe.evaluation.ope.parts import Parts, actions_of
from sketch_pe.features.defaults import MAX_TABLE_STATES
from sketch_pe.features.landmarks import LandmarkSample
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.recurring import RecurringStates, state_keys

# States recur, and an action's levels can have indicators, with this many steps for each.
STEPS_A_LEVEL = 5
MOST_STATES, MOST_PAIRS, NEARBY_STATES = 2**18, 2**21, 384


class Recurrence:
    """Counts what is distinct in a log, by a pass that stops once it has found too much.

    Attributes:
        is_small: Whether the space itself has few enough states for a table.
    """

    def __init__(self, space: Space, log: Parts, seed: int) -> None:
        self._space, self._log, self._seed = space, log, seed
        self.is_small = n_states(space) <= MAX_TABLE_STATES

    @cached_property
    def keys(self) -> Vector | None:
        """The fingerprints of the states that steps go from or on to. None unless they recur."""
        space, sample, most = self._space, self._log.sample, self._log.steps / STEPS_A_LEVEL
        left, reached = state_keys(space, sample.observations).reshape(-1, 2).T
        if isinstance(space, Discrete):
            most = np.inf
        elif not self.is_small:
            # What stays the same all through an episode, as a patient's age does, has not recurred.
            most = min(most * np.mean((left != reached) | (sample.age == 0)), MOST_STATES)
            if len(np.unique(left)) == len(left):
                return None
        held = (
            picked(
                steps.observations, np.union1d(steps.source, steps.source[~steps.terminated] + 1)
            )
            for steps in (part.steps for part in self._log)
        )
        return _distinct((state_keys(space, each) for each in held), most)

    @cached_property
    def n_pairs(self) -> float:
        """How many pairs of a state and an action there are."""
        rows = (
            np.column_stack([state_keys(self._space, part.steps.origins()), actions_of(part.steps)])
            for part in self._log
        )
        pairs = _distinct(map(fingerprints, rows), MOST_PAIRS)
        return np.inf if pairs is None else len(pairs)

    def table(self, *, of_amounts: bool = False) -> OneHot | RecurringStates:
        """Only if the states recur."""
        if self.is_small:
            return OneHot(self._space)
        assert self.keys is not None
        if not of_amounts:
            return RecurringStates(self._space, self.keys)
        seen = self._log.sample.origins()
        landmarks = LandmarkSample(self._space, seen, self._seed).features(NEARBY_STATES)
        nearest = landmarks.squared_distances(points(self._space, seen)).argmin(axis=0)
        nearby = landmarks, state_keys(self._space, picked(seen, nearest))
        return RecurringStates(self._space, self.keys, nearby)


def _distinct(pieces: Iterable[Vector], most: float) -> Vector | None:
    """In rising order. None if there are more than `most`."""
    held = [np.zeros(0)]
    for piece in pieces:
        held.append(np.unique(piece))
        if sum(map(len, held)) > 2 * len(held[0]):
            held = [np.unique(np.concatenate(held))]
        if len(held[0]) > most:
            return None
    found = np.unique(np.concatenate(held))
    return found if len(found) <= most else None
