"""LSTD-Q (Lagoudakis and Parr, 2003): LSTD on features of a state and an action.

    A = Σ f(f − γ′f′)ᵀ + I/ξ        θ = A⁻¹Σ f r        with f = φ(s, a) and f′ = φ(s′, π(s′))

The sums are linear in the steps, so a new policy costs only the steps whose next action it changes.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.checks import canonical_name, keyword_options, positive, require_memory
from sketch_pe.core.numerics.products import add_outer, take_padded
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.numerics.solving import solve_square
from sketch_pe.core.rows import Rows, SparseRows, public_rows, take_columns, visited_columns
from sketch_pe.core.transitions import Chunk
from sketch_pe.core.types import Options
from sketch_pe.evaluation.ope.factors import Factors

LEAST_SQUARES = ("lstd", "lstd-l", "lstd-p", "lstd-krylov", "tlstd", "brm")
# A piece of about this many feature entries stays in cache between its copy and its product.
PIECE_ENTRIES = 2**15
# Sparse rows go this many multiplications at a time, so that Ctrl-C is heard.
SPARSE_PRODUCTS = 2**26
FEWEST_STEPS = 256
# A table with more pairs of a state and an action is solved as a sparse system.
MOST_DENSE_PAIRS = 512


class Samples(NamedTuple):
    """Step t takes `action[t]`, and goes from `rows[source[t]]` to the next row."""

    rows: Rows
    source: Indices
    action: NDArray[Any]
    reward: Vector
    discount: Vector
    # φ, from some of the rows and an action for each.
    basis: Callable[[Rows, NDArray[Any]], Rows]
    # How much each step counts, where the rows are dense. By default all count alike.
    weight: Vector | None = None


@dataclass(frozen=True)
class Blocks:
    """φ(s, a) is the state's features in the block of action a, counted from 0."""

    n_actions: int

    def __call__(self, rows: Rows, actions: Indices) -> SparseRows:
        d = rows.shape[1]
        if isinstance(rows, SparseRows):
            packed = rows.tocsr()
            data, bounds = packed.data, packed.indptr.astype(np.int64)
            columns = packed.indices + np.repeat(d * actions, np.diff(bounds))
        else:
            data, bounds = rows.ravel(), d * np.arange(len(rows) + 1)
            columns = (d * actions[:, None] + np.arange(d)).ravel()
        width = self.n_actions * d
        return SparseRows(data, columns.astype(np.uint32), bounds[:-1], bounds[1:], width)


@dataclass(frozen=True)
class NamedLearner:
    """A least-squares learner by name. Every learner that it makes has the same sketch."""

    name: str
    options: Mapping[str, Any]
    seed: int

    @classmethod
    def checked(cls, agent: str, options: Options | None, seed: int) -> Self:
        if not (options is None or isinstance(options, Mapping)):
            raise ValueError(f"agent_kwargs must be a dict such as {{'k': 100}}, not {options!r}.")
        name = canonical_name("least-squares agent", agent, LEAST_SQUARES)
        solver = cls(name, options or {}, seed)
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


class LSTDQ:
    """θ for one policy after another on the same samples, by any least-squares learner."""

    def __init__(self, samples: Samples, solver: NamedLearner) -> None:
        self._samples, self._solver = samples, solver
        self._last: tuple[Learner, NDArray[Any]] | None = None
        self._blocks: _BlockSums | _TableSums | None = None
        self._taken = None
        rows, source, action, _, _, basis, _ = samples
        if not isinstance(basis, Blocks):
            self._taken = basis(rows[source], action)
        elif solver.name == "lstd":
            xi = solver.options.get("xi")
            xi = _default_xi(rows) if xi is None else positive("xi", xi)
            is_table = isinstance(rows, SparseRows) and len(rows.parts[0]) == len(rows)
            is_large = is_table and basis.n_actions * rows.shape[1] > MOST_DENSE_PAIRS
            self._blocks = (
                _TableSums(samples, xi) if is_large else _BlockSums(samples, basis.n_actions, xi)
            )

    def solve(self, following: NDArray[Any]) -> Vector:
        """θ for the policy that takes `following[t]` after step t."""
        if self._blocks:
            return self._blocks.solve(following)
        rows, source, action, _, _, basis, _ = self._samples
        learner, before = self._last or (None, following)
        steps = np.flatnonzero((before != following).reshape(len(source), -1).any(axis=1))
        if isinstance(learner, LeastSquares) and 2 * len(steps) < len(source):
            # A step with ρ = −1 takes back exactly what it added.
            self._feed(learner, steps, before, -1.0)
        else:
            learner = self._solver.make(basis(rows[:1], action[:1]).shape[1])
            steps = np.arange(len(source))
        self._feed(learner, steps, following, 1.0)
        self._last = learner, following
        return learner.weights

    def _feed(self, learner: Learner, steps: Indices, following: NDArray[Any], rho: float) -> None:
        rows, source, action, reward, discount, basis, weight = self._samples
        taken = self._taken
        for piece in _pieces(steps, _piece_steps(rows if taken is None else taken)):
            x = basis(rows[source[piece]], action[piece]) if taken is None else taken[piece]
            x_next = basis(rows[source[piece] + 1], following[piece])
            first = np.ones(len(x), bool)
            ratios = rho * (first if weight is None else weight[piece])
            learner.learn(Chunk(x, reward[piece], discount[piece], x_next, first, ratios))


def require_square(size: int) -> None:
    """Room for the matrix of exact LSTD-Q, and for the copies that solving makes."""
    what = f"lstd with a {size:,} × {size:,} matrix"
    require_memory(32 * size**2, what, "Use fewer features, lstd-krylov or lstd-l.")


class _TableSums:
    """A table's A is as sparse as the MDP, and is quickly made afresh."""

    def __init__(self, samples: Samples, xi: float) -> None:
        self._samples, self._xi = samples, xi
        self._taken: Any = public_rows(samples.basis(samples.rows[samples.source], samples.action))

    def solve(self, following: Indices) -> Vector:
        rows, source, _, reward, discount, basis, _ = self._samples
        onward = sparse.diags_array(discount) @ public_rows(basis(rows[source + 1], following))
        matrix, target = self._taken.T @ (self._taken - onward), reward @ self._taken
        return Factors(matrix, np.full(len(target), 1 / self._xi)).solve(target)


class _BlockSums:
    """The fast form: steps with the same (a, a′) touch one d × d block of A, by one product."""

    def __init__(self, samples: Samples, n: int, xi: float) -> None:
        self._samples, self._visited = samples, visited_columns(samples.rows)
        self._rows: Any = public_rows(take_columns(samples.rows, self._visited))
        d = len(self._visited)
        require_square(n * d)
        self._xi, self._matrix = xi, np.zeros((n, d, n, d))
        # Until the first solve, no step has a next action.
        self._following = np.full(len(samples.source), -1)
        where, shape = (samples.action, samples.source), (n, len(samples.rows))
        reward = samples.reward if samples.weight is None else samples.weight * samples.reward
        sums = sparse.coo_array((reward, where), shape) @ self._rows
        self._target = (sums if isinstance(sums, np.ndarray) else sums.toarray()).ravel()
        for steps in _groups(np.arange(len(samples.source)), samples.action):
            action = samples.action[steps[0]]
            self._matrix[action, :, action] = self._products(steps, 0)

    def solve(self, following: Indices) -> Vector:
        rows, _, action, _, discount, _, _ = self._samples
        n, before, self._following = len(self._matrix), self._following, following
        changed = np.flatnonzero((before != following) & (discount > 0))
        keys = (action[changed] * (n + 1) + before[changed] + 1) * n + following[changed]
        for steps in _groups(changed, keys):
            t = steps[0]
            # Every step that does not end has the same discount.
            block = discount[t] * self._products(steps, 1)
            self._matrix[action[t], :, following[t]] -= block
            if before[t] >= 0:
                self._matrix[action[t], :, before[t]] += block
        target, weights = self._target, np.zeros((n, rows.shape[1]))
        solution = solve_square(self._matrix.reshape(len(target), len(target)), target, [self._xi])
        weights[:, self._visited] = solution.reshape(n, -1)
        return weights.ravel()

    def _products(self, steps: Indices, offset: int) -> Any:
        """The sum over `steps` of the outer product of each one's row and that `offset` later."""
        rows, source, weight = self._rows, self._samples.source, self._samples.weight
        if not isinstance(rows, np.ndarray):
            size = max(SPARSE_PRODUCTS // (rows.nnz // rows.shape[0] + 1) ** 2, FEWEST_STEPS)
            parts = _pieces(source[steps], size)
            return sum((rows[part].T @ rows[part + offset]).toarray() for part in parts)
        d = rows.shape[1]
        total, touched = aligned_zeros(d, d), np.empty(d, bool)
        for piece in _pieces(steps, _piece_steps(rows)):
            x = take_padded(rows, left := source[piece])
            right = take_padded(rows, left + offset) if offset or weight is not None else x
            if weight is not None:
                x *= weight[piece, None]
            add_outer(total, touched, x, right)
        return total[:, :d]


def _groups(steps: Indices, keys: Indices) -> list[Indices]:
    """`steps`, split by their keys."""
    if not len(steps):
        return []
    # NumPy sorts keys of up to 16 bits by radix, in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    return np.split(steps[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _default_xi(rows: Rows) -> float:
    """LSTD's own: 1/‖x‖², from the first row that is not zero."""
    norms = ((public_rows(rows[t : t + 1]) ** 2).sum() for t in range(len(rows)))
    return float(1 / next(filter(None, norms), 1.0))


def _piece_steps(rows: Rows) -> int:
    entries = len(rows.parts[0]) // len(rows) if isinstance(rows, SparseRows) else rows.shape[1]
    return max(PIECE_ENTRIES // max(entries, 1), FEWEST_STEPS)


def _pieces(steps: Indices, size: int) -> Iterator[Indices]:
    return (steps[start : start + size] for start in range(0, len(steps), size))
