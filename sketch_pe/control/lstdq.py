"""LSTD-Q (Lagoudakis and Parr, 2003): LSTD on φ(s, a), with x′ = φ(s′, π(s′)).

φ(s, a) is the state's features in the block of action a, and zero elsewhere. The sums are linear
in the steps, so a new policy costs only the steps whose next action it changes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.control.samples import Samples
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import canonical_name, keyword_options, positive, require_memory
from sketch_pe.core.numerics.products import add_outer, take_padded
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.numerics.solving import solve_square
from sketch_pe.core.rows import Rows, SparseRows, dense_rows
from sketch_pe.core.transitions import Chunk

LEAST_SQUARES = ("lstd", "lstd-l", "lstd-p", "lstd-krylov", "tlstd", "brm")
# A piece of about this many feature entries stays in cache between its copy and its product.
PIECE_ENTRIES = 2**15
# Sparse rows go this many multiplications at a time, so that Ctrl-C is heard.
SPARSE_PRODUCTS = 2**26
FEWEST_STEPS = 256


@dataclass(frozen=True)
class Solver:
    """A least-squares learner by name. Every learner that it makes has the same sketch."""

    name: str
    options: Mapping[str, Any]
    seed: int

    @classmethod
    def checked(cls, agent: Any, options: Mapping[str, Any] | None, seed: int) -> Self:
        if not (options is None or isinstance(options, Mapping)):
            raise ValueError(f"agent_kwargs must be a dict such as {{'k': 100}}, not {options!r}.")
        solver = cls(
            canonical_name("least-squares agent", agent, LEAST_SQUARES), options or {}, seed
        )
        if solver.options.get("lambda_", 0) != 0:
            raise ValueError(
                f"lambda_ is {solver.options['lambda_']!r}, but LSPI has no traces, as its samples "
                "come from another policy. Leave it out."
            )
        return solver

    def with_xi(self, xi: float | None) -> Self:
        """With this ξ, if the learner has one and the user gave none."""
        if self.options.get("xi") is not None or "xi" not in keyword_options(AGENTS[self.name]):
            return self
        return replace(self, options={**self.options, "xi": xi})

    def make(self, n_features: int) -> Learner:
        options: dict[str, Any] = {"seed": self.seed, **self.options}
        return make_agent(self.name, n_features, **options)


class QSolver(Protocol):
    def solve(self, following: Indices) -> Matrix:
        """The (d, n_actions) weights of the policy that takes `following[t]` after step t."""


def q_solver(samples: Samples, solver: Solver) -> QSolver:
    if solver.name == "lstd":
        return BlockSums(samples, solver.options.get("xi"))
    return LearnerSums(samples, solver)


def require_square(size: int) -> None:
    """Room for the matrix of exact LSTD-Q, and for the copies that solving makes."""
    what = f"lstd with a {size:,} × {size:,} matrix"
    require_memory(32 * size**2, what, "Use fewer features, lstd-krylov or lstd-l.")


class BlockSums:
    """Exact LSTD-Q. Steps with the same (a, a′) touch one d × d block, by one matrix product."""

    def __init__(self, samples: Samples, xi: float | None) -> None:
        self._samples, self._width = samples, samples.rows.shape[1]
        self._rows, self._visited = _visited_only(samples.rows)
        n, d = samples.n_actions, len(self._visited)
        require_square(n * d)
        self._xi = _default_xi(samples.rows) if xi is None else positive("xi", xi)
        self._matrix = np.zeros((n, d, n, d))
        # Until the first solve, no step has a next action.
        self._following = np.full(len(samples.source), -1)
        where, shape = (samples.action, samples.source), (n, len(samples.rows))
        sums = sparse.coo_array((samples.reward, where), shape) @ self._rows
        self._target = (sums if isinstance(sums, np.ndarray) else sums.toarray()).ravel()
        for steps in _groups(np.arange(len(samples.source)), samples.action):
            action, left = samples.action[steps[0]], samples.source[steps]
            self._matrix[action, :, action] = _products(self._rows, left, 0)

    def solve(self, following: Indices) -> Matrix:
        _, source, action, _, discount, n = self._samples
        before, self._following = self._following, following
        changed = np.flatnonzero((before != following) & (discount > 0))
        keys = (action[changed] * (n + 1) + before[changed] + 1) * n + following[changed]
        for steps in _groups(changed, keys):
            t = steps[0]
            # Every step that does not end has the same discount.
            block = discount[t] * _products(self._rows, source[steps], 1)
            self._matrix[action[t], :, following[t]] -= block
            if before[t] >= 0:
                self._matrix[action[t], :, before[t]] += block
        target, weights = self._target, np.zeros((self._width, n))
        solution = solve_square(self._matrix.reshape(len(target), len(target)), target, [self._xi])
        weights[self._visited] = solution.reshape(n, -1).T
        return weights


class LearnerSums:
    """LSTD-Q by any least-squares learner."""

    def __init__(self, samples: Samples, solver: Solver) -> None:
        self._samples, self._solver = samples, solver
        self._last: tuple[Learner, Indices] | None = None

    def solve(self, following: Indices) -> Matrix:
        rows, source, _, _, _, n = self._samples
        learner, before = self._last or (None, following)
        steps = np.flatnonzero(before != following)
        if isinstance(learner, LeastSquares) and 2 * len(steps) < len(source):
            # A step with ρ = −1 takes back exactly what it added.
            self._feed(learner, steps, before, -1.0)
        else:
            learner, steps = self._solver.make(n * rows.shape[1]), np.arange(len(source))
        self._feed(learner, steps, following, 1.0)
        self._last = learner, following
        return np.ascontiguousarray(learner.weights.reshape(n, -1).T)

    def _feed(self, learner: Learner, steps: Indices, following: Indices, rho: float) -> None:
        rows, source, action, reward, discount, n = self._samples
        for piece in _pieces(steps, _piece_steps(rows)):
            x = _in_blocks(rows[source[piece]], action[piece], n)
            x_next = _in_blocks(rows[source[piece] + 1], following[piece], n)
            learner._learn(traceless(x, reward[piece], discount[piece], x_next, rho))


def traceless(x: Rows, reward: Vector, discount: Vector, x_next: Rows, rho: float = 1.0) -> Chunk:
    return Chunk(x, reward, discount, x_next, np.ones(len(x), bool), np.full(len(x), rho))


def _in_blocks(rows: Rows, actions: Indices, n_actions: int) -> SparseRows:
    """φ(s, a) for each row and its action."""
    d = rows.shape[1]
    if isinstance(rows, SparseRows):
        packed = rows.tocsr()
        data, bounds = packed.data, packed.indptr.astype(np.int64)
        columns = packed.indices + np.repeat(d * actions, np.diff(bounds))
    else:
        data, bounds = rows.ravel(), d * np.arange(len(rows) + 1)
        columns = (d * actions[:, None] + np.arange(d)).ravel()
    return SparseRows(data, columns.astype(np.uint32), bounds[:-1], bounds[1:], n_actions * d)


def _visited_only(rows: Rows) -> tuple[Any, Indices]:
    """The rows without the columns that sparse rows never use, and the columns that are left."""
    if not isinstance(rows, SparseRows):
        return rows, np.arange(rows.shape[1])
    packed = rows.tocsr()
    visited = np.flatnonzero(np.bincount(packed.indices))
    return packed[:, visited], visited


def _groups(steps: Indices, keys: Indices) -> list[Indices]:
    """`steps`, split by their keys."""
    if not len(steps):
        return []
    # NumPy sorts keys of up to 16 bits by radix, in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    return np.split(steps[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _products(rows: Any, left: Indices, offset: int) -> Any:
    """The sum, over i in `left`, of the outer product of rows i and i + offset."""
    if not isinstance(rows, np.ndarray):
        size = max(SPARSE_PRODUCTS // (rows.nnz // rows.shape[0] + 1) ** 2, FEWEST_STEPS)
        return sum((rows[part].T @ rows[part + offset]).toarray() for part in _pieces(left, size))
    d = rows.shape[1]
    total, touched = aligned_zeros(d, d), np.empty(d, bool)
    for piece in _pieces(left, _piece_steps(rows)):
        x = take_padded(rows, piece)
        add_outer(total, touched, x, take_padded(rows, piece + offset) if offset else x)
    return total[:, :d]


def _default_xi(rows: Rows) -> float:
    """LSTD's own: 1/‖x‖², from the first row that is not zero."""
    norms = (np.square(dense_rows(rows[t : t + 1])).sum() for t in range(len(rows)))
    return float(1 / next(filter(None, norms), 1.0))


def _piece_steps(rows: Rows) -> int:
    entries = len(rows.parts[0]) // len(rows) if isinstance(rows, SparseRows) else rows.shape[1]
    return max(PIECE_ENTRIES // max(entries, 1), FEWEST_STEPS)


def _pieces(steps: Indices, size: int) -> Iterator[Indices]:
    return (steps[start : start + size] for start in range(0, len(steps), size))
