"""The weights of many signals, held as W = U + yoᵀ around the one trace e = σy that they share.

A feature is a row of U, so each operation of a step runs along all the signals at once.
"""

from typing import NamedTuple

import numpy as np

from sketch_pe.agents.engine.lazy import (
    ALL,
    BOOKS,
    N_LIVE,
    SCALE,
    TRACE,
    WEIGHTS,
    Lazy,
    LazyVectors,
    Row,
    accumulate,
    column_of,
    in_range,
    staggered,
)
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import in_place
from sketch_pe.core.numerics.products import add_row
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.rows import Rows

# Rows of `SignalWeights.work`: o, each signal's δ, and one that a rule may use.
OFFSETS, ERRORS, SPARE = range(3)


class SignalWeights(NamedTuple):
    """U, a few numbers for each signal, and the block's rewards."""

    stored: Matrix
    work: Matrix
    rewards: Matrix


class LazySignals(LazyVectors):
    """As `LazyVectors`, with a column of weights for each signal."""

    def __init__(self, n_features: int, n_signals: int) -> None:
        super().__init__(n_features, 2)
        self.width, self._shape = staggered(n_signals), (n_features, n_signals)
        self.columns = aligned_zeros(self.vectors.shape[1], self.width)
        self.work = aligned_zeros(3, self.width)

    def _stored(self, which: int) -> Vector:
        d, m = self._shape
        return self.columns[:d, :m] if which == WEIGHTS else super()._stored(which)

    @property
    def _offset(self) -> Vector:
        return self.work[OFFSETS, : self._shape[1]]

    def __getitem__(self, which: int) -> Vector:
        if which == TRACE:
            return super().__getitem__(which)
        weights, y = self._stored(WEIGHTS).copy(), self._stored(TRACE)
        live = np.flatnonzero(y)
        weights[live] += np.outer(y[live], self._offset)
        return weights

    def __setitem__(self, which: int, vector: Vector) -> None:
        if which == TRACE:
            super().__setitem__(which, vector)
        else:
            self._stored(WEIGHTS)[:], self._offset[:] = vector.reshape(len(vector), -1), 0.0

    def values(self, rows: Rows) -> Matrix:
        d, m = self._shape
        return (rows @ self.columns[:d])[:, :m] + np.outer(rows @ self._stored(TRACE), self._offset)

    def _unhitch(self, live: Indices) -> None:
        self._stored(WEIGHTS)[live] += np.outer(self._stored(TRACE)[live], self._offset)
        self._offset[:] = 0.0


@in_place
def find_errors(w: SignalWeights, e: Lazy, t: int, d: Row) -> None:
    """δ ← r − Wᵀd."""
    (values, columns, start, stop), overlap = d, 0.0
    for signal in range(np.uint64(w.rewards.shape[1])):
        w.work[ERRORS, signal] = w.rewards[t, signal]
    for entry in range(np.uint64(start), np.uint64(stop)):
        j = column_of(columns, entry)
        add_row(w.work, ERRORS, -values[entry], w.stored, j)
        overlap += values[entry] * e.vectors[TRACE, j]
    add_row(w.work, ERRORS, -overlap, w.work, OFFSETS)


@in_place
def add_outer_row(w: SignalWeights, factor: float, x: Row, which: int) -> None:
    """U += factor·x·work[which]ᵀ."""
    values, columns, start, stop = x
    for entry in range(np.uint64(start), np.uint64(stop)):
        add_row(w.stored, column_of(columns, entry), factor * values[entry], w.work, which)


@in_place
def unhitch(w: SignalWeights, e: Lazy) -> None:
    """Move yoᵀ into U, so that y may be rescaled or replaced."""
    n_live = int(e.factors[BOOKS, N_LIVE])
    for position in range(len(e.is_live) if n_live == ALL else n_live):
        j = position if n_live == ALL else int(e.live[position])
        add_row(w.stored, j, e.vectors[TRACE, j], w.work, OFFSETS)
    for signal in range(np.uint64(w.work.shape[1])):
        w.work[OFFSETS, signal] = 0.0


@in_place
def accumulate_shared(w: SignalWeights, e: Lazy, decay: float, factor: float, x: Row) -> None:
    """e ← decay·e + factor·x, and W stays as it is."""
    scale = e.factors[TRACE, SCALE] * decay
    if in_range(scale):
        add_outer_row(w, -factor / scale, x, OFFSETS)
    else:
        unhitch(w, e)
    accumulate(e, decay, factor, x)


@in_place
def correct_errors(w: SignalWeights, e: Lazy, factor: float) -> float:
    """W += factor·eδᵀ. Returns Σ|δ|."""
    add_row(w.work, OFFSETS, factor * e.factors[TRACE, SCALE], w.work, ERRORS)
    size = 0.0
    for signal in range(np.uint64(w.work.shape[1])):
        size += abs(w.work[ERRORS, signal])
    return size
