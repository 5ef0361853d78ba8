"""A trained perceptron, as features. It runs in NumPy, so a saved one needs no PyTorch."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.state import Saved, State


class FeatureNetwork(NamedTuple):
    """Two SiLU layers, and a projection of the second and the inputs. Biases are the last rows."""

    first: Matrix
    second: Matrix
    projection: Matrix

    @property
    def n_features(self) -> int:
        return int(self.projection.shape[1])

    def __call__(self, inputs: Matrix) -> Matrix:
        """In the precision of the inputs."""
        hidden = inputs
        for layer in self.first, self.second:
            hidden = _affine(hidden, layer)
            hidden *= expit(hidden)
        return _affine(np.hstack([hidden, inputs]), self.projection)

    def export(self) -> State:
        return self._asdict()

    @classmethod
    def rebuild(cls, saved: Saved, n_inputs: int) -> Self:
        first = saved.array("first", (n_inputs + 1, None))
        second = saved.array("second", (first.shape[1] + 1, None))
        return cls(first, second, saved.array("projection", (second.shape[1] + n_inputs + 1, None)))


def _affine(rows: Matrix, layer: Matrix) -> Matrix:
    layer = layer.astype(rows.dtype, copy=False)
    return np.asarray(rows @ layer[:-1] + layer[-1])
