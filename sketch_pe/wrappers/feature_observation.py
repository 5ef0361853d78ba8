"""Features as observations."""

from typing import Any, Self, cast

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.vector.utils import batch_space

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.private_names import record_arguments
from sketch_pe.core.types import FeaturesLike, Observation, Observations
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import named_options
from sketch_pe.features import as_features, make_features
from sketch_pe.sources.encoded import Encoder, EncodingWrapper
from sketch_pe.sources.env_kinds import representative_env, single_space


class FeatureObservation(
    EncodingWrapper, gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs
):
    """Replaces each observation by its features.

    Tiles and one-hot features come as their active indices, in a `MultiDiscrete` space. All others
    come as a float64 vector. Given a vector env, it returns a vector wrapper, which encodes each
    batch at once.

    Args:
        env: A Gymnasium env or vector env. For an SB3 VecEnv, wrap each sub-environment.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
        dense: Give a vector in every case, as a neural network wants.

    Attributes:
        features: The feature map.

    Example:
        >>> spe.FeatureObservation(gym.make("FrozenLake-v1"), "one-hot").reset()[0]
        array([0])
    """

    def __new__(cls, env: object = None, *arguments: Any, **options: Any) -> Self:
        if isinstance(env, VectorEnv):
            return cast(Self, VectorFeatureObservation(env, *arguments, **options))
        return super().__new__(cls)

    def __init__(
        self, env: Env | VectorEnv, features: FeaturesLike, *, dense: bool = False
    ) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"FeatureObservation takes a Gymnasium env or vector env, not {env!r}. "
                "For an SB3 VecEnv, wrap each sub-environment."
            )
        record_arguments(self, features=features, dense=dense)
        gym.ObservationWrapper.__init__(self, env)
        self.encoder = _encoder(env, features, dense)
        self.features: Any = self.encoder.features
        self.observation_space = self.encoder.space

    def observation(self, observation: Observation) -> Indices | Vector:
        return self.encoder.encode(observation)


class VectorFeatureObservation(EncodingWrapper, VectorObservationWrapper):
    def __init__(self, env: VectorEnv, features: FeaturesLike, *, dense: bool = False) -> None:
        # Gymnasium's own constructor refuses same-step autoreset, which `step` takes care of.
        VectorWrapper.__init__(self, env)
        self.encoder = _encoder(env, features, dense)
        self.features: Any = self.encoder.features
        self.single_observation_space = self.encoder.space
        self.observation_space = batch_space(self.encoder.space, self.num_envs)

    def observations(self, observations: Observations) -> Indices | Matrix:
        return self.encoder.encode_batch(observations)

    def step(self, actions: Any) -> Any:
        *outcome, infos = super().step(actions)
        if isinstance(infos, list):
            return *outcome, [self._with_own_final(each) for each in infos]
        if "final_obs" in infos:
            ended, final = infos["_final_obs"], np.full(self.num_envs, None, object)
            final[ended] = np.fromiter(self.observations(list(infos["final_obs"][ended])), object)
            infos = infos | {"final_obs": final}
        return *outcome, infos

    def _with_own_final(self, info: dict[str, Any]) -> dict[str, Any]:
        """Above `DictInfoToList`, each sub-environment has an info of its own."""
        if "final_obs" not in info:
            return info
        return info | {"final_obs": self.encoder.encode(info["final_obs"])}


def _encoder(env: Env | VectorEnv, features: FeaturesLike, dense: bool) -> Encoder:
    space = single_space(env)
    if isinstance(features, str):
        options = named_options(features, builtin(representative_env(env)), space) or {}
        features = make_features(space=space, seed=0, **options)
    return Encoder(features, as_features(features, space), dense)
