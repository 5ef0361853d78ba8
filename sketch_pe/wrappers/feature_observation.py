"""Features as observations."""

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from sketch_pe.core.private_names import record_arguments
from sketch_pe.core.types import FeaturesLike
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.recipe import named_options
from sketch_pe.features import as_features, make_features
from sketch_pe.sources.encoded import Encoder


class FeatureObservation(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Replaces each observation by its features.

    Tiles and one-hot features come as their active indices, in a `MultiDiscrete` space. All others
    come as a float64 vector.

    Args:
        env: A single env. For a vector env, wrap each sub-environment.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
        dense: Give a vector in every case, as a neural network wants.

    Example:
        >>> spe.FeatureObservation(gym.make("FrozenLake-v1"), "one-hot").reset()[0]
        array([0])
    """

    def __init__(self, env: Env, features: FeaturesLike, *, dense: bool = False) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"FeatureObservation takes a single Gymnasium env, not {env!r}. "
                "For a vector env, wrap each sub-environment."
            )
        record_arguments(self, features=features, dense=dense)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if isinstance(features, str):
            options = named_options(features, builtin(env), space) or {}
            features = make_features(space=space, seed=0, **options)
        self.features: Any = features
        self._encoder = Encoder(features, as_features(features, space), dense)
        self.observation_space = self._encoder.space

    def observation(self, observation: Any) -> Any:
        return self._encoder.encode(observation)
