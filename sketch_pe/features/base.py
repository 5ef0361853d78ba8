"""What every feature map shares."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self, cast, runtime_checkable

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.checks import require_memory
from sketch_pe.core.rows import PublicRows, Rows, SparseRows, public_rows
from sketch_pe.core.spaces import Batch, Space, as_batch, batch_of_one, export_space, rebuild_space
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation, Observations

# A block of this many entries spreads Python's overhead. Larger ones leave the cache, and the
# allocator hands their pages back to the system each time.
BLOCK_ENTRIES, MAX_BLOCK_ENTRIES = 2**16, 2**24
MAX_BLOCK_ROWS = 4096
# A learner holds about this many numbers for each feature, at its default k.
NUMBERS_PER_FEATURE = 128

# Rows, and the call that fills them.
Encoding = tuple[Rows, Callable[[], object]]


@runtime_checkable
class FeatureMap(Protocol):
    """Turns a batch of n observations into n rows of `n_features`, dense or SciPy sparse.

    Notes:
        **Your own function** gets an array with one observation in each row, or a list if the space
        is not of arrays. Unless it has `n_features`, it is first called on two samples of the space
        to find that number. Steps are encoded in blocks, so a wrong shape or a NaN is reported when
        its block is learned from.

        **Limits.** A bound of 2³¹ − 1 or more in size counts as missing, and a map has at most that
        many features. A grid that would pass the memory limit at 1 KiB a feature is refused, and so
        is a batch whose rows would not fit. In the warm-up, a reading far outside the rest is
        pulled in, so that it cannot set the scale.

        **An image**, for the default features, is a `Box` of over 2,048 numbers with three or more
        axes, or with two if it is uint8. A matrix of floats counts too if both sides are 48 or more
        and its bounds are 0 and 1, or 0 and 255. A text is a member of any space whose dtype is
        str. Their warm-up is 1,024 steps, and on their features `atd-l` has k = 64, λ = 0.92 and ξ
        = 0.1 by default. `lspi`, and action values on a log, do not use them.

    Example:
        >>> isinstance(spe.OneHot(gym.spaces.Discrete(3)), spe.FeatureMap)
        True
    """

    @property
    def n_features(self) -> int:
        """The length of a row."""

    def __call__(self, observations: Any, /) -> PublicRows: ...


class Features(ABC):
    """A built-in feature map. A subclass sets `space` and `n_features`, and never changes."""

    kind: ClassVar[str]
    space: Space
    n_features: int
    # Set where every row is this many ones, so that their indices say it all.
    n_active: int | None = None
    # The least and the greatest value of a feature.
    value_range = (-math.inf, math.inf)

    def __call__(self, observations: Observations, /) -> PublicRows:
        """The features of a sequence of observations, or of a batch in Gymnasium's layout."""
        batch = as_batch(self.space, observations)
        if len(batch) > self.block_rows:
            what = f"The features of {len(batch):,} observations"
            require_memory(8 * len(batch) * self.row_entries, what, "Encode fewer at a time.")
        return public_rows(self.encode(batch))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_features={self.n_features})"

    @abstractmethod
    def encode(self, observations: Batch) -> Rows:
        """The features of a batch that has been checked."""

    def encoding(self, at: Matrix) -> Encoding | None:
        """Rows, and a call that fills them from whatever checked points `at` then holds.

        Online use encodes a few points at a time, where making arrays would be most of the cost.
        None if the rows differ in length.
        """
        shape = self.space.shape
        batch = at if shape is None else at.reshape(len(at), *shape)
        rows = self.encode(batch)
        if not isinstance(rows, SparseRows):
            return rows, lambda: np.copyto(rows, cast(Matrix, self.encode(batch)))
        if not self.n_active:
            return None
        return rows, lambda: np.copyto(rows.parts[1], cast(SparseRows, self.encode(batch)).parts[1])

    def active_indices(self, observation: Observation) -> Indices:
        """The `n_active` columns of one observation, which is checked here."""
        rows = self.encode(batch_of_one(self.space, observation))
        assert isinstance(rows, SparseRows)
        return rows.parts[1].astype(np.int64)

    @property
    def row_entries(self) -> int:
        """How many numbers it takes to make one row."""
        return self.n_active or self.n_features

    @functools.cached_property
    def block_rows(self) -> int:
        """How many rows to encode at a time."""
        wanted = min(max(BLOCK_ENTRIES // self.row_entries, 64), MAX_BLOCK_ROWS)
        return max(1, min(wanted, MAX_BLOCK_ENTRIES // self.row_entries))

    def export(self) -> State:
        return {"kind": self.kind, "space": export_space(self.space)} | self._state()

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        features = cls.__new__(cls)
        features.restore(saved)
        return features

    def restore(self, saved: Saved) -> None:
        """Become the map that `export` described. It stands in for the constructor."""
        self.space = rebuild_space(saved.part("space"))
        self._restore(saved)

    @abstractmethod
    def _state(self) -> State:
        """The arrays that define the map. A seed would not do: generators change."""

    @abstractmethod
    def _restore(self, saved: Saved) -> None:
        """Take back what `_state` gave, checking all that `encode` relies on."""


def require_room(n_features: int, what: str, remedy: str) -> None:
    """Refuse a map so large that no sketched learner could use it."""
    # Clipped, as a grid in hundreds of dimensions has more cells than a float can count.
    n_features = min(n_features, 10**30)
    what = f"Learning on {what} ({n_features:.3g} features)"
    require_memory(8.0 * NUMBERS_PER_FEATURE * n_features, what, remedy)
