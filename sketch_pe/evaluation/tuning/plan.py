"""Which learner suits a problem's size and the memory at hand, and how to try its settings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.rows import SparseRows, public_rows
from sketch_pe.evaluation.tuning.arnoldi import Arnoldi
from sketch_pe.evaluation.tuning.factoring import Factoring, strong_directions
from sketch_pe.evaluation.tuning.folds import Folds
from sketch_pe.evaluation.tuning.table import RunRows

# ξ‖x‖² and α‖x‖² or η‖x‖². A search starts from the middle of its grid.
RIDGES = 10 ** np.arange(-3, 5.1, 0.5)
STEP_SIZES = 3.0 ** np.arange(-4, 1)
# A direction with less energy than this share of the weakest ridge gets next to no weight.
NEGLIGIBLE = 0.01

# Past these many features, factoring a matrix is slower than the other ways.
MOST_DENSE, MOST_SPARSE = 2048, 512
# Sparse rows count as dense from this many entries, and this share of the features.
HEAVY_ENTRIES, HEAVY_SHARE = 256, 1 / 32
MOST_DIRECTIONS, LEAST_DIRECTIONS = 512, 64
# The share of ‖x‖² that those directions must hold to stand for the features.
ENOUGH_ENERGY = 0.75
PROBES = 64

# The bytes that tuning and learning hold for each entry of a d × d matrix, of a k × d basis and
# of the rows, and for each feature.
PER_SQUARE, PER_BASIS, PER_ENTRY, PER_KRYLOV_FEATURE, PER_SKETCHED_FEATURE = 128, 40, 28, 1536, 1200

# From the value of a plan's `option` to a row of weights for each fold.
Path = Callable[[float], Matrix]


class Plan(NamedTuple):
    """`table` holds the rows that are tuned on: the features, times `basis` if there is one."""

    agent: str
    option: str
    grid: list[float]
    table: RunRows
    path: Callable[[Folds, float], Path]
    basis: Matrix | None = None
    # Whether the features are a table of states, and whether they were fitted to the data.
    exact: bool = False
    fitted: bool = False

    def fixed_options(self) -> dict[str, Any]:
        return {"sketch": self.basis.T} if self.agent == "lstd-p" and self.basis is not None else {}


class Needs(NamedTuple):
    """What the learner must do: go on past the steps that are tuned on, take signals, or forget."""

    goes_on: bool
    n_signals: int
    forgets: bool


def plan(table: RunRows, source: Indices, needs: Needs, budget: float, seed: int) -> Plan:
    """The first that suits and fits in `budget` bytes: lstd, lstd-p, lstd-krylov, atd-l, td.

    lstd-krylov keeps every step, so it is not for a run that goes on past those in `table`.
    Neither it nor lstd-p takes several signals or forgets.
    """
    is_plain = needs.n_signals == 1 and not needs.forgets
    may_keep_steps = is_plain and not needs.goes_on
    probes = table[source[np.linspace(0, len(source) - 1, PROBES).astype(np.int64)]]
    rows, d = public_rows(probes), table.n_features
    entries, scale = rows.size / PROBES, float((rows * rows).sum() / PROBES)
    scale = scale if 1e-290 < scale < 1e290 else 1.0
    ridges, floor = rounded(RIDGES / scale), NEGLIGIBLE * scale / RIDGES[-1]
    is_light = isinstance(probes, SparseRows) and entries < max(HEAVY_ENTRIES, HEAVY_SHARE * d)
    row_bytes, half = PER_ENTRY * entries * len(table), budget / 2

    def factoring(agent: str, basis: Matrix | None) -> Plan:
        tuned_on = table if basis is None else table.rotated(basis)
        if (row_bytes if tuned_on.is_sparse else 8 * len(table) * tuned_on.n_features) <= half:
            tuned_on.hold()
        return Plan(agent, "xi", ridges, tuned_on, Factoring, basis)

    if (
        d <= (MOST_SPARSE if is_light and may_keep_steps else MOST_DENSE)
        and PER_SQUARE * d * d <= half
    ):
        if d <= 2 * LEAST_DIRECTIONS or is_light:
            return factoring("lstd", None)
        basis = strong_directions(table, source, d, floor)
        return factoring("lstd", basis if basis.shape[1] < 0.8 * d else None)

    most_visited = min(d, entries * len(table))
    krylov_bytes = max(row_bytes, PER_KRYLOV_FEATURE * most_visited + 80 * d)
    krylov_fits = krylov_bytes <= half and may_keep_steps
    k = int(min(MOST_DIRECTIONS, half / (PER_BASIS * d), (half / PER_SQUARE) ** 0.5))
    if is_plain and not is_light and k >= LEAST_DIRECTIONS:
        basis = strong_directions(table, source, k, floor)
        if not krylov_fits or np.square(probes @ basis).sum() >= ENOUGH_ENERGY * scale * PROBES:
            return factoring("lstd-p", basis)
    if krylov_fits:
        return Plan("lstd-krylov", "xi", ridges, table, partial(Arnoldi, room=half))

    sketches = needs.forgets or PER_SKETCHED_FEATURE * d <= budget
    agent, option = ("atd-l", "eta") if sketches else ("td", "alpha")
    sizes = rounded(STEP_SIZES / scale)
    path = partial(SteppedPath, agent=agent, step_sizes=sizes, seed=seed)
    return Plan(agent, option, sizes, table, path)


class SteppedPath:
    """A learner that steps its weights, run without each fold. One run follows every step size.

    `step_sizes` must rise: a run is given up once the first of them has diverged.
    """

    def __init__(
        self, folds: Folds, lambda_: float, agent: str, step_sizes: Sequence[float], seed: int
    ) -> None:
        self._step_sizes, d = list(step_sizes), folds.table.n_features
        signals = folds.data.reward.shape[1:]
        self._weights = np.full((len(step_sizes), len(folds), d, *signals), np.nan)
        # A learner follows several step sizes or several signals, but not both.
        for held_out, *signal in np.ndindex(len(folds), *signals):
            learner = make_agent(agent, d, lambda_=lambda_, seed=seed)
            learner.branch(step_sizes)
            with suppress(DivergenceError):
                for fold in (fold for fold in range(len(folds)) if fold != held_out):
                    for chunk in folds.chunks(fold):
                        learner.learn(chunk._replace(reward=chunk.reward[:, *signal].copy()))
                self._weights[:, held_out, :, *signal] = learner.branch_weights().T

    def __call__(self, step_size: float) -> Matrix:
        """A row of weights for each fold, NaN where it diverged."""
        return np.asarray(self._weights[self._step_sizes.index(step_size)])


def rounded(grid: Vector) -> list[float]:
    """So that a setting, as it is printed, is the setting that was used."""
    return [float(f"{value:.3g}") for value in grid]
