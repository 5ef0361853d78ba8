"""The policies that LSPI finds: greedy in a linear Q-function, or linear in the state."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Indices, Mask, Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.rows import Rows
from sketch_pe.core.spaces import Space, as_batch, batch_of_one, leaves, n_dimensions
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import EnvLike, Observation, Observations
from sketch_pe.envs.base import LinearFeedback
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import Features
from sketch_pe.features.landmarks import Landmarks
from sketch_pe.sources.env_kinds import single_action_space, single_space
from sketch_pe.sources.policies.base import Actor


class GreedyPolicy(Actor):
    """Takes the action with the largest Q(s, a) = features(s) · weights[:, a].

    Attributes:
        features: The feature map of the observation.
        weights: (n_features, n_actions).
        tried: Which actions the samples held. It takes no other.

    Example:
        >>> chain = gym.make("sketch_pe/ChainWalk-v0", n_states=4)  # The middle two pay.
        >>> spe.lspi(chain, steps=2_000, seed=0).policy(0)
        1
    """

    def __init__(self, features: Features, weights: Matrix, tried: Mask, start: int) -> None:
        """`start` is the first action."""
        self.features, self.weights, self.tried = features, weights, tried
        self.first_action = start
        # Nothing is known of an untried action, and its Q of 0 would beat any negative value.
        self._barred = np.where(tried, 0.0, -np.inf)

    def __repr__(self) -> str:
        return f"GreedyPolicy({len(self.tried)} actions on {self.features})"

    def __call__(self, observation: Observation) -> int:
        rows = self.features.encode(batch_of_one(self.features.space, observation))
        return self.first_action + int(self._q_of(rows).argmax())

    @property
    def act_one(self) -> Callable[[Observation], int]:
        """On vectors, it encodes each observation into arrays that it keeps."""
        space = self.features.space
        if not (isinstance(self.features, Landmarks) and len(space.shape or ()) == 1):
            return self.__call__
        point = np.zeros((1, n_dimensions(space)))
        encoding = self.features.encoding(point)
        assert encoding is not None
        rows, fill = encoding

        def act(observation: Observation) -> int:
            point[:] = batch_of_one(space, observation)
            fill()
            return self.first_action + int(self._q_of(rows).argmax())

        return act

    def _q_of(self, rows: Rows) -> Matrix:
        return np.asarray(rows @ self.weights + self._barred)

    def best_actions(self, rows: Rows) -> Indices:
        """As `actions`, from the observations' features."""
        return np.asarray(self.first_action + self._q_of(rows).argmax(axis=1))

    def q_values(self, observations: Observations) -> Matrix:
        """Q for each of n `observations`, as (n, n_actions): −∞ for an action never tried."""
        batch, size = as_batch(self.features.space, observations), self.features.block_rows
        values = np.empty((len(batch), len(self.tried)))
        for start in range(0, len(batch), size):
            rows = self.features.encode(batch[start : start + size])
            values[start : start + size] = self._q_of(rows)
        return values

    def actions(self, observations: Observations) -> Indices:
        """The best action for each of `observations`."""
        return np.asarray(self.first_action + self.q_values(observations).argmax(axis=1))

    def probabilities(self, observations: Observations) -> Matrix:
        """A row for each of `observations`, with 1 for the best action and 0 for the others."""
        return np.eye(len(self.tried))[self.actions(observations) - self.first_action]

    def check_fits(self, env: EnvLike) -> None:
        own = Discrete(len(self.tried), start=self.first_action)
        actions = single_action_space(env)
        alike = isinstance(actions, Discrete) and (actions.n, actions.start) == (own.n, own.start)
        if not (alike and _layout(single_space(env)) == _layout(self.features.space)):
            raise _mismatch(self.features.space, own, env)

    def export(self) -> State:
        parts = {"features": self.features.export(), "weights": self.weights}
        return parts | {"tried": self.tried, "start": self.first_action}

    @classmethod
    def rebuild(cls, saved: Saved, features: object = None) -> Self:
        encoder = rebuild_features(saved.part("features"), features)
        tried = saved.array("tried", (None,), np.bool_)
        if not tried.any():
            raise saved.error("tried", "leaves no action to take")
        weights = saved.array("weights", (encoder.n_features, len(tried)))
        return cls(encoder, weights, tried, saved.value("start", int))


class LinearPolicy(Actor, LinearFeedback):
    """u = gain · x. In `sketch_pe/LQR-v0`, `true_values` gives its value in closed form.

    Args:
        gain: The (m, n) matrix K, for n state variables and m action variables.

    Example:
        >>> spe.LinearPolicy([[-0.5, 1.0]])([4.0, 1.0])
        array([-1.], dtype=float32)
    """

    def __init__(self, gain: ArrayLike) -> None:
        self.gain = finite_array("gain", gain).copy()
        if self.gain.ndim != 2 or not self.gain.size:
            raise ValueError(
                f"gain must be a matrix, such as [[-0.5, 0]], but has shape {self.gain.shape}."
            )
        self._space = Box(-np.inf, np.inf, self.gain.shape[1:])

    def __repr__(self) -> str:
        return f"LinearPolicy({np.array2string(self.gain, precision=4, separator=', ')})"

    def __call__(self, observation: Observation) -> NDArray[np.float32]:
        return np.asarray(self.gain @ batch_of_one(self._space, observation)[0], np.float32)

    def actions(self, observations: Observations) -> NDArray[np.float32]:
        """An action for each of n `observations`, as (n, m)."""
        return np.asarray(as_batch(self._space, observations) @ self.gain.T, np.float32)

    def feedback_gain(self) -> Matrix:
        return self.gain

    def check_fits(self, env: EnvLike) -> None:
        (m, n), actions = self.gain.shape, single_action_space(env)
        if not isinstance(actions, Box) or (actions.shape, single_space(env).shape) != ((m,), (n,)):
            raise _mismatch(f"vectors of {n}", f"vectors of {m}", env)

    def export(self) -> State:
        return {"gain": self.gain}

    @classmethod
    def rebuild(cls, saved: Saved, features: object = None) -> Self:
        if features is not None:
            raise ValueError("The file holds a linear policy, with no features. Leave them out.")
        return cls(saved.array("gain", (None, None)))


def _layout(space: Space) -> list[Any]:
    """What two spaces must share for the same features to read both. Bounds may differ."""
    try:
        return [(leaf.shape, np.ravel(getattr(leaf, "n", 0)).tolist()) for leaf in leaves(space)]
    except ValueError:
        # Not numbers, so only a user's own features can say.
        return []


def _mismatch(observations: object, actions: object, env: EnvLike) -> ValueError:
    return ValueError(
        f"This policy takes observations from {observations} to actions from {actions}, but the "
        f"env has {single_space(env)} and {single_action_space(env)}. "
        "Use the env that it was made for."
    )
