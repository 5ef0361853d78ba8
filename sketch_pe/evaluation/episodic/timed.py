"""Observations with their step, so that any learner can give values under a time limit."""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from scipy import sparse

from sketch_pe.core.arrays import Indices
from sketch_pe.core.rows import PublicRows, public_rows
from sketch_pe.core.spaces import Space, as_batch, limits, points
from sketch_pe.features.base import Features
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.sources.policies.base import Batch

# A given feature map is repeated at so many steps, and at fewer if that would make too many.
MOST_KNOTS, LEAST_KNOTS, MOST_FEATURES = 12, 3, 4096


class AtKnots:
    """A feature map on (observation, step): φ's weights are linear in the step between knots.

    The knots crowd towards the limit, where a step more or less matters most.
    """

    def __init__(self, features: Features, knots: Indices) -> None:
        self.features, self.knots = features, knots
        self.n_features = features.n_features * len(knots)

    def __call__(self, batch: Batch) -> PublicRows:
        observations, steps = zip(*batch, strict=True)
        features, seen = self.features, list(observations)
        takes_codes = isinstance(features, ImageTextFeatures)
        rows = features.encode(seen if takes_codes else as_batch(features.space, seen))
        plain = sparse.csr_array(public_rows(rows))
        shares = (np.interp(steps, self.knots, one) for one in np.eye(len(self.knots)))
        return sparse.hstack([sparse.diags_array(each) @ plain for each in shares], format="csr")


def at_knots(features: Features, limit: int) -> AtKnots:
    n = int(np.clip(MOST_FEATURES // features.n_features, LEAST_KNOTS, MOST_KNOTS))
    left = np.arange(1, limit + 1) if limit <= n else np.geomspace(1, limit, n).round()
    return AtKnots(features, np.unique(limit - left).astype(np.int64))


class Timed(NamedTuple):
    """How a step joins an observation of `space`.

    With no `limit` it does not. For `knots` the two are a pair, and otherwise it is one more
    coordinate, for features that are fitted to the data.
    """

    space: Space
    limit: int | None
    knots: AtKnots | None = None

    @property
    def observation_space(self) -> Space:
        if self.limit is None:
            return self.space
        if self.knots:
            return Tuple([self.space, Discrete(self.limit + 1)])
        low, high = limits(self.space)
        return Box(np.append(low, 0), np.append(high, self.limit), dtype=np.float64)

    def joined(self, batch: Batch, steps: Indices) -> Batch:
        if self.limit is None:
            return batch
        if self.knots:
            return list(zip(batch, steps.tolist(), strict=True))
        return np.column_stack([points(self.space, batch), steps])
