"""Features as an env's observations, and the way back from those observations to rows."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from sketch_pe.core.rows import Rows, dense_rows
from sketch_pe.core.spaces import Space, batch_of_one, require_whole
from sketch_pe.envs import wrappers_of
from sketch_pe.features.base import Features, indicator_rows


class Encoder:
    """Gives each observation as its active indices where they say it all, else as a dense row."""

    def __init__(self, features: Any, feature_map: Features, dense: bool) -> None:
        """`features` is what the user gave, and `feature_map` its checked form."""
        self.features, self.map, d = features, feature_map, feature_map.n_features
        self._active = None if dense else feature_map.n_active
        self.space: Space
        if self._active:
            self.space = MultiDiscrete(np.full(self._active, d))
            # The same values in a Box, which a recorder checks several times faster.
            self.plain_space: Space = Box(0, d - 1, (self._active,), np.int64)
        else:
            self.space = self.plain_space = Box(*feature_map.value_range, (d,), np.float64)

    def encode(self, observation: Any) -> Any:
        if self._active:
            return self.map.active_indices(observation)
        return dense_rows(self.map.encode(batch_of_one(self.map.space, observation)))[0].copy()

    def decode(self, observations: Any) -> Rows:
        if not self._active:
            return np.ascontiguousarray(observations, np.float64)
        d = self.map.n_features
        require_whole(observations, 0, d - 1)
        columns = observations.astype(np.uint32).reshape(-1)
        return indicator_rows(columns, len(observations), self._active, d)


def own_encoder(wrapper: object) -> Encoder | None:
    """What marks a `FeatureObservation`."""
    encoder = getattr(wrapper, "__dict__", {}).get("_encoder")
    return encoder if isinstance(encoder, Encoder) else None


def encoder_of(env: Any, space: Space) -> Encoder | None:
    """The encoder whose output `env` passes on untouched, as observations from `space`."""
    for wrapper in wrappers_of(env):
        if encoder := own_encoder(wrapper):
            return encoder if encoder.space == space else None
        if isinstance(wrapper, gym.ObservationWrapper):
            break
    return None
