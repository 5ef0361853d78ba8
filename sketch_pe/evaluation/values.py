"""A value function: features, and whatever holds their weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from sketch_pe.agents import rebuild_agent
from sketch_pe.agents.base import Learner
from sketch_pe.agents.custom import CustomLearner
from sketch_pe.agents.td import TD
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import require_memory
from sketch_pe.core.rows import Rows, RowsLike, as_rows
from sketch_pe.core.spaces import Batch, as_batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import FeatureMap, Features
from sketch_pe.features.custom import CustomFeatures
from sketch_pe.sources.encoded import Encoder

# From a checked batch of observations to their rows.
Encode = Callable[[Any], Rows]

# Fewer values than this are given without asking whether there is room.
FEW_VALUES = 2**22


class FixedWeights:
    """Weights that were solved for, and that no learner holds. They read as an agent's do."""

    signal_shape: tuple[int, ...] = ()

    def __init__(self, weights: Vector) -> None:
        self._weights, self.n_features = weights, len(weights)

    @property
    def weights(self) -> Vector:
        return self._weights.copy()

    def predict(self, x: RowsLike) -> Vector:
        rows = as_rows("x", x)
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"The rows have {rows.shape[1]} features, not {self.n_features}. "
                "Make them with the result's own `features`."
            )
        return self.predict_rows(rows)

    def predict_rows(self, rows: Rows) -> Vector:
        return rows @ self._weights

    def export(self) -> State:
        """In a file, every estimate's weights are a learner's."""
        return TD(self.n_features, initial_weights=self._weights).export()


class ValueFunction:
    """V(s) = x(s)ᵀw, for the weights that `predictor` holds at the time."""

    def __init__(
        self, features: Features, predictor: Learner | CustomLearner | FixedWeights
    ) -> None:
        self.features, self.predictor = features, predictor

    @property
    def feature_map(self) -> FeatureMap:
        """The features as the user gave them, where that was a feature map of their own."""
        own = self.features.function if isinstance(self.features, CustomFeatures) else None
        return own if isinstance(own, FeatureMap) else self.features

    def predict(self, batch: Batch, encode: Encode | None = None) -> Vector:
        """The values of a checked batch. `encode` is for one that is not of raw observations."""
        predictor, size = self.predictor, self.features.block_rows
        encode = encode or self.features.encode
        if len(batch) == 1:
            return predictor.predict_rows(encode(batch))
        shape = len(batch), *predictor.signal_shape
        if math.prod(shape) > FEW_VALUES:
            require_memory(8 * math.prod(shape), f"Values of shape {shape}", "Ask for fewer.")
        # A learner may put its weights together again for each block.
        weights = predictor.weights if isinstance(predictor, Learner) and shape[0] > size else None
        values = np.empty(shape)
        for start in range(0, len(batch), size):
            rows = encode(batch[start : start + size])
            found = predictor.predict_rows(rows) if weights is None else rows @ weights
            values[start : start + size] = found
        return values


def encoded_batch(encoder: Encoder, observations: object) -> NDArray[Any] | None:
    """These observations, if they are as a FeatureObservation gives them. None if they are raw.

    Indices are told by their shape and their integer type, and dense features by their shape.
    """
    space = encoder.space
    if isinstance(observations, list) and all(
        isinstance(each, np.ndarray) and each.shape == space.shape for each in observations
    ):
        observations = np.array(observations)
    if not isinstance(observations, np.ndarray) or observations.shape[1:] != space.shape:
        return None
    is_dense = isinstance(space, Box)
    is_raw = (
        space.shape == encoder.map.space.shape if is_dense else observations.dtype.kind not in "iu"
    )
    return None if is_raw else as_batch(encoder.plain_space, observations)


def rebuild_values(saved: Saved, features: FeaturesLike | None) -> tuple[Features, Vector]:
    """The saved features and weights of a result that no learner goes on with."""
    feature_map = rebuild_features(saved.part("features"), features)
    weights = rebuild_agent(saved.part("agent")).weights
    if weights.shape != (feature_map.n_features,):
        raise saved.error("agent", f"does not have {feature_map.n_features:,} features")
    return feature_map, weights
