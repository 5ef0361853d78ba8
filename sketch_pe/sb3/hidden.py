"""What a policy network has learned to see, as features."""

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.types import Observations
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.networks import last_linear, network


class HiddenFeatures:
    """A constant 1, then the last hidden layer of a model's policy network, as it is now.

    Args:
        model, vec_normalize: As in `policy`. The features take raw observations.

    Example:
        >>> import sketch_pe.sb3, stable_baselines3
        >>> model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=64)
        >>> spe.sb3.HiddenFeatures(model)(np.zeros((3, 4))).shape
        (3, 65)
    """

    def __init__(self, model: BaseAlgorithm, *, vec_normalize: VecNormalize | None = None) -> None:
        inputs, family = Inputs(model, vec_normalize), family_of(model)
        self._network = network(family, inputs, hidden=True)
        self.n_features: int = 1 + last_linear(family).in_features

    def __call__(self, observations: Observations) -> Matrix:
        return np.pad(self._network(observations), [(0, 0), (1, 0)], constant_values=1.0)
