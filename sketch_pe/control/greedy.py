"""Policy iteration with Discrete actions: LSTD-Q, then the greedy step, until nothing changes."""

import hashlib
from collections.abc import Callable

import numpy as np

from sketch_pe.control.lstdq import LSTDQ, Blocks, NamedLearner, Samples
from sketch_pe.control.result import Iterations, capped, converged
from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.numerics.jit import kernel

# An action is replaced only by one that is better by this share, so that rounding breaks no ties.
TIE = 1e-9


def iterate(
    samples: Samples,
    solver: NamedLearner,
    following: Indices,
    max_iterations: int,
    advance: Callable[[float], None] = lambda _: None,
    tolerance: float = 0.0,
) -> Iterations:
    """The weights after each iteration, from the policy that takes `following[t]` after step t."""
    rows, source, action, _, discount, basis, _ = samples
    assert isinstance(basis, Blocks)
    n_actions = basis.n_actions
    tried = np.bincount(action, minlength=n_actions) > 0

    def evaluate(following: Indices) -> tuple[Matrix, Matrix]:
        try:
            weights = sums.solve(following).reshape(n_actions, -1).T.copy()
        except DivergenceError:
            weights = np.full((rows.shape[1], n_actions), np.nan)
        return weights, _dots(rows, weights) if isinstance(rows, np.ndarray) else rows @ weights

    with np.errstate(over="ignore", invalid="ignore"):
        sums = LSTDQ(samples, solver)
        return improve_until_stable(
            evaluate, source, discount, following, tried, max_iterations, advance, tolerance
        )


def improve_until_stable(
    evaluate: Callable[[Indices], tuple[Matrix, Matrix]],
    source: Indices,
    discount: Vector,
    following: Indices,
    tried: Mask,
    max_iterations: int,
    advance: Callable[[float], None],
    tolerance: float,
) -> Iterations:
    """`evaluate` gives a policy's weights, and the value of each action at each observation.

    It has converged once the action changes after no more than the share `tolerance` of the steps.
    """
    seen, iterates = {_digest(following): 0}, list[Matrix]()
    for iteration in range(1, max_iterations + 1):
        weights, values = evaluate(following)
        if not np.isfinite(values).all():
            return _overflowed(iterates)
        iterates.append(weights)
        following, changes = _improve(values, source, discount, following, tried)
        advance(1)
        change = f"the action after {changes:,} of {len(source):,} steps"
        if changes <= tolerance * len(source):
            return converged(iterates, f"changed {change if changes else 'no action'}")
        if period := iteration - seen.setdefault(_digest(following), iteration):
            reason = f"From iteration {iteration - period} on, {period} policies take turns."
            return Iterations(iterates, "cycled", reason)
    return capped(iterates, change)


def _overflowed(iterates: list[Matrix]) -> Iterations:
    reason = f"The values overflowed in iteration {len(iterates) + 1}."
    if not iterates:
        raise DivergenceError(f"{reason} Rescale the features or the rewards, or use a smaller xi.")
    return Iterations(iterates, "stopped", reason)


def _digest(following: Indices) -> bytes:
    compact = following.astype(np.min_scalar_type(following.max()))
    return hashlib.sha256(compact.data).digest()


@kernel
def _dots(rows: Matrix, weights: Matrix) -> Matrix:
    """rows @ weights. With so few columns, BLAS takes twice as long."""
    columns, products = weights.T.copy(), np.empty((len(rows), weights.shape[1]))
    for t in range(len(rows)):
        for action in range(len(columns)):
            total = 0.0
            for j in range(rows.shape[1]):
                total += rows[t, j] * columns[action, j]
            products[t, action] = total
    return products


@kernel
def _improve(
    values: Matrix, source: Indices, discount: Vector, following: Indices, tried: Mask
) -> tuple[Indices, int]:
    """The greedy action after each step that does not end, and how many of them are new."""
    improved, changes = following.copy(), 0
    for t in range(len(source)):
        if discount[t] > 0:
            row, best = source[t] + 1, following[t]
            top = values[row, best] + TIE * abs(values[row, best]) if tried[best] else -np.inf
            for action in range(len(tried)):
                if tried[action] and values[row, action] > top:
                    best, top = action, values[row, action]
            improved[t] = best
            changes += best != following[t]
    return improved, changes
