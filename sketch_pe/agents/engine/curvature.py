"""The bases of ATD, whose step is w += δ(curvature step + ηe).

The weights are held as w = u + Bᵀc. The learner owns the k×d basis B, and says for each step how
c moves. So on sparse rows a step costs O(active features + k), whatever d is.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import WEIGHTS, accumulate, add, add_trace, dot
from sketch_pe.agents.engine.rules import DEFAULT_ALPHA, Descent, Learned, Step, step_rule
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.products import add_row
from sketch_pe.core.numerics.products import dot as dot_rows
from sketch_pe.core.numerics.simd import padded
from sketch_pe.core.rows import Rows
from sketch_pe.core.state import Saved, State

# The inverse is rebuilt from the sums no more often than this, and no more often than once in so
# many steps for each column in use, so that rebuilding takes a few percent of the time.
REFRESH_STEPS, REFRESH_STEPS_A_COLUMN = 2**14, 16


class Curvature(NamedTuple):
    """How c moves on each step of a block: c += gain·δ·direction, where dᵀBᵀc = probe·c.

    A basis that itself learns gives `turn`: with κ = direction·c, c += κ·turn and u −= κd.
    """

    probe: Matrix
    direction: Matrix
    gain: Vector
    turn: Matrix = np.zeros((0, 0))


@step_rule
def accelerated_step(learned: Learned, step: Step) -> float:
    """Pan, White and White (2017), with the curvature's part of the step taken in c."""
    u, e, _, (c, probe, direction, gain, turn) = learned
    delta = step.reward - dot(u, step.d) - dot_rows(probe, step.t, c, 0)
    if len(turn):
        kappa = dot_rows(direction, step.t, c, 0)
        add_row(c, 0, kappa, turn, step.t)
        add(u, -kappa, step.d)
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, step.x)
    add_row(c, 0, delta * gain[step.t], direction, step.t)
    add_trace(u, step.alpha * delta)
    return delta


def default_eta(n_features: int, active: float, k: int) -> float:
    """η·‖x‖². The η term learns what a rank-k curvature misses, and adds noise to the rest.

    Rows with `active` features each tell apart about n_features/active regions. Smooth features
    have fewer than k, and want η small; tiles have more, and want it as large as TD's step.
    """
    return float(np.clip(0.25 * (n_features / active / (2 * k)) ** 2, 0.01, 0.25))


class Accelerated(Stepping):
    """A subclass sets the curvature's rank `_k` and the basis's `_rank` before it calls this."""

    _shared_option: ClassVar[str] = "eta"
    _remedy = "Use a smaller eta or lambda_, or leave eta and xi out to have them chosen."
    _default_alpha = 1.0  # Until a row has shown how many features are active.
    _k: int
    _rank: int

    def _descent(self, alpha: float | None) -> Descent:
        descent, self._default_chosen = super()._descent(alpha), False
        descent.own = np.zeros((1, padded(self._rank)))
        return descent

    def _descend(self, block: Block, curvature: Curvature) -> None:
        for descent in self._descents:
            if not self._default_chosen and block.first_active:
                eta = default_eta(self.n_features, block.first_active, self._k)
                descent.settings[DEFAULT_ALPHA] *= eta
            descent.advance(accelerated_step, block, (descent.own, *curvature))
        self._default_chosen = block.first_active > 0

    @abstractmethod
    def _expand(self, coefficients: Matrix) -> Matrix:
        """Bᵀc for each column c."""

    @abstractmethod
    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        """xᵀBᵀc for each sparse row x, at a cost that does not grow with d."""

    def _fold(self) -> None:
        """Move Bᵀc into u, which frees the subclass to change B."""
        for descent, weights in zip(self._descents, self._branch_weights().T, strict=True):
            descent.lazy[WEIGHTS], descent.own[:] = weights, 0

    def _branch_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            in_basis = self._expand(np.vstack([each.own for each in self._descents]).T)
            return super()._branch_weights() + in_basis

    def _lazy_values(self, rows: Rows) -> Vector:
        return super()._lazy_values(rows) + self._basis_values(rows, self._descents[0].own[0])


class SketchedATD(Accelerated):
    """ATD whose curvature is the inverse of a sketched system."""

    def __init__(
        self,
        system: System,
        ridge: Ridge,
        lambda_: float,
        start: ArrayLike | None,
        eta: Any,
        trace: str,
    ) -> None:
        self._system, self._ridge, self._k, self._rank = system, ridge, system.k, system.k
        super().__init__(system.left.n_features, lambda_, start, eta, trace=trace)
        self._invert()
        self._until_refresh = REFRESH_STEPS

    @abstractmethod
    def _invert(self) -> None:
        """Compute the inverse afresh from the sums."""

    @abstractmethod
    def _curvature(self, block: Block) -> Curvature:
        """Add the block to the sums and to the inverse."""

    def _apply(self, block: Block) -> None:
        if self._ridge.settle(block):
            self._invert()
        if self._until_refresh <= 0:
            self._fold()
            self._invert()
            columns = len(self._system.touched())
            self._until_refresh = max(REFRESH_STEPS, REFRESH_STEPS_A_COLUMN * columns)
        self._until_refresh -= len(block.scalars)
        self._descend(block, self._curvature(block))

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"xi": self._ridge.given}

    def _sketches(self) -> dict[str, Sketch]:
        return {"sketch": self._system.left}

    def _state(self) -> State:
        return super()._state() | self._system.export() | {"xi": self._ridge.chosen}

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._system.restore(saved)
        self._ridge.restore(saved)
        self._invert()
