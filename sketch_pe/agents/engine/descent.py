"""The weight update that TD and every ATD share: w += δ(curvature step + ηe).

The weights are held as w = u + Bᵀc. The learner owns the k×d basis B and says, for each step, how
c moves; nothing here depends on B's size. On sparse rows the trace is lazy too, e = σy and
w = u + oy + Bᵀc, so a step costs O(active features + k) whatever d is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.agents.engine.stream import CARRY, PEAK_NORM, PEAK_RETURN, REWARD, RHO, Block
from sketch_pe.core.arrays import Columns, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import inline, kernel, scalar_kernel
from sketch_pe.core.numerics.products import add_row, dot
from sketch_pe.core.numerics.simd import padded
from sketch_pe.core.rows import Rows, SparseParts, SparseRows

# A TD error this many times any return seen, or any initial value, means runaway growth.
RUNAWAY = 1e5
# σ stays within this factor of 1, which bounds the digits that u + oy loses.
SCALE_RANGE = 1e4
# Trace entries this small beside the features are below rounding.
NEGLIGIBLE = 1e-17


class Curvature(NamedTuple):
    """How c moves on each step of a block: c += gain·δ·direction, where dᵀBᵀc = probe·c.

    A basis that itself learns gives `turn`: with κ = direction·c, c += κ·turn and u −= κd.
    """

    probe: Matrix
    direction: Matrix
    gain: Vector
    turn: Matrix


NO_TURN = np.zeros((0, 0))
FLAT = Curvature(NO_TURN, NO_TURN, np.zeros(0), NO_TURN)


class Descent:
    """The weights that one step size leads to. A `relative` one is divided by the peak ‖x‖²."""

    def __init__(self, weights: Vector, rank: int, step_size: float, relative: bool) -> None:
        self.step_size, self.relative = step_size, relative
        self.initial_norm = float(np.linalg.norm(weights))
        self.diverged = False
        self.base = weights.copy()
        self.coefficients = np.zeros((1, padded(rank)))
        self._trace = np.zeros(len(weights))
        self._scale, self._offset = 1.0, 0.0
        self._live = np.empty(len(weights) + 1, np.uint32)
        self._is_live = np.zeros(len(weights), bool)
        self._n_live: int | None = 0  # None when dense rows have left the list out of date

    def advance(self, block: Block, lambda_: float, curvature: Curvature = FLAT) -> None:
        if self.diverged:
            return
        x, difference, scalars = block[:3]
        rule = self.rule(lambda_)
        if isinstance(x, SparseRows):
            assert isinstance(difference, SparseRows)
            arguments = (x.parts, difference.parts, scalars, rule, *curvature)
            self.run_sparse(descend_sparse, *arguments)
        else:
            assert isinstance(difference, np.ndarray)
            if self._n_live is not None:
                self.reset(self.direct_weights(), self.trace())
            state = (self.base, self._trace, self.coefficients)
            self.diverged = _descend_dense(x, difference, scalars, rule, *curvature, *state)

    def rule(self, lambda_: float) -> "Rule":
        return lambda_, self.step_size, float(self.relative), self.initial_norm

    def run_sparse(self, descend: Callable[..., Any], *arguments: Any) -> None:
        """Call a kernel whose last arguments and whose results are those of `descend_sparse`."""
        n_live = self._count_live()
        self.diverged, self._scale, self._offset, self._n_live = descend(
            *arguments, self.base, self._trace, self.coefficients,
            self._scale, self._offset, n_live, self._live, self._is_live,
        )  # fmt: skip

    def parts(self) -> tuple[Vector, float, Vector, Matrix]:
        """u, o, y and c."""
        return self.base, self._offset, self._trace, self.coefficients

    def direct_weights(self) -> Vector:
        """u + oy: the part of the weights that is outside the basis."""
        return self.base + self._offset * self._trace

    def direct_values(self, rows: Rows) -> Vector:
        return rows @ self.base + self._offset * (rows @ self._trace)

    def trace(self) -> Vector:
        return self._scale * self._trace

    def reset(self, base: Vector, trace: Vector) -> None:
        self.base, self._trace = base, trace
        self._scale, self._offset, self._n_live = 1.0, 0.0, None

    def rebase(self, weights: Vector) -> None:
        """Hold these weights with c = 0."""
        if not self.diverged:
            self.base = weights - self._offset * self._trace
            self.coefficients[:] = 0

    def _count_live(self) -> int:
        if self._n_live is None:
            self._is_live = self._trace != 0
            live = np.flatnonzero(self._is_live)
            self._live[: len(live)] = live
            return len(live)
        return self._n_live


Rule = tuple[float, float, float, float]


@inline
def current_step(rule: Rule, peak_norm: float) -> float:
    _, step_size, relative, _ = rule
    return step_size / peak_norm if relative and peak_norm > 0 else step_size


@inline
def runs_away(error: float, step_size: float, rule: Rule, scalars: Matrix, t: int) -> bool:
    peak_norm = scalars[t, PEAK_NORM]
    limit = RUNAWAY * (scalars[t, PEAK_RETURN] + rule[3] * np.sqrt(peak_norm))
    return not abs(error) * max(1.0, step_size * peak_norm) <= limit


@inline
def _move_coefficients(
    error: float, c: Matrix, probe: Matrix, direction: Matrix, gain: Vector, turn: Matrix, t: int
) -> tuple[float, float]:
    """Finish the TD error, move c, and return the error and κ."""
    shift = 0.0
    if len(gain):
        error -= dot(probe, t, c, 0)
        if len(turn):
            shift = dot(direction, t, c, 0)
            add_row(c, 0, shift, turn, t)
        add_row(c, 0, error * gain[t], direction, t)
    return error, shift


@kernel
def _descend_dense(
    x: Matrix, difference: Matrix, scalars: Matrix, rule: Rule,
    probe: Matrix, direction: Matrix, gain: Vector, turn: Matrix,
    base: Vector, trace: Vector, c: Matrix,
) -> bool:  # fmt: skip
    predicted = 0.0
    for j in range(len(base)):
        predicted += difference[0, j] * base[j]
        # Arithmetic on subnormal numbers is slow, and an unvisited feature's trace gets there.
        trace[j] = trace[j] if abs(trace[j]) > 1e-200 else 0.0
    for t in range(len(x)):
        error = scalars[t, REWARD] - predicted
        error, shift = _move_coefficients(error, c, probe, direction, gain, turn, t)
        step_size = current_step(rule, scalars[t, PEAK_NORM])
        if runs_away(error, step_size, rule, scalars, t):
            return True
        decay, rho, step = rule[0] * scalars[t, CARRY], scalars[t, RHO], step_size * error
        now, ahead, predicted = np.uint64(t), np.uint64(min(t + 1, len(x) - 1)), 0.0
        for j in range(len(base)):
            trace[j] = entry = decay * trace[j] + rho * x[now, j]
            base[j] = weight = base[j] + step * entry - shift * difference[now, j]
            predicted += difference[ahead, j] * weight
    return False


@inline
def mark_live(j: int, n_live: int, live: Columns, is_live: Mask) -> int:
    """Add entry j to the live ones, if it is new, and return how many there are.

    New tiles would keep mispredicting a branch, so it always writes, and `live` has a spare slot.
    """
    live[np.uint64(n_live)] = j
    n_live += not is_live[j]
    is_live[j] = True
    return n_live


@kernel
def rescale(
    base: Vector, trace: Vector, scale: float, offset: float,
    n_live: int, live: Columns, is_live: Mask, floor: float,
) -> int:  # fmt: skip
    """Make o = 0 and σ = 1, and return how many trace entries still matter."""
    kept = 0
    for position in range(n_live):
        j = live[position]
        base[j] += offset * trace[j]
        matters = abs(scale * trace[j]) > floor
        trace[j], is_live[j] = (scale * trace[j] if matters else 0.0), matters
        live[kept] = j
        kept += matters
    return kept


@scalar_kernel
def descend_sparse(
    x: SparseParts, difference: SparseParts, scalars: Matrix, rule: Rule,
    probe: Matrix, direction: Matrix, gain: Vector, turn: Matrix,
    base: Vector, trace: Vector, c: Matrix,
    scale: float, offset: float, n_live: int, live: Columns, is_live: Mask,
) -> tuple[bool, float, float, int]:  # fmt: skip
    data, indices, start, stop = x
    changes, changed, first_change, last_change = difference
    for t in range(len(start)):
        entries = range(np.uint64(first_change[t]), np.uint64(last_change[t]))
        error = scalars[t, REWARD]
        for entry in entries:
            error -= changes[entry] * (base[changed[entry]] + offset * trace[changed[entry]])
        error, shift = _move_coefficients(error, c, probe, direction, gain, turn, t)
        if shift != 0:
            for entry in entries:
                base[changed[entry]] -= shift * changes[entry]
        step_size = current_step(rule, scalars[t, PEAK_NORM])
        if runs_away(error, step_size, rule, scalars, t):
            return True, scale, offset, n_live

        scale *= rule[0] * scalars[t, CARRY]
        if not 1 / SCALE_RANGE < scale < SCALE_RANGE:
            floor = NEGLIGIBLE * np.sqrt(scalars[t, PEAK_NORM])
            n_live = rescale(base, trace, scale, offset, n_live, live, is_live, floor)
            scale, offset = 1.0, 0.0
        weight = scalars[t, RHO] / scale
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            j, value = indices[entry], weight * data[entry]
            trace[j] += value
            base[j] -= offset * value
            n_live = mark_live(j, n_live, live, is_live)
        offset += step_size * error * scale
    return False, scale, offset, n_live
