import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.history import History, weighted_errors
from sketch_pe.agents.engine.stream import DIFFERENCE_NORM, DISCOUNT, Block
from sketch_pe.agents.engine.system import Centre
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count, positive, require_memory
from sketch_pe.core.rows import Rows, SparseRows, as_rows, public_rows
from sketch_pe.core.state import Saved, State
from sketch_pe.core.transitions import Chunk

# GMRES restarts after this many passes, or sooner if its basis would hold this many numbers.
RESTART, BASIS_ENTRIES = 300, 2**26
# A solve that ends with more than this share of its residual has not found the values.
UNSOLVED = 0.1
# The default ξ is this over the mean of ‖d‖², which is the scale of A. Where states barely change,
# that mean counts as this share of ‖x‖².
RIDGE_SCALE, LEAST_CHANGE = 5.0, 0.01


class Solution(NamedTuple):
    weights: Vector
    residual: float
    passes: int


class MatrixFreeLSTD(Learner):
    """LSTD(λ) with no d × d matrix: GMRES on (A + I/ξ)w = b, through the stored transitions.

    Memory grows with the data: 12 bytes for each sparse entry, or 8 for each dense one. A read
    after new data starts from the last weights, and each of its passes costs O(entries stored).

    Each solve starts from the last, so when it is read can move its weights within `tolerance`. It
    warns if over 10% of the residual is left. It has no preconditioner, because a sketch of A saves
    less time than it takes. An update is refused if twice the stored data would pass the memory
    limit: with 48 tilings, 8 GiB admits 6.8 million steps. A solve takes up to 512 MiB more, or 20
    numbers for each visited feature.
    """

    name = "lstd-krylov"
    shared_option = "xi"

    def __init__(
        self,
        n_features: int,
        *,
        lambda_: float = 0.7,
        trace: str = "accumulating",
        xi: float | None = None,
        tolerance: float = 1e-3,
        max_passes: int = 300,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        require_memory(24 * self.n_features, f"{n_features:,} weights", "Hash into fewer features.")
        self.tolerance = positive("tolerance", tolerance)
        self.max_passes = count("max_passes", max_passes, least=4)
        self._xi = None if xi is None else positive("xi", xi)
        self._history, self._squared_differences = History(self.n_features), 0.0
        self._checked_bytes, self._centre = 0, Centre(self.n_features) if xi is None else None
        self._current: Matrix | None = None
        self.branch([xi])

    @property
    def residual(self) -> float:
        """‖b − (A + I/ξ)w‖/‖b‖ for the current weights."""
        with self.lock:
            self._weights()
            return self._solutions[0].residual

    @property
    def passes(self) -> int:
        """The passes through the data that the latest solve took."""
        with self.lock:
            self._weights()
            return self._solutions[0].passes

    def learn(self, chunk: Chunk, streams: Indices | None = None) -> None:
        self._check_width(chunk.x)
        self._require_room(chunk.x)
        super().learn(chunk, streams)

    def block_size(self, rows: Rows) -> int:
        return 4096 if isinstance(rows, SparseRows) else 256

    def _apply(self, block: Block) -> None:
        self._require_room(block.x)
        self._squared_differences += float(block.scalars[:, DIFFERENCE_NORM].sum())
        if self._centre:
            self._centre.add(block)
        self._history.add(_as_accumulating(block) if self._replacing else block)
        self._current = None

    @property
    def ignores_order(self) -> bool:
        return True

    def _require_room(self, x: Rows) -> None:
        needed = self._history.bytes_with(x)
        # Asking the system costs more than a step does, so ask for each 1% of growth.
        if needed > 1.01 * self._checked_bytes:
            # Growing an array holds it twice, for a moment.
            require_memory(
                2 * needed,
                f"{self.name} keeps every transition, and {self.stream.steps + len(x):,} steps",
                "Use fewer steps, or atd-l, whose memory does not grow with them.",
            )
            self._checked_bytes = needed

    def branch(self, values: Sequence[float | None]) -> None:
        self._branches = [None if value is None else positive("xi", value) for value in values]
        self._solutions = [Solution(np.zeros(self.n_features), 0.0, 0) for _ in values]
        self._current = None

    def branch_weights(self) -> Matrix:
        if self._current is None:
            self._solutions = [
                self._solve(xi, last.weights)
                for xi, last in zip(self._branches, self._solutions, strict=True)
            ]
            self._current = np.array([each.weights for each in self._solutions]).T
        return self._current

    def _default_xi(self) -> float:
        stream = self.stream.export()
        change = self._squared_differences / max(stream["steps"], 1)
        scale = max(change, LEAST_CHANGE * stream["first_norm"]) or 1.0
        return float(np.clip(RIDGE_SCALE / scale, 1e-300, 1e300))

    def _weights(self) -> Vector:
        stale, weights = self._current is None, self.branch_weights()[:, 0]
        _, residual, passes = self._solutions[0]
        if stale and residual > max(UNSOLVED, self.tolerance):
            warnings.warn(
                f"{self!r} stopped after {passes:,} passes with {residual:.0%} of its residual "
                "left. Raise max_passes, or use a smaller xi.",
                RuntimeWarning,
                stacklevel=4,
            )
        return weights

    def _solve(self, given: float | None, last: Vector) -> Solution:
        history, xi = self._history, given or self._default_xi()
        steps = (history.table.rows, history.source, history.scalars)
        errors = functools.partial(weighted_errors, *steps, lanes=history.lanes)
        visited, weights, used = history.table.visited, np.zeros(self.n_features), 1
        target = errors(weights[visited], self.lambda_, 1.0)
        if given is None and self._centre:
            sums, ones, used = np.zeros((2, self.n_features)), np.ones(len(visited)), 2
            sums[:, visited] = target, -errors(ones, self.lambda_, 0.0)
            weights = self._centre.weights(*sums)
            target -= (weights * sums[1])[visited]
        start = last[visited] - weights[visited]

        def product(weights: Vector) -> Vector:
            return weights / xi - errors(weights, self.lambda_, 0.0)

        found = solve(product, target, start, self.tolerance, self.max_passes - used)
        weights[visited] += found.weights
        return Solution(weights, found.residual, found.passes + used)

    def options(self) -> dict[str, object]:
        limits = {"tolerance": self.tolerance, "max_passes": self.max_passes}
        return super().options() | {"xi": self._xi} | limits

    def _state(self) -> State:
        solved = {"residual": self.residual, "passes": self.passes}
        solved |= self._centre.export() if self._centre else {}
        return solved | {
            "squared_differences": self._squared_differences,
            "transitions": self._history.export(),
        }

    def _restore(self, saved: Saved) -> None:
        self._squared_differences = saved.number("squared_differences", least=0)
        self._history.restore(saved.part("transitions"))
        weights = saved.array("weights", (self.n_features,))
        residual, passes = (saved.number(name, least=0) for name in ("residual", "passes"))
        self._centre = self._centre and self._centre.restored(saved)
        self._solutions = [Solution(weights, residual, int(passes))]
        self._current = weights[:, None]


def _as_accumulating(block: Block) -> Block:
    """The history finds d from x and γ′x′, so rows that replace x need γ′x′ = x − d to match."""
    difference = public_rows(block.difference)[:, : block.x.shape[1]]
    scalars = block.scalars.copy()
    scalars[:, DISCOUNT] = 1.0
    x_next = as_rows("x_next", public_rows(block.x) - difference)
    return block._replace(x_next=x_next, scalars=scalars)


def solve(
    product: Callable[[Vector], Vector],
    target: Vector,
    start: Vector,
    tolerance: float,
    max_passes: int,
) -> Solution:
    """Restarted GMRES from `start`, within `max_passes` calls of `product`. NaN on overflow."""
    n, size, passes = len(target), float(np.linalg.norm(target)), 0
    if size == 0:
        return Solution(np.zeros(n), 0.0, 0)

    def counted(vector: Vector) -> Vector:
        nonlocal passes
        passes += 1
        return product(vector)

    weights, error, left = np.zeros(n), target, 1.0
    if start.any() and np.linalg.norm(warm := target - counted(start)) < size:
        weights, error, left = start, warm, float(np.linalg.norm(warm)) / size
    operator: Any = LinearOperator((n, n), counted, dtype=np.float64)
    # Each cycle ends with two passes that measure its residual, SciPy's and ours.
    while math.isfinite(size) and left > tolerance and passes + 2 < max_passes:
        length = min(RESTART, max(BASIS_ENTRIES // n, 20), max_passes - passes - 2)
        step, _ = gmres(operator, error, rtol=tolerance / left, restart=length, maxiter=1)
        weights, before = weights + step, left
        error = target - counted(weights)
        left = float(np.linalg.norm(error)) / size
        if not left < before:
            break
    overflowed = not math.isfinite(size * left)
    return Solution(weights + np.nan if overflowed else weights, left, passes)
