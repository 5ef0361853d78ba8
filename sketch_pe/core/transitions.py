"""The data that learners eat: `Transitions` from users, `Chunk` once it is known to be sound."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.checks import finite_array, float_array
from sketch_pe.core.rows import (
    MAX_FEATURES,
    PublicRows,
    Rows,
    RowsLike,
    SparseRows,
    are_indices,
    as_rows,
    dense_rows,
    index_rows,
    is_float32,
    may_stay_float32,
)

# Each stream's number is a row of its learner's traces.
MOST_STREAMS = 2**20


class Chunk(NamedTuple):
    """Transitions that need no checking. `x` and `x_next` are both dense or both sparse.

    `reward` has shape (T,), or (T, m) for two or more signals. Only a chunk from
    `Transitions` can have dense rows in float32.
    """

    x: Rows
    reward: Vector
    discount: Vector
    x_next: Rows
    first: Mask
    rho: Vector

    @property
    def steps(self) -> int:
        return len(self.reward)

    @property
    def n_signals(self) -> int:
        return 1 if self.reward.ndim == 1 else int(self.reward.shape[1])

    def between(self, start: int, stop: int) -> "Chunk":
        part = slice(start, stop)
        x, reward, discount, x_next, first, rho = self
        return Chunk(x[part], reward[part], discount[part], x_next[part], first[part], rho[part])

    def in_float64(self) -> "Chunk":
        return self._replace(x=np.asarray(self.x, float), x_next=np.asarray(self.x_next, float))

    def public(self) -> "Transitions":
        """Arrays of the receiver's own. Here x and x_next may be two views of one array."""
        x, x_next = (
            each.tocsr() if isinstance(each, SparseRows) else each.copy()
            for each in (self.x, self.x_next)
        )
        reward, discount, rho = self.reward.copy(), self.discount.copy(), self.rho.copy()
        return Transitions(x, reward, discount, x_next, first=self.first, rho=rho)


@dataclass(frozen=True, eq=False, init=False)
class Transitions:
    """T transitions, which follow on from each other and from the last update unless `first`.

    Args:
        x: Features of the states left: a dense (T, d) array or SciPy sparse rows. A float64 or
            float32 array may be kept without a copy. ATD-L is faster on long rows in float32.
            Built-in agents also take the tile indices that `FeatureObservation` gives. One row
            may come as a vector.
        reward: The T rewards, or a (T, m) array to predict m signals at once. Here and below, one
            value stands for all T.
        discount: The discount on leaving each state: 0 on termination, otherwise γ.
        x_next: Features of the states reached.
        first: True where no trace may carry in: after a reset, or on shuffled data.
        rho: Importance ratios π(a|s)/μ(a|s), for data that another policy made. A ratio of 0
            leaves a step out, and cuts the trace.
        stream: The number of the sub-environment that took each step, if they are a vector env's.
            A step then follows on from the last of its own stream, which has a trace of its own.

    Example:
        >>> steps = spe.Transitions(np.eye(2), 1.0, [0.9, 0.0], [[0, 1], [0, 0]])
        >>> len(steps), steps.reward
        (2, array([1., 1.]))
    """

    x: PublicRows
    reward: Vector
    discount: Vector
    x_next: PublicRows
    _: KW_ONLY
    first: Mask
    rho: Vector
    stream: Indices | None
    chunk: Chunk = field(init=False, repr=False)
    # x and x_next as given, if they were integers. Only an agent knows whether they are indices.
    integers: tuple[Indices, Indices] | None = field(init=False, repr=False)

    def __init__(
        self,
        x: RowsLike,
        reward: ArrayLike,
        discount: ArrayLike,
        x_next: RowsLike,
        *,
        first: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        stream: ArrayLike | None = None,
    ) -> None:
        integers = _as_integers(x, x_next)
        rows: Rows
        next_rows: Rows
        if may_stay_float32(x) and may_stay_float32(x_next):
            rows, next_rows = np.asarray(x), np.asarray(x_next)
        else:
            rows, next_rows = as_rows("x", x), as_rows("x_next", x_next)
        if rows.shape != next_rows.shape:
            raise ValueError(
                f"x has shape {rows.shape} and x_next {next_rows.shape}; they must match."
            )
        if isinstance(rows, SparseRows) != isinstance(next_rows, SparseRows):
            rows, next_rows = dense_rows(rows), dense_rows(next_rows)
        steps = len(rows)
        reward, discount = _rewards(reward, steps), _column("discount", discount, steps)
        first = _column("first", False if first is None else first, steps)
        rho = _column("rho", 1.0 if rho is None else rho, steps)
        _require("discount", discount, (discount >= 0) & (discount <= 1), "be from 0 to 1")
        _require("first", first, (first == 0) | (first == 1), "be True or False")
        _require("rho", rho, rho >= 0, "be 0 or more, as a ratio of probabilities")
        if stream is not None:
            stream = _column("stream", stream, steps)
            is_number = (stream >= 0) & (stream < MOST_STREAMS) & (stream % 1 == 0)
            _require("stream", stream, is_number, f"be a whole number from 0 to {MOST_STREAMS - 1}")
            stream = stream.astype(np.int64)

        chunk = Chunk(rows, reward, discount, next_rows, first.astype(bool), rho)
        vars(self).update(chunk._asdict(), chunk=chunk, integers=integers, stream=stream)
        if isinstance(rows, SparseRows):
            vars(self).update(x=x.tocsr(), x_next=x_next.tocsr())  # type: ignore[union-attr]
        elif is_float32(rows):
            del vars(self)["x"], vars(self)["x_next"]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Rows that stayed in float32 are shown in float64, as all others are."""
            if name not in ("x", "x_next"):
                raise AttributeError(f"'Transitions' object has no attribute {name!r}")
            return vars(self).setdefault(name, getattr(self.chunk, name).astype(float))

    def __len__(self) -> int:
        return self.chunk.steps


def as_chunk(transitions: Transitions, n_features: int) -> Chunk:
    if not isinstance(transitions, Transitions):
        raise ValueError(
            f"Expected Transitions(x, reward, discount, x_next), not {type(transitions).__name__}."
        )
    chunk, integers = transitions.chunk, transitions.integers
    if integers is None or not are_indices(integers[0], n_features):
        return chunk
    x, x_next = integers
    return chunk._replace(
        x=index_rows("x", x, n_features), x_next=index_rows("x_next", x_next, n_features)
    )


def _as_integers(x: RowsLike, x_next: RowsLike) -> tuple[Indices, Indices] | None:
    if are_indices(x, MAX_FEATURES) and are_indices(x_next, MAX_FEATURES):
        return np.array(x), np.array(x_next)
    return None


def _rewards(values: ArrayLike, steps: int) -> Vector:
    rewards = float_array("reward", values)
    if not (rewards.ndim == 2 and len(rewards) == steps and rewards.shape[1] > 1):
        return _column("reward", rewards, steps)
    try:
        return finite_array("reward", rewards)
    except ValueError as error:
        signal = np.argwhere(~np.isfinite(rewards))[0, 1]
        raise ValueError(f"Signal {signal} of {error}") from None


def _column(name: str, values: ArrayLike, steps: int) -> Vector:
    column = finite_array(name, values)
    if column.ndim == 0:
        return np.full(steps, column)
    if column.shape not in ((steps,), (steps, 1)):
        raise ValueError(
            f"{name} has shape {column.shape}, but x has {steps} rows. "
            "Give one value for each row, or a single value for all."
        )
    return column.reshape(steps)


def _require(name: str, column: Vector, valid: Mask, rule: str) -> None:
    if not valid.all():
        row = np.argmin(valid)
        raise ValueError(f"{name} is {column[row]} in row {row}; it must {rule}.")
