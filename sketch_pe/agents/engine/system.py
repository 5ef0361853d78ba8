"""The sum S_L·A·S_Rᵀ with A = Σ e dᵀ, and the ridge that goes with it."""

import numpy as np

from sketch_pe.agents.engine.forgetting import Forgetting, fade
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.stream import DISCOUNT, Block
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import positive, require_memory
from sketch_pe.core.numerics.dense import times_columns
from sketch_pe.core.numerics.products import add_outer, multiply, read_and_add_outer
from sketch_pe.core.numerics.simd import aligned_zeros, padded
from sketch_pe.core.rows import Rows, public_rows
from sketch_pe.core.state import Saved, State

# Solving holds a few more matrices with a row and a column for each equation.
WORK_COPIES = 3
# Fading goes a piece at a time, so that the matrix is never copied.
ROWS_AT_ONCE = 256


def level(error: Vector, slope: float, term: float) -> Vector:
    """The amount to add to every weight so that the TD errors, weighted by 1ᵀe, sum to zero.

    `error` is that sum, 1ᵀ(b − Aw), and `slope` is 1ᵀA1. Until the slope outgrows one `term` of
    it, as before the first end of an undiscounted episode, the steps say little of the level.
    """
    return error / (slope + term / slope * term) if slope > 0 else 0.0 * error


class Centre:
    """What a default ridge pulls towards in place of zero: the equal weights that fit best."""

    def __init__(self, n_features: int) -> None:
        self.ended = np.zeros(n_features, bool)
        self.term = 0.0  # ‖x‖₁² of the first non-zero row.

    def add(self, block: Block) -> None:
        self.term = self.term or block.first_norm * block.first_active
        if len(ends := np.flatnonzero(block.scalars[:, DISCOUNT] == 0)):
            self.ended[public_rows(block.x_next[ends]).nonzero()[1]] = True

    def weights(self, target: Vector, row_sums: Vector) -> Vector:
        """From b, a vector or columns, and A1. A feature seen only at episodes' ends stays at 0."""
        unused = (self.ended & (target.T == 0) & (row_sums == 0)).T
        return np.where(unused, 0.0, level(target.sum(axis=0), row_sums.sum(), self.term))

    def merge(self, later: "Centre") -> None:
        self.ended |= later.ended
        self.term = self.term or later.term

    def export(self) -> State:
        return {"centre": {"ended": self.ended, "term": self.term}}

    def restored(self, saved: Saved) -> "Centre | None":
        """None for a version-1 file, which goes on pulling towards zero."""
        if not saved.has("centre"):
            return None
        self.ended = saved.part("centre").array("ended", self.ended.shape, bool)
        self.term = saved.part("centre").number("term", least=0)
        return self


class Ridge:
    """ξ as given, or else scale/‖x‖^(2·power), fixed by the stream's first non-zero row."""

    def __init__(self, xi: float | None, scale: float, power: int) -> None:
        self.given = None if xi is None else positive("xi", xi)
        self.chosen = self.given
        self._scale, self._power = scale, power

    def settle(self, block: Block) -> bool:
        """Fix ξ if this block is the first that can. Until then every trace is zero."""
        if self.chosen is not None or block.first_norm == 0:
            return False
        with np.errstate(over="ignore", divide="ignore"):
            xi = self._scale / np.float64(block.first_norm) ** self._power
        self.chosen = float(np.clip(xi, 1e-300, 1e300))
        return True

    @property
    def xi(self) -> float:
        return self.chosen or 1.0

    def export(self) -> State:
        return {"xi": self.chosen}

    def restore(self, saved: Saved) -> None:
        self.chosen = positive("xi", saved.number("xi")) if saved.has("xi") else self.given


class System:
    """The matrix Σ z dᵀ and the trace z. It is held transposed, so that a feature is a row."""

    def __init__(
        self, left: Sketch, n_columns: int, owner: str, remedy: str,
        forgetting: Forgetting | None = None,
    ) -> None:  # fmt: skip
        self.left, self.k, self.n_columns, self.forgetting = left, left.k, n_columns, forgetting
        require_memory(
            8 * self.k * (n_columns + WORK_COPIES * self.k),
            f"{owner} with a {self.k:,} × {n_columns:,} matrix",
            remedy,
        )
        self.transposed = aligned_zeros(padded(n_columns), self.k)
        self.trace = aligned_zeros(1, self.k)
        self.is_touched = np.zeros(len(self.transposed), bool)

    @property
    def matrix(self) -> Matrix:
        return self.transposed[: self.n_columns, : self.k].T

    @property
    def growth(self) -> float:
        """The sums as they are held, over what they stand for."""
        return self.forgetting.growth if self.forgetting else 1.0

    def traces(self, block: Block, lambda_: float) -> Matrix:
        """z for each step, times what the step counts for in the sums."""
        traces = block.traces(self.left, lambda_, self.trace)
        if self.forgetting:
            traces *= self.forgetting.weights(len(traces))[:, None]
        return traces

    def fade(self, factor: float) -> None:
        for start in range(0, len(self.transposed), ROWS_AT_ONCE):
            if self.is_touched[start : start + ROWS_AT_ONCE].any():
                fade(self.transposed[start : start + ROWS_AT_ONCE], factor)

    def add(self, traces: Matrix, differences: Rows) -> None:
        add_outer(self.transposed, self.is_touched, differences, traces)

    def read_and_add(self, traces: Matrix, differences: Rows) -> Matrix:
        """As `add`, and return Md for each step, with M as it was just before that step."""
        return read_and_add_outer(self.transposed, self.is_touched, differences, traces)

    def apply(self, rows: Rows) -> Matrix:
        """Mx for each row x, padded."""
        return multiply(rows, self.transposed[: self.n_columns])

    def touched(self) -> Indices:
        """The columns that may be non-zero."""
        return np.flatnonzero(self.is_touched[: self.n_columns])

    def expand(self, coefficients: Matrix) -> Matrix:
        """Mᵀc for each padded column c."""
        touched = self.touched()
        if 8 * len(touched) > self.n_columns:
            return times_columns(self.transposed[: self.n_columns], coefficients)
        result = np.zeros((self.n_columns, coefficients.shape[1]))
        result[touched] = self.transposed[touched] @ coefficients
        return result

    def merge(self, later: "System", factor: float) -> None:
        self.transposed += later.transposed if factor == 1 else factor * later.transposed
        self.is_touched |= later.is_touched
        self.trace[:] = later.trace

    def export(self) -> State:
        matrix = self.matrix / self.growth if self.forgetting else self.matrix
        return {"matrix": matrix, "sketched_trace": self.trace[0, : self.k]}

    def restore(self, saved: Saved) -> None:
        self.matrix[:] = saved.array("matrix", (self.k, self.n_columns))
        if self.forgetting:
            self.transposed *= self.growth
        self.trace[0, : self.k] = saved.array("sketched_trace", (self.k,))
        self.is_touched = np.asarray(self.transposed.any(axis=1))
