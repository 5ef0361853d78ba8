"""Features of a table's rows: smooth in its amounts, with an indicator for each of its codes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.keys import fingerprints
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features
from sketch_pe.features.inputs import SmoothInputs
from sketch_pe.features.landmarks import Landmarks
from sketch_pe.features.network import FeatureNetwork


def places_in(levels: Vector, values: Vector) -> Indices:
    """The place of each value among the rising `levels`, or −1 if it is not one of them."""
    at = np.minimum(np.searchsorted(levels, values), len(levels) - 1)
    return np.where(levels[at] == values, at, -1)


class Indicators(NamedTuple):
    """One column's values, read as codes. Each turns on the indicator of its group.

    Attributes:
        keys: The values' fingerprints, in rising order.
    """

    dimension: int
    keys: Vector
    groups: Indices

    @classmethod
    def of(cls, dimension: int, levels: Vector, groups: Indices) -> Self:
        order = np.argsort(keys := fingerprints(levels))
        return cls(dimension, keys[order], groups[order])

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    def export(self) -> State:
        return {"dimension": self.dimension, "keys": self.keys, "groups": self.groups}

    @classmethod
    def rebuild(cls, saved: Saved, width: int) -> Self:
        # The first files held the values themselves.
        is_old = saved.has("levels")
        keys = saved.array("levels" if is_old else "keys", (None,))
        groups = saved.array("groups", keys.shape, np.int64)
        if not (len(groups) and 0 <= groups.min() <= groups.max() < len(groups)):
            raise saved.error("groups", "does not number groups of the levels")
        if (dimension := count("dimension", saved.value("dimension"), least=0)) >= width:
            raise saved.error("dimension", f"is {dimension}, but a row has {width} numbers")
        return (cls.of if is_old else cls)(dimension, keys, groups)


class ColumnFeatures(Features):
    """Kernel features of some of the columns, and then indicators: dense rows.

    A network's features, if there is one, take turns with the first of the kernel's.
    A code that the table never held has no indicator, and so is valued as a typical one.

    Attributes:
        n_nested: How many features come before the indicators. The first are a coarser set.
        n_interacting: How many indicators, from the first, bear on what an action does.
    """

    kind = "columns"

    def __init__(
        self,
        space: Space,
        smooth: Landmarks,
        dimensions: Indices,
        indicators: Sequence[Indicators],
        n_interacting: int,
        network: FeatureNetwork | None = None,
    ) -> None:
        """`smooth` takes the numbers of an observation that are at `dimensions`."""
        self.space, self.smooth, self._dimensions = space, smooth, dimensions
        self._indicators, self.n_interacting, self.network = indicators, n_interacting, network
        self._n_coded = sum(each.size for each in indicators)
        self.n_nested = smooth.n_features + (network.n_features if network else 0)
        self.n_features = self.n_nested + self._n_coded
        self.n_inputs = len(SmoothInputs(smooth.space)) + self._n_coded

    def joined_by(self, network: FeatureNetwork) -> "ColumnFeatures":
        own = self.space, self.smooth, self._dimensions, self._indicators, self.n_interacting
        return ColumnFeatures(*own, network)

    def inputs(self, observations: Batch) -> Matrix:
        """What a network takes: the kernel's own inputs, and the indicators."""
        at = points(self.space, observations)
        return np.hstack([self.smooth.standardised(at[:, self._dimensions]), self._indicated(at)])

    def encode(self, observations: Batch) -> Matrix:
        return self._rows(observations, self.smooth.encode)

    def encode_roughly(self, observations: Batch) -> Matrix:
        """In single precision, as `Landmarks` gives them."""
        return self._rows(observations, self.smooth.encode_roughly)

    def _rows(self, observations: Batch, of_kernel: Callable[[Batch], NDArray[Any]]) -> Matrix:
        at = points(self.space, observations)
        smooth, coded = of_kernel(at[:, self._dimensions]), self._indicated(at)
        if not self.network:
            return np.hstack([smooth, coded])
        inputs = self.smooth.standardised(at[:, self._dimensions])
        learned = self.network(np.hstack([inputs, coded], dtype=smooth.dtype))
        n = min(learned.shape[1], smooth.shape[1] - 1)
        mixed = np.stack([smooth[:, :n], learned[:, :n]], axis=2).reshape(len(at), 2 * n)
        return np.hstack([mixed, learned[:, n:], smooth[:, n:], coded])

    def _indicated(self, at: Matrix) -> NDArray[np.float32]:
        rows, first = np.zeros((len(at), self._n_coded), np.float32), 0
        for each in self._indicators:
            places = places_in(each.keys, fingerprints(at[:, each.dimension]))
            rows[np.arange(len(at)), first + each.groups[places]] = places >= 0
            first += each.size
        return rows

    def _state(self) -> State:
        indicators = {str(at): each.export() for at, each in enumerate(self._indicators)}
        return {
            "smooth": self.smooth.export(),
            "dimensions": self._dimensions,
            "indicators": {"count": len(indicators), **indicators},
            "n_interacting": self.n_interacting,
            "network": self.network.export() if self.network else None,
        }

    def _restore(self, saved: Saved) -> None:
        smooth, width = Landmarks.rebuild(saved.part("smooth")), n_dimensions(self.space)
        dimensions = saved.array("dimensions", (n_dimensions(smooth.space),), np.int64)
        if not ((dimensions >= 0) & (dimensions < width)).all():
            raise saved.error("dimensions", f"are not all among a row's {width} numbers")
        listed = saved.part("indicators")
        parts = (listed.part(str(at)) for at in range(listed.value("count", int)))
        indicators = [Indicators.rebuild(each, width) for each in parts]
        n = count("n_interacting", saved.value("n_interacting"), least=0)
        if n > sum(each.size for each in indicators):
            raise saved.error("n_interacting", "is more than there are indicators")
        own = self.space, smooth, dimensions, indicators, n
        ColumnFeatures.__init__(self, *own)
        if saved.has("network"):
            network = FeatureNetwork.rebuild(saved.part("network"), self.n_inputs)
            ColumnFeatures.__init__(self, *own, network)
