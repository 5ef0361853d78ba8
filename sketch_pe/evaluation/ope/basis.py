"""φ(s, a) = [x(s), ψ(a) ⊗ the first of x(s)], and its choice from the log alone.

All actions share the first part, so one that was never tried falls back on its state's value.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.rows import public_rows
from sketch_pe.core.spaces import Space, n_states, points
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.features.base import Features
from sketch_pe.features.defaults import MAX_TABLE_STATES
from sketch_pe.features.landmarks import Landmarks, LandmarkSample
from sketch_pe.features.one_hot import OneHot

MOST_CENTRES, FEWEST_CENTRES, STEPS_A_CENTRE = 384, 24, 16
# The columns for the main and for the fine terms of the action, for each centre.
MAIN_COLUMNS, FINE_COLUMNS = 1.5, 0.25
# A smaller scale is a stronger ridge: an action's effect is expected to be less than a state's.
MAIN_SCALE, FINE_SCALE = 0.4, 0.2
# A table is used for vectors of whole numbers only if its states have this many steps each.
STEPS_A_STATE = 5
PILOT_CENTRES, PILOT_ROUNDS, PILOT_RIDGE = 160, 2, 0.03
# A learned metric must leave at most this share of the even one's held-out squared TD error.
METRIC_GAIN = 0.6


def is_sparse(rows: object) -> bool:
    return not isinstance(rows, np.ndarray)


@dataclass(frozen=True)
class PairBasis:
    """Rows are arrays, or SciPy's sparse arrays where the state's features are sparse.

    Attributes:
        main, fine: How many of the state's features each term of that kind multiplies.
        is_approximate: False where the features can hold any function of the log's states.
    """

    features: Features
    terms: ActionTerms
    main: int
    fine: int
    is_approximate: bool = True

    @classmethod
    def crossing(cls, features: Features, terms: ActionTerms) -> Self:
        """Every feature with every term."""
        width = features.n_features + isinstance(features, OneHot)
        return cls(features, terms, width, width, not isinstance(features, OneHot))

    @property
    def is_table(self) -> bool:
        return isinstance(self.features, OneHot)

    @property
    def is_fitted(self) -> bool:
        """Whether the features are nested, so that the first of them are a coarser set."""
        return isinstance(self.features, Landmarks) and self.is_approximate

    @property
    def n_shared(self) -> int:
        """A table gains a constant, so that a state seldom seen falls back on the mean."""
        return self.features.n_features + self.is_table

    @property
    def n_features(self) -> int:
        return self.n_shared + self.terms.n_main * self.main + self.terms.n_fine * self.fine

    @property
    def scales(self) -> Vector:
        """Of each term of the action."""
        return np.repeat([MAIN_SCALE, FINE_SCALE], [self.terms.n_main, self.terms.n_fine])

    def states(self, observations: Any, *, exactly: bool = False) -> Any:
        if isinstance(self.features, Landmarks) and self.is_approximate and not exactly:
            return self.features.encode_roughly(observations)
        rows: Any = public_rows(self.features.encode(observations))
        if self.is_table:
            return sparse.hstack([sparse.csr_array(np.ones((rows.shape[0], 1))), rows], "csr")
        return rows

    def pairs(self, x: Any, terms: Matrix) -> Any:
        """φ from rows of `states`, and for each the terms of an action, or their mean."""
        n_main, n, m = self.terms.n_main, x.shape[0], self.n_shared
        scaled = (terms * self.scales).astype(x.dtype)
        if is_sparse(x):
            cells = x.tocoo()
            products = cells.data[:, None] * np.hstack([np.ones((n, 1)), scaled])[cells.row]
            entry, term = np.nonzero(products)
            where = (cells.row[entry], term * m + cells.col[entry])
            return sparse.csr_array((products[entry, term], where), (n, self.n_features))
        rows = np.empty((n, self.n_features), x.dtype)
        rows[:, :m] = x
        for part, width in (scaled[:, :n_main], self.main), (scaled[:, n_main:], self.fine):
            block = rows[:, m : (m := m + part.shape[1] * width)].reshape(n, part.shape[1], width)
            np.multiply(part[:, :, None], x[:, None, :width], out=block)
        return rows

    def within(self, size: int, observations: Any) -> Self | None:
        """This basis, or one with fewer products, in which about `size` columns are in use."""
        x = self.states(
            observations[:2048] if self.features.row_entries < 4096 else observations[:2]
        )
        if is_sparse(x):
            fits = len(np.unique(x.indices)) * self.n_features <= size * self.n_shared
            return self if fits or self.is_table else None
        width = (size - self.n_shared) // (self.terms.n_main + self.terms.n_fine)
        if width >= self.n_shared:
            return self
        return (
            replace(self, main=width, fine=width) if 2 * self.n_shared <= size and width else None
        )

    def folded(self, weights: Vector) -> Vector:
        """Weights on the rows of `states`, as weights on `features`."""
        return weights[1:] + weights[0] if self.is_table else weights

    def sources(self) -> tuple[Indices, Vector]:
        """The state's feature that each column comes from, and its depth, 0 to 1, in its block."""
        widths = [self.n_shared] + [self.main] * self.terms.n_main + [self.fine] * self.terms.n_fine
        feature = np.concatenate([np.arange(width) for width in widths])
        return feature, feature / np.repeat(widths, widths)

    def export(self) -> State:
        widths = {"main": self.main, "fine": self.fine}
        return widths | {"terms": self.terms.export(), "is_approximate": self.is_approximate}

    @classmethod
    def rebuild(cls, saved: Saved, features: Features) -> Self:
        main, fine = (count(name, saved.value(name)) for name in ("main", "fine"))
        is_approximate = saved.value("is_approximate", bool)
        basis = cls(features, ActionTerms.rebuild(saved.part("terms")), main, fine, is_approximate)
        if max(main, fine) > basis.n_shared:
            raise saved.error("main", "is wider than the features")
        return basis


def default_basis(
    space: Space, terms: ActionTerms, sample: Experience, steps: int, gamma: float, seed: int | None
) -> PairBasis:
    """A table where states recur, and else kernel features, as many as `steps` can support."""
    seen = sample.origins()
    if isinstance(space, Discrete) or (
        n_states(space) <= MAX_TABLE_STATES
        and STEPS_A_STATE * len(np.unique(points(space, seen), axis=0)) <= steps
    ):
        return PairBasis.crossing(OneHot(space), terms)
    states = LandmarkSample(space, seen, seed)
    size = int(np.clip(steps // STEPS_A_CENTRE, FEWEST_CENTRES, MOST_CENTRES))
    features = states.features(size, _metric(states, sample, gamma, min(size, PILOT_CENTRES)))
    # Where every state is a centre, the features are a table, and each action needs all of it.
    is_approximate = features.n_features > size
    most = features.n_features // 3 if is_approximate else features.n_features
    main = int(np.clip(MAIN_COLUMNS * max(size, 64) / terms.n_main, 1, most))
    fine = int(np.clip(FINE_COLUMNS * max(size, 64) / max(terms.n_fine, 1), 1, main))
    return PairBasis(features, terms, main, fine, is_approximate)


def _metric(states: LandmarkSample, sample: Experience, gamma: float, size: int) -> Matrix | None:
    """Long where the logger's value changes, if that foretells steps that were held out."""
    if states.even_metric.shape[1] < 2 or sample.steps < 8 * size:
        return None
    held = np.arange(sample.steps) % 4 == 0
    left, reached = sample.origins(), picked(sample.observations, sample.source + 1)
    metrics: list[Matrix | None] = [None]
    errors = []
    for _ in range(PILOT_ROUNDS + 1):
        pilot = states.features(size, metrics[-1])
        x = pilot.encode_roughly(left).astype(float)
        change = x - sample.discount(gamma)[:, None] * pilot.encode_roughly(reached)
        matrix = x[~held].T @ change[~held] + PILOT_RIDGE * np.eye(pilot.n_features)
        weights = np.linalg.solve(matrix, sample.reward[~held] @ x[~held])
        errors.append(np.mean((sample.reward[held] - change[held] @ weights) ** 2))
        metrics.append(states.metric_along(pilot, weights, 0.25))
    best = int(np.argmin(errors))
    return metrics[best] if errors[best] < METRIC_GAIN * errors[0] else None
