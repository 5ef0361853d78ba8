"""ATD's step for many signals, with W = U + BᵀC. A signal adds O(active features + k) to it."""

import numpy as np

from sketch_pe.agents.engine.rules import Learned, Transition, step_rule
from sketch_pe.agents.engine.signals import (
    ERRORS,
    SPARE,
    accumulate_shared,
    add_outer_row,
    correct_errors,
    find_errors,
)
from sketch_pe.agents.engine.step_schedule import TRACE_SUM, damping, scheduled
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import Constant, in_place
from sketch_pe.core.numerics.simd import LANES, fma, load, store, zeros

# Vectors of signals whose part of C is read and then changed while it is in the first-level cache.
TILE = 4


@in_place
def _move_tile(
    c: Matrix,
    work: Matrix,
    moves: tuple[Matrix, Matrix, Vector, Matrix],
    t: int,
    at: int,
    n: Constant,
) -> None:
    """δ −= Cᵀprobe and κ = Cᵀdirection, and then C += turn·κᵀ + gain·direction·δᵀ."""
    (probe, direction, gain, turn), now = moves, np.uint64(t)
    delta, kappa = load(work, ERRORS, at, n), zeros(n)
    for j in range(np.uint64(len(c))):
        row = load(c, j, at, n)
        delta, kappa = fma(-probe[now, j], row, delta), fma(direction[now, j], row, kappa)
    store(work, ERRORS, at, delta)
    store(work, SPARE, at, kappa)
    delta = fma(gain[now], delta, zeros(n))
    for j in range(np.uint64(len(c))):
        store(c, j, at, fma(turn[now, j], kappa, fma(direction[now, j], delta, load(c, j, at, n))))


@step_rule
def accelerated_signals_step(learned: Learned, step: Transition) -> float:
    """As `accelerated_step` with a basis that learns, and a δ for each signal."""
    _, e, _, (u, (c, probe, direction, gain, turn, schedule, sums, targets)) = learned
    find_errors(u, e, step.t, step.d)
    moves, width = (probe, direction, gain, turn), c.shape[1]
    tiled = width - width % (TILE * LANES)
    for at in range(0, tiled, TILE * LANES):
        _move_tile(c, u.work, moves, step.t, at, TILE)
    for at in range(tiled, width, LANES):
        _move_tile(c, u.work, moves, step.t, at, 1)
    add_outer_row(u, -1.0, step.d, SPARE)
    x = scheduled(step, schedule, sums) if len(schedule) else step.x
    trace_sum = sums[TRACE_SUM] if len(schedule) else 0.0
    for signal in range(np.uint64(len(targets))):
        targets[signal] += trace_sum * u.rewards[step.t, signal]
    accumulate_shared(u, e, step.rho * step.c * step.lambda_, step.rho, x)
    return correct_errors(u, e, step.alpha / (damping(step, e) if len(schedule) else 1.0))
