"""The base of learners that step their weights: TD, and ATD with any kind of curvature."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.descent import FLAT, Curvature, Descent
from sketch_pe.agents.engine.stream import Block
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import finite_array, positive, require_memory
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.state import Saved, State


def starting_weights(initial_weights: Any, n_features: int) -> Vector:
    require_memory(48 * n_features, f"{n_features:,} weights", "Hash into fewer features.")
    if initial_weights is None:
        return np.zeros(n_features)
    weights = finite_array("initial_weights", initial_weights)
    if weights.shape != (n_features,):
        raise ValueError(f"initial_weights has shape {weights.shape}, not ({n_features},).")
    return weights.copy()


def default_eta(n_features: int, active: float, k: int) -> float:
    """η·‖x‖². The η term learns what a rank-k curvature misses, and adds noise to the rest.

    Rows with `active` features each tell apart about n_features/active regions. Smooth features
    have fewer than k, and want η small; tiles have more, and want it as large as TD's step.
    """
    return float(np.clip(0.25 * (n_features / active / (2 * k)) ** 2, 0.01, 0.25))


class Iterative(Learner):
    """Holds w = u + Bᵀc, where a subclass supplies the basis B. With no basis this is TD."""

    _shared_option: ClassVar[str] = "eta"
    _remedy = "Use a smaller eta or lambda_, or leave eta and xi out to have them chosen."

    def __init__(
        self, n_features: int, lambda_: float, step_size: float | None, initial_weights: Any
    ) -> None:
        super().__init__(n_features, lambda_)
        self._start = starting_weights(initial_weights, self.n_features)
        self._step_size = self._checked_step(step_size)
        self._descents: list[Descent] = []

    def _begin(self, rank: int) -> None:
        """The last call of a subclass's constructor, once it knows how many rows B has."""
        self._rank = rank
        self._branch([self._step_size])

    def _checked_step(self, value: float | None) -> float | None:
        return None if value is None else positive(self._shared_option, value, or_zero=True)

    def _branch(self, values: Sequence[float | None]) -> None:
        self._default_chosen = False
        self._descents = [
            Descent(self._start, self._rank, step or 0.0, relative=step is None)
            for step in map(self._checked_step, values)
        ]

    def _absorb(self, block: Block) -> None:
        self._descend(block, FLAT)

    def _descend(self, block: Block, curvature: Curvature) -> None:
        if not self._default_chosen and block.first_active:
            for descent in self._descents:
                if descent.relative:
                    descent.step_size = self._default_step(block.first_active)
            self._default_chosen = True
        for descent in self._descents:
            descent.advance(block, self.lambda_, curvature)

    @abstractmethod
    def _default_step(self, active: float) -> float:
        """The step size when none is given, to be divided by the largest ‖x‖² so far."""

    def _expand(self, coefficients: Matrix) -> Matrix | float:
        """Bᵀc for each column c."""
        return 0.0

    def _basis_values(self, rows: SparseRows, coefficients: Vector) -> Vector | float:
        """xᵀBᵀc for each row x, at a cost that does not grow with d."""
        return 0.0

    def _fold(self) -> None:
        """Move Bᵀc into u, which frees the subclass to change B."""
        for descent, weights in zip(self._descents, self._branch_weights().T, strict=True):
            descent.rebase(weights)

    def _branch_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.array([descent.direct_weights() for descent in self._descents]).T
            weights += self._expand(np.vstack([each.coefficients for each in self._descents]).T)
        weights[:, [descent.diverged for descent in self._descents]] = np.nan
        return weights

    def _weights(self) -> Vector:
        return self._branch_weights()[:, 0]

    def _values(self, rows: Rows) -> Vector:
        self._check_stable()
        if isinstance(rows, SparseRows) and len(rows) <= 1 + self.n_features // 64:
            descent = self._descents[0]
            return descent.direct_values(rows) + self._basis_values(rows, descent.coefficients[0])
        return super()._values(rows)

    def _check_stable(self) -> None:
        if self._descents[0].diverged:
            raise self._divergence()

    def _options(self) -> dict[str, Any]:
        return super()._options() | {self._shared_option: self._step_size}

    def _state(self) -> State:
        descent = self._descents[0]
        return {
            "weights": self.weights,
            "trace": descent.trace(),
            "initial_norm": descent.initial_norm,
        }

    def _restore(self, saved: Saved) -> None:
        descent, shape = self._descents[0], (self.n_features,)
        descent.reset(saved.array("weights", shape), saved.array("trace", shape))
        descent.initial_norm = saved.number("initial_norm", least=0)
