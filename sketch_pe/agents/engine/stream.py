"""What every learner needs from a stream: d = x − γ′x′, the traces' decay, and running scales."""

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sketch_pe.agents.engine.interleaved import Turns
from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import allocating, in_place, kernel
from sketch_pe.core.numerics.simd import (
    LANES,
    aligned_empty,
    fma,
    load,
    staggered_empty,
    store,
    zeros,
)
from sketch_pe.core.numerics.threads import summed
from sketch_pe.core.rows import Rows, SparseParts, SparseRows, dense_rows
from sketch_pe.core.state import Saved, State
from sketch_pe.core.transitions import Chunk

if TYPE_CHECKING:
    from sketch_pe.agents.engine.sketching import Sketch

# Columns of Block.scalars. ENTERING is c, the discount on entering x, so that e ← ρ(cλe + x).
# PEAK_NORM is the largest max(1, ρ)‖x‖² so far, and PEAK_RETURN the largest discounted sum of |r|.
N_SCALARS = 7
REWARD, DISCOUNT, ENTERING, RHO, DIFFERENCE_NORM, PEAK_NORM, PEAK_RETURN = range(N_SCALARS)

MEMORY = ("discount", "first_norm", "peak_norm", "running_return", "peak_return")

_thread = threading.local()


class Block(NamedTuple):
    """A few steps, ready for any learner with any λ.

    `rewards` is the chunk's. With several signals, the scalars' reward is their total size or 0.
    Sparse rows of `difference` repeat no index; dense ones are padded with zeros.
    `first_norm` is ‖x‖² of the stream's first non-zero row, and `first_active` is its effective
    number of active features, ‖x‖₁²/‖x‖². Both are 0 until there is such a row.
    It has `turns` where several streams are interleaved.
    """

    x: Rows
    x_next: Rows
    difference: Rows
    scalars: Matrix
    rewards: Matrix
    first_norm: float
    first_active: float
    sketches: dict[Any, Matrix]
    turns: Turns | None = None

    def traces(self, sketch: "Sketch", lambda_: float, trace: Matrix) -> Matrix:
        """z = Se for each step. `trace` holds the last z in its one row, and is advanced."""
        rows = self._sketched(sketch, "x")
        if self.turns is None:
            return scan_traces(rows, self.scalars, lambda_, trace, np.zeros(len(rows), np.int64))
        streams, held = self.turns
        return scan_traces(rows, self.scalars, lambda_, held.rows("trace", sketch.k), streams)

    def sketched_difference(self, sketch: "Sketch") -> Matrix:
        return self._sketched(sketch, "difference")

    def between(self, start: int, stop: int) -> "Block":
        if start == 0 and stop >= len(self.scalars):
            return self
        parts: list[Any] = [part[start:stop] for part in self[:5]]
        turns = self.turns and self.turns._replace(streams=self.turns.streams[start:stop])
        return Block._make([*parts, self.first_norm, self.first_active, {}, turns])

    def split(self, room: Callable[[], int]) -> Iterator["Block"]:
        """Pieces, each of as many steps as there is `room` for when its turn comes."""
        start = 0
        while start < len(self.scalars):
            yield self.between(start, start := start + room())

    def with_own_x(self) -> "Block":
        """The same steps, with rows of x that may be overwritten and that hold each value once."""
        if not isinstance(self.x, SparseRows):
            return self._replace(x=self.x.copy(), sketches={})
        d = self.x.shape[1]
        return self._replace(x=SparseRows(*merged(self.x.parts, scratch_zeros(d)), d), sketches={})

    def _sketched(self, sketch: "Sketch", rows: str) -> Matrix:
        # Remembered, because learners in a sweep share their blocks and their sketch.
        if (sketch, rows) not in self.sketches:
            self.sketches[sketch, rows] = sketch.apply(getattr(self, rows))
        return self.sketches[sketch, rows]


class Stream:
    """Remembers what one chunk leaves for the next, so that any split gives the same blocks."""

    def __init__(self) -> None:
        self.memory = np.zeros(len(MEMORY))
        self.steps, self.first_active = 0, 0.0
        # Only a check for runaway weights needs this pass over the signals.
        self.sizes_signals = False

    def prepare(self, chunk: Chunk, turns: Turns | None = None) -> Block:
        x, reward, discount, x_next, first, rho = chunk
        difference: Rows
        if isinstance(x, SparseRows):
            assert isinstance(x_next, SparseRows)
            d = x.shape[1]
            parts, norms = sparse_differences(x.parts, discount, x_next.parts, scratch_zeros(d))
            difference = SparseRows(*parts, d)
        else:
            assert isinstance(x_next, np.ndarray)
            difference = staggered_empty(len(x), x.shape[1], x.dtype)
            norms = summed(dense_differences, *x.shape, x, discount, x_next, difference)
        scalar = reward
        if reward.ndim == 2:
            scalar = _total_sizes(reward) if self.sizes_signals else np.zeros(len(reward))
        steps = scalar, discount, first, rho, norms, self.memory
        if turns is None:
            scalars, first_norm = step_scalars(*steps)
        else:
            scalars, first_norm = _interleaved_scalars(
                *steps, turns.held.rows("episode", 2), turns.streams
            )
        self.steps += len(reward)
        if first_norm and not self.first_active:
            row = int(np.argmax(scalars[:, PEAK_NORM] > 0))
            sizes = np.abs(dense_rows(x[row : row + 1]))
            self.first_active = float(1 / np.square(sizes / sizes.sum()).sum())
        scales = first_norm, self.first_active
        return Block(x, x_next, difference, scalars, reward, *scales, {}, turns)

    def append(self, later: "Stream") -> None:
        """Stand where this stream would, had `later` followed it."""
        if later.steps:
            discount, first_norm, peak_norm, running_return, peak_return = later.memory
            self.memory[:] = (
                discount,
                self.memory[1] or first_norm,
                max(self.memory[2], peak_norm),
                running_return,
                max(self.memory[4], peak_return),
            )
            self.steps += later.steps
            self.first_active = self.first_active or later.first_active

    def export(self) -> State:
        memory = dict(zip(MEMORY, self.memory.tolist(), strict=True))
        return memory | {"steps": self.steps, "first_active": self.first_active}

    def restore(self, saved: Saved) -> None:
        self.memory[:] = [saved.number(name, least=0) for name in MEMORY]
        self.steps = int(saved.number("steps", least=0))
        self.first_active = saved.number("first_active", least=0)


def empty_sparse_row(size: int) -> SparseParts:
    return np.empty(size), np.empty(size, np.uint32), np.zeros(1, np.int64), np.zeros(1, np.int64)


def scratch_zeros(length: int) -> Vector:
    """Zeros, which a kernel leaves as it found them. New ones would cost page faults each call."""
    if len(getattr(_thread, "scratch", ())) < length:
        _thread.scratch = np.zeros(length)
    scratch: Vector = _thread.scratch
    return scratch


@allocating
def _room_for(x: SparseParts, more: int) -> SparseParts:
    """Unfilled rows, as many as x has, with room for its entries and `more`."""
    size, bounds = _n_entries(x) + more, np.empty(len(x[2]) + 1, np.int64)
    return np.empty(size), np.empty(size, np.uint32), bounds[:-1], bounds[1:]


@in_place
def _n_entries(x: SparseParts) -> int:
    size = 0
    for t in range(len(x[2])):
        size += x[3][t] - x[2][t]
    return size


@kernel
def merged(x: SparseParts, scratch: Vector) -> SparseParts:
    """A copy in which an index that repeats has its whole value in its first place."""
    copy = _room_for(x, 0)
    merge_into(x, scratch, copy)
    return copy


@in_place
def merge_into(x: SparseParts, scratch: Vector, copy: SparseParts) -> None:
    (data, indices, start, stop), (values, columns, begins, ends), filled = x, copy, np.uint64(0)
    for t in range(len(start)):
        entries, begins[t] = range(np.uint64(start[t]), np.uint64(stop[t])), filled
        for entry in entries:
            scratch[indices[entry]] += data[entry]
        for entry in entries:
            columns[filled] = j = indices[entry]
            values[filled], scratch[j] = scratch[j], 0.0
            filled += np.uint64(1)
        ends[t] = filled


@kernel
def sparse_differences(
    x: SparseParts, discount: Vector, x_next: SparseParts, scratch: Vector
) -> tuple[SparseParts, Matrix]:
    """d with repeated indices merged and zeros dropped, and ‖x‖² and ‖d‖² for each step."""
    values, columns, start, stop = d = _room_for(x, _n_entries(x_next) + 1)
    norms = np.empty((len(start), 2))
    filled = sparse_differences_into(x, discount, x_next, scratch, d, norms)
    return (values[:filled], columns[:filled], start, stop), norms


@in_place
def sparse_differences_into(
    x: SparseParts, discount: Vector, x_next: SparseParts, scratch: Vector,
    d: SparseParts, norms: Matrix,
) -> np.uint64:  # fmt: skip
    """`d` needs room for one entry more than x and x′ have. Returns how many it got."""
    (data, indices, start, stop), (values, columns, begins, ends), filled = x, d, np.uint64(0)
    next_data, next_indices, next_start, next_stop = x_next
    for t in range(len(start)):
        here = range(np.uint64(start[t]), np.uint64(stop[t]))
        there = range(np.uint64(next_start[t]), np.uint64(next_stop[t]))
        begins[t], x_norm, d_norm = filled, 0.0, 0.0
        for entry in here:
            before = scratch[indices[entry]]
            scratch[indices[entry]] = before + data[entry]
            x_norm += data[entry] * (data[entry] + 2 * before)
        for entry in there:
            scratch[next_indices[entry]] -= discount[t] * next_data[entry]
        for source, entries in ((indices, here), (next_indices, there)):
            for entry in entries:
                column = source[entry]
                value, scratch[column] = scratch[column], 0.0
                values[filled], columns[filled] = value, column
                filled += np.uint64(value != 0)
                d_norm += value * value
        ends[t], norms[t, 0], norms[t, 1] = filled, x_norm, d_norm
    return filled


@kernel
def dense_differences(
    x: Matrix, discount: Vector, x_next: Matrix, difference: Matrix, start: int, stop: int
) -> Matrix:
    """Fill these columns of d, and any padding after them. Returns their ‖x‖² and ‖d‖²."""
    norms = np.empty((len(x), 2))
    for t in range(len(x)):
        gamma, x_norm, d_norm = discount[t], 0.0, 0.0
        for j in range(np.uint64(start), np.uint64(stop)):
            here = np.float64(x[t, j])
            difference[t, j] = value = here - gamma * x_next[t, j]
            x_norm += here * here
            d_norm += value * value
        for j in range(stop, difference.shape[1] if stop == x.shape[1] else stop):
            difference[t, j] = 0.0
        norms[t, 0], norms[t, 1] = x_norm, d_norm
    return norms


@kernel
def _total_sizes(rewards: Matrix) -> Vector:
    sizes = np.empty(len(rewards))
    for t in range(len(rewards)):
        size = 0.0
        for signal in range(rewards.shape[1]):
            size += abs(rewards[t, signal])
        sizes[t] = size
    return sizes


@kernel
def step_scalars(
    reward: Vector, discount: Vector, first: Mask, rho: Vector, norms: Matrix, memory: Vector
) -> tuple[Matrix, float]:
    scalars = np.empty((len(reward), N_SCALARS))
    return scalars, scalars_into(reward, discount, first, rho, norms, memory, scalars)


@kernel
def _interleaved_scalars(
    reward: Vector, discount: Vector, first: Mask, rho: Vector, norms: Matrix, memory: Vector,
    carried: Matrix, streams: Indices,
) -> tuple[Matrix, float]:  # fmt: skip
    scalars, first_norm = np.empty((len(reward), N_SCALARS)), 0.0
    for t in range(len(reward)):
        now, own = slice(t, t + 1), streams[t]
        memory[0], memory[3] = carried[own, 0], carried[own, 1]
        first_norm = scalars_into(
            reward[now], discount[now], first[now], rho[now], norms[now], memory, scalars[now]
        )
        carried[own, 0], carried[own, 1] = memory[0], memory[3]
    memory[0] = memory[3] = 0.0
    return scalars, first_norm


@in_place
def scalars_into(
    reward: Vector, discount: Vector, first: Mask, rho: Vector, norms: Matrix, memory: Vector,
    scalars: Matrix,
) -> float:  # fmt: skip
    """Returns `Block.first_norm`."""
    carry, first_norm, peak_norm, running_return, peak_return = memory
    for t in range(len(reward)):
        carry = 0.0 if first[t] else carry
        first_norm = first_norm if first_norm > 0 else max(norms[t, 0], 0.0)
        peak_norm = max(peak_norm, max(rho[t], 1.0) * norms[t, 0])
        running_return = carry * running_return + abs(reward[t])
        peak_return = max(peak_return, running_return)
        row = (reward[t], discount[t], carry, rho[t], norms[t, 1], peak_norm, peak_return)
        for column in range(N_SCALARS):
            scalars[t, column] = row[column]
        carry = discount[t]
    for index, value in enumerate((carry, first_norm, peak_norm, running_return, peak_return)):
        memory[index] = value
    return float(first_norm)


@kernel
def scan_traces(
    rows: Matrix, scalars: Matrix, lambda_: float, held: Matrix, streams: Indices
) -> Matrix:
    """The eligibility trace of each row, going on from its stream's row of `held`."""
    traces = aligned_empty(len(rows), rows.shape[1], held.dtype)
    for t in range(len(rows)):
        advance_trace(rows, t, scalars, lambda_, held, streams[t], traces)
    return traces


@in_place
def advance_trace(
    rows: Matrix, t: int, scalars: Matrix, lambda_: float, held: Matrix, own: int, traces: Matrix
) -> None:
    """e ← ρ(cλe + x) for step t and the trace `held[own]`, with a copy in `traces[t]`."""
    decay, rho = lambda_ * scalars[t, ENTERING] * scalars[t, RHO], scalars[t, RHO]
    for at in range(0, rows.shape[1], LANES):
        value = fma(decay, load(held, own, at, 1), fma(rho, load(rows, t, at, 1), zeros(1)))
        store(held, own, at, value)
        store(traces, t, at, value)
