"""Features as an env's observations, and the way back from those observations to rows."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.vector import VectorObservationWrapper
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.rows import Rows, SparseRows, dense_rows, indicator_rows
from sketch_pe.core.spaces import Space, as_batch, batch_of_one, require_whole
from sketch_pe.core.types import FeaturesLike, Observation, Observations
from sketch_pe.features.base import Features
from sketch_pe.features.custom import CustomFeatures
from sketch_pe.sources.env_kinds import layers, representative_env


class Encoder:
    """Gives each observation as its active indices where they say it all, else as a dense row."""

    def __init__(self, features: FeaturesLike, feature_map: Features, dense: bool) -> None:
        """`features` is what the user gave, and `feature_map` its checked form."""
        self.features, self.map, d = features, feature_map, feature_map.n_features
        active = feature_map.n_active
        # An agent tells indices from features by there being fewer of them.
        self._active = active if active and active < d and not dense else None
        self.space: Space
        if self._active:
            self.space = MultiDiscrete(np.full(self._active, d))
            # The same values in a Box, which a recorder checks several times faster.
            self.plain_space: Space = Box(0, d - 1, (self._active,), np.int64)
        else:
            self.space = self.plain_space = Box(*feature_map.value_range, (d,), np.float64)

    def encode(self, observation: Observation) -> Indices | Vector:
        if self._active:
            return self.map.active_indices(observation)
        return np.array(dense_rows(self.map.encode(batch_of_one(self.map.space, observation)))[0])

    def encode_batch(self, observations: Observations) -> Indices | Matrix:
        rows = self.map.encode(as_batch(self.map.space, observations))
        if self._active and isinstance(rows, SparseRows):
            return rows.parts[1].astype(np.int64).reshape(-1, self._active)
        # A user's function may give the same array each time.
        return dense_rows(rows).copy() if isinstance(self.map, CustomFeatures) else dense_rows(rows)

    def decode(self, observations: NDArray[Any]) -> Rows:
        if not self._active:
            return np.ascontiguousarray(observations, np.float64)
        d = self.map.n_features
        require_whole(observations, 0, d - 1)
        columns = observations.astype(np.uint32).reshape(-1)
        return indicator_rows(columns, len(observations), self._active, d)


class EncodingWrapper:
    """What a `FeatureObservation` is, on a single env or a vector env."""

    encoder: Encoder


def own_encoder(wrapper: object) -> Encoder | None:
    return wrapper.encoder if isinstance(wrapper, EncodingWrapper) else None


def encoder_of(env: object, space: Space) -> Encoder | None:
    """The encoder whose output any kind of `env` passes on untouched, as members of `space`."""
    single = representative_env(env)
    for layer in layers(env) + (layers(single) if single is not env else []):
        if encoder := own_encoder(layer):
            return encoder if encoder.space == space else None
        if isinstance(layer, gym.ObservationWrapper | VectorObservationWrapper):
            break
    return None
