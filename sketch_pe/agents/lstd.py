from collections.abc import Sequence
from typing import Self

import numpy as np

from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Centre, Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.solving import solve_square
from sketch_pe.core.state import Saved, State

# Scaling the sums back costs d² and does not move the ridge, so it waits this many half-lives.
SPAN = 64


class LSTD(LeastSquares):
    """LSTD(λ) (Boyan, 1999): w = (A + I/ξ)⁻¹b, with A = Σ e dᵀ and b = Σ r e.

    With `xi` left out, the ridge pulls towards the best equal weights, and not towards zero.
    It holds d² numbers. A step costs O(d²), or O(d·active) on sparse rows, and a read after new
    data costs the cube of the number of features visited.
    """

    name = "lstd"
    gains_by_confining = True
    _dense_block = 256
    _takes_signals = True

    def __init__(
        self,
        n_features: int,
        *,
        lambda_: float = 0.95,
        trace: str = "accumulating",
        xi: float | None = None,
        half_life: float | None = None,
    ) -> None:
        super().__init__(n_features, lambda_, trace)
        d, remedy = self.n_features, "Use lstd-krylov, atd-l or lstd-l, which hold no such matrix."
        forgetting = None if half_life is None else Forgetting(half_life, SPAN)
        system = System(Sketch(d, d), d, self.name, remedy, forgetting)
        self._begin(system, Ridge(xi, scale=1, power=1))
        self._centre = Centre(d) if xi is None else None

    def _apply(self, block: Block) -> None:
        super()._apply(block)
        if self._centre:
            self._centre.add(block)

    def _solve(self, xis: Sequence[float]) -> Matrix:
        return self._solve_for(self._target[: self.n_features], xis)

    def _solve_for(self, target: Vector, xis: Sequence[float]) -> Matrix:
        return solve_square(self.system.matrix, target, [xi / self.system.growth for xi in xis])

    def branch_weights(self) -> Matrix:
        if None not in self._branches or not self._centre:
            return super().branch_weights()
        matrix, target = self.system.matrix, self._target[: self.n_features]
        growth = self.system.growth
        centre = self._centre.weights(target / growth, matrix.sum(axis=1) / growth)
        rest = self._solve_for(target - matrix @ centre, [self.ridge.xi])
        weights = np.tile(centre.reshape(rest.shape) + rest, len(self._branches))
        if given := [index for index, xi in enumerate(self._branches) if xi]:
            weights[:, given] = self._solve([xi for xi in self._branches if xi])
        return weights

    def _merge(self, other: Self) -> None:
        super()._merge(other)
        if self._centre and other._centre:
            self._centre.merge(other._centre)

    def _state(self) -> State:
        return super()._state() | (self._centre.export() if self._centre else {})

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._centre = self._centre and self._centre.restored(saved)

    def sums(self) -> tuple[Matrix, Vector]:
        """A and b, faded as they now count."""
        state = self._state()
        return state["matrix"], state["target"]

    def add_sums(self, matrix: Matrix, target: Vector, steps: int) -> None:
        """Take in an A and a b that were summed elsewhere, over so many steps, already faded."""
        self.expect_signals(target.size // len(target))
        if self.forgetting:
            self._fade(self.forgetting.skip(steps))
            matrix, target = self.system.growth * matrix, self.system.growth * target
        self.system.matrix[:] += matrix
        self.system.is_touched[: self.n_features] |= matrix.any(axis=0)
        self._target[: self.n_features] += target
        self.stream.steps += steps
        self._solution = None
