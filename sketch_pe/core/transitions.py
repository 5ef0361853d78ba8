"""The data that learners eat: `Transitions` from users, `Chunk` once it is known to be sound."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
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


class Allowed(NamedTuple):
    """What a step may hold, beside its rows and its reward. None of these may be negative."""

    default: float
    most: float
    is_whole: bool
    rule: str


COLUMNS = {
    "discount": Allowed(np.nan, 1, False, "be from 0 to 1"),
    "first": Allowed(0, 1, True, "be True or False"),
    "rho": Allowed(
        1, np.finfo(float).max.item(), False, "be 0 or more, as a ratio of probabilities"
    ),
    "stream": Allowed(0, MOST_STREAMS - 1, True, f"be a whole number from 0 to {MOST_STREAMS - 1}"),
}
_MOST = np.array([[each.most] for each in COLUMNS.values()])
_MAY_BE_FRACTIONS = np.array([[not each.is_whole] for each in COLUMNS.values()])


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
    # x and x_next together, if they were integers. Only an agent knows whether they are indices.
    integers: Indices | None = field(init=False, repr=False)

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
        rows, next_rows = _checked_rows(x, x_next) if integers is None else integers.astype(float)
        given = {"discount": discount, "first": first, "rho": rho, "stream": stream}
        discount, first, rho, streams = _checked_columns(given, len(rows))
        chunk = Chunk(
            rows, _rewards(reward, len(rows)), discount, next_rows, first.astype(bool), rho
        )
        stream = None if stream is None else streams.astype(np.int64)
        vars(self).update(
            zip(Chunk._fields, chunk, strict=True), chunk=chunk, integers=integers, stream=stream
        )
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
    if integers is None or integers.shape[-1] >= n_features:
        return chunk
    rows, (_, reward, discount, _, first, rho) = (
        index_rows("x or x_next", integers, n_features),
        chunk,
    )
    return Chunk(rows[: len(reward)], reward, discount, rows[len(reward) :], first, rho)


def _as_integers(x: RowsLike, x_next: RowsLike) -> Indices | None:
    if not (are_indices(x, MAX_FEATURES) and are_indices(x_next, MAX_FEATURES)):
        return None
    rows, next_rows = np.atleast_2d(np.asarray(x), np.asarray(x_next))
    return np.array([rows, next_rows]) if rows.shape == next_rows.shape else None


def _checked_rows(x: RowsLike, x_next: RowsLike) -> tuple[Rows, Rows]:
    rows: Rows
    next_rows: Rows
    if may_stay_float32(x) and may_stay_float32(x_next):
        rows, next_rows = np.asarray(x), np.asarray(x_next)
    else:
        rows, next_rows = as_rows("x", x), as_rows("x_next", x_next)
    if rows.shape != next_rows.shape:
        raise ValueError(f"x has shape {rows.shape} and x_next {next_rows.shape}; they must match.")
    if isinstance(rows, SparseRows) != isinstance(next_rows, SparseRows):
        return dense_rows(rows), dense_rows(next_rows)
    return rows, next_rows


def _checked_columns(given: dict[str, ArrayLike | None], steps: int) -> Matrix:
    """A row for each of COLUMNS. They are checked together, since each call of NumPy costs most."""
    table = np.empty((len(COLUMNS), steps))
    for row, (name, values) in enumerate(given.items()):
        table[row] = COLUMNS[name].default if values is None else _column(name, values, steps)
    valid = (table >= 0) & (table <= _MOST) & ((table == np.floor(table)) | _MAY_BE_FRACTIONS)
    if not valid.all():
        which, row = np.argwhere(~valid)[0]
        name, column = [*COLUMNS.items()][which]
        finite_array(name, table[which])
        raise ValueError(f"{name} is {table[which, row]} in row {row}; it must {column.rule}.")
    return table


def _rewards(values: ArrayLike, steps: int) -> Vector:
    rewards = float_array("reward", values)
    if not (rewards.ndim == 2 and len(rewards) == steps and rewards.shape[1] > 1):
        return finite_array("reward", np.full(steps, _column("reward", rewards, steps)))
    try:
        return finite_array("reward", rewards)
    except ValueError as error:
        signal = np.argwhere(~np.isfinite(rewards))[0, 1]
        raise ValueError(f"Signal {signal} of {error}") from None


def _column(name: str, values: ArrayLike, steps: int) -> Vector:
    """One number, or one for each step."""
    column = float_array(name, values)
    if column.ndim == 0:
        return column
    if column.shape not in ((steps,), (steps, 1)):
        raise ValueError(
            f"{name} has shape {column.shape}, but x has {steps} rows. "
            "Give one value for each row, or a single value for all."
        )
    return column.reshape(steps)
