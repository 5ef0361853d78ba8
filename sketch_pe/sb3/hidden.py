"""What a policy network has learned to see, as features."""

from typing import Any

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.networks import last_linear, network


class HiddenFeatures:
    """A constant 1, then the last hidden layer of a model's policy network, as it is now.

    It takes raw observations. `vec_normalize` is as in `policy`.
    """

    def __init__(self, model: Any, *, vec_normalize: Any = None) -> None:
        inputs, family = Inputs(model, vec_normalize), family_of(model)
        self._network = network(family, inputs, hidden=True)
        self.n_features: int = 1 + last_linear(family).in_features

    def __call__(self, observations: Any) -> Matrix:
        return np.pad(self._network(observations), [(0, 0), (1, 0)], constant_values=1.0)
