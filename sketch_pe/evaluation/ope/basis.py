"""φ(s, a) = [x(s), ψ(a) ⊗ the first of x(s)], and the action values that it gives.

All actions share the first part, so one that was never tried falls back on its state's value.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import public_rows
from sketch_pe.core.spaces import Batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Action
from sketch_pe.evaluation.ope.parts import actions_of
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.features.base import Features
from sketch_pe.features.columns import ColumnFeatures
from sketch_pe.features.landmarks import Landmarks
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.recurring import RecurringStates
from sketch_pe.sources.policies.checking import numbered

# A NumPy matrix, or one of SciPy's sparse ones where the state's features are sparse. The same
# expressions serve both, and no static type describes what they share.
DenseOrSparse: TypeAlias = Any
Table: TypeAlias = OneHot | RecurringStates


def is_sparse(rows: DenseOrSparse) -> bool:
    return not isinstance(rows, np.ndarray)


@dataclass(frozen=True)
class PairBasis:
    """The features of a state and an action.

    Attributes:
        main, fine, coded: How many of the state's features each term of that kind multiplies.
        is_approximate: False where the features can hold any function of the log's states.
    """

    features: Features
    terms: ActionTerms
    main: int
    fine: int
    coded: int
    is_approximate: bool = True

    @classmethod
    def crossing(cls, features: Features, terms: ActionTerms) -> Self:
        """Every feature with every term."""
        width = features.n_features + (is_table := isinstance(features, Table))
        return cls(features, terms, width, width, width, not is_table)

    @property
    def is_table(self) -> bool:
        return isinstance(self.features, Table)

    @property
    def is_fitted(self) -> bool:
        """Whether the features are nested, so that the first of them are a coarser set."""
        return isinstance(self.features, Landmarks | ColumnFeatures) and self.is_approximate

    @property
    def n_shared(self) -> int:
        """A table gains a constant, so that a state seldom seen falls back on the mean."""
        return self.features.n_features + self.is_table

    @property
    def n_features(self) -> int:
        return self.n_shared + sum(len(terms) * len(columns) for terms, columns in self._products)

    @cached_property
    def _n_nested(self) -> int:
        """How many of the state's features come before any indicators of codes."""
        own = self.features
        return own.n_nested if isinstance(own, ColumnFeatures) else self.n_shared

    @cached_property
    def _products(self) -> list[tuple[range, range]]:
        """The terms of the action, and the features of the state, of each block of φ after x."""
        main, fine, own = self.terms.n_main, self.terms.n_main + self.terms.n_fine, self.features
        n_interacting = own.n_interacting if isinstance(own, ColumnFeatures) else 0
        return [
            (range(main), range(self.main)),
            (range(main, fine), range(self.fine)),
            (range(fine, len(self.terms)), range(self.coded)),
            (range(main), range(self._n_nested, self._n_nested + n_interacting)),
        ]

    @cached_property
    def acting(self) -> Indices:
        """The state's features that any term of the action multiplies."""
        return np.unique([at for terms, columns in self._products if terms for at in columns])

    def states(self, observations: Batch, *, exactly: bool = False) -> DenseOrSparse:
        features = self.features
        if isinstance(features, Landmarks | ColumnFeatures) and self.is_approximate and not exactly:
            return features.encode_roughly(observations)
        rows: DenseOrSparse = public_rows(self.features.encode(observations))
        if self.is_table:
            return sparse.hstack([sparse.csr_array(np.ones((rows.shape[0], 1))), rows], "csr")
        return rows

    def pairs(self, x: DenseOrSparse, terms: Matrix) -> DenseOrSparse:
        """φ from rows of `states`, and for each the terms of an action, or their mean."""
        n, m = x.shape[0], self.n_shared
        scaled = (terms * self.terms.scales).astype(x.dtype)
        if is_sparse(x):
            cells = x.tocoo()
            used = sparse.csr_array(np.hstack([np.ones((n, 1)), scaled]))[cells.row].tocoo()
            where = (cells.row[used.row], used.col * np.int64(m) + cells.col[used.row])
            return sparse.csr_array((cells.data[used.row] * used.data, where), (n, self.n_features))
        rows = np.empty((n, self.n_features), x.dtype)
        rows[:, :m] = x
        for own, columns in self._products:
            part, width = scaled[:, own.start : own.stop], len(columns)
            block = rows[:, m : (m := m + part.shape[1] * width)].reshape(n, part.shape[1], width)
            np.multiply(part[:, :, None], x[:, None, columns.start : columns.stop], out=block)
        return rows

    def encode(self, steps: Experience) -> tuple[DenseOrSparse, DenseOrSparse, Matrix]:
        """x for each observation, and φ(s, a) and ψ(a) for each step."""
        x, terms = self.states(steps.observations), self.terms(actions_of(steps))
        return x, self.pairs(x[steps.source], terms), terms

    def within(self, size: int, observations: Batch) -> Self | None:
        """This basis, or one with fewer products, in which about `size` columns are in use."""
        x = self.states(
            observations[:2048] if self.features.row_entries < 4096 else observations[:2]
        )
        if is_sparse(x):
            fits = len(np.unique(x.indices)) * self.n_features <= size * self.n_shared
            return self if fits or self.is_table else None
        width = (size - self.n_shared) // len(self.terms)
        if width >= self.n_shared:
            return self
        narrower = replace(self, main=width, fine=width, coded=width)
        return narrower if 2 * self.n_shared <= size and width else None

    def folded(self, weights: Vector) -> Vector:
        """Weights on the rows of `states`, as weights on `features`."""
        return weights[1:] + weights[0] if self.is_table else weights

    def sources(self) -> tuple[Indices, Vector]:
        """The state's feature that each column comes from, and its depth, 0 to 1, in its block.

        An indicator of a code has no depth: without it, a coarser set would only be confounded.
        Nor has a network's first feature, which may be all that an action's effect depends on.
        """
        blocks = [range(self._n_nested), range(self._n_nested, self.n_shared)]
        blocks += [columns for terms, columns in self._products for _ in terms]
        feature = np.concatenate([np.arange(each.start, each.stop) for each in blocks])
        widths = [len(each) for each in blocks]
        has_network = isinstance(self.features, ColumnFeatures) and self.features.network
        is_nested = (feature < self._n_nested) & (feature > bool(has_network))
        return feature, np.where(is_nested, feature / np.repeat(widths, widths), 0)

    def export(self) -> State:
        widths = {"main": self.main, "fine": self.fine, "coded": self.coded}
        return widths | {"terms": self.terms.export(), "is_approximate": self.is_approximate}

    @classmethod
    def rebuild(cls, saved: Saved, features: Features) -> Self:
        main, fine = (count(name, saved.value(name)) for name in ("main", "fine"))
        is_approximate = saved.value("is_approximate", bool)
        # Version 1 had no coded terms.
        coded = count("coded", saved.value("coded")) if saved.has("coded") else 1
        terms = ActionTerms.rebuild(saved.part("terms"))
        basis = cls(features, terms, main, fine, coded, is_approximate)
        if max(main, fine, coded) > basis.n_shared:
            raise saved.error("main", "is wider than the features")
        return basis


class ActionValues(NamedTuple):
    """Q(s, a) = φ(s, a)ᵀθ. `labels` name the actions, if the log's are text."""

    basis: PairBasis
    theta: Vector
    labels: list[str]

    def __call__(self, state: Batch, action: Action) -> float:
        """The value of an action as the user writes it, at a batch of one state."""
        terms, numbers = self.basis.terms, numbered("action", action, self.labels).reshape(1, -1)
        if numbers.size != len(terms.levels) or not terms.holds(numbers).all():
            raise ValueError(f"action must be one of {self.labels or terms.space}, not {action!r}.")
        x = self.basis.states(state, exactly=True)
        return float((self.basis.pairs(x, terms(numbers)) @ self.theta).item())

    def export(self) -> State:
        return {"basis": self.basis.export(), "theta": self.theta, "labels": self.labels}

    @classmethod
    def rebuild(cls, saved: Saved, features: Features) -> Self:
        basis = PairBasis.rebuild(saved.part("basis"), features)
        labels = [str(label) for label in saved.value("labels", list)]
        if labels and len(labels) != basis.terms.n_main:
            raise saved.error("labels", f"has {len(labels)} for the actions of {basis.terms.space}")
        return cls(basis, saved.array("theta", (basis.n_features,)), labels)
