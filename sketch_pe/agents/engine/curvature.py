"""The bases of ATD, whose step is w += δ(curvature step + ηe).

The weights are held as w = u + Bᵀc. The learner owns the k×d basis B, and says for each step how
c moves. So on sparse rows a step costs O(active features + k), whatever d is.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import WEIGHTS, accumulate, add_trace, dot_then_add, trace_size
from sketch_pe.agents.engine.pacing import FIRST_STEP, UNPACED, Pace, paced
from sketch_pe.agents.engine.rules import (
    DEFAULT_ALPHA,
    INITIAL_NORM,
    Descent,
    Learned,
    Step,
    step_rule,
)
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.products import add_row
from sketch_pe.core.numerics.products import dot as dot_rows
from sketch_pe.core.numerics.simd import padded
from sketch_pe.core.rows import Rows, SparseRows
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
    u, e, _, (c, probe, direction, gain, turn, pace, sums) = learned
    kappa = dot_rows(direction, step.t, c, 0) if len(turn) else 0.0
    delta = step.reward - dot_then_add(u, -kappa, step.d) - dot_rows(probe, step.t, c, 0)
    if len(turn):
        add_row(c, 0, kappa, turn, step.t)
    add_row(c, 0, delta * gain[step.t], direction, step.t)
    x = paced(step, pace, sums) if len(pace) else step.x
    accumulate(e, step.rho * step.c * step.lambda_, step.rho, x)
    # Where a state repeats its trace piles up, and a whole step along it would overshoot.
    damping = 1 + step.alpha * trace_size(e) * step.size if len(pace) else 1.0
    add_trace(u, step.alpha * delta / damping)
    return delta


class Accelerated(Stepping):
    """A subclass sets the curvature's rank `_k` and the basis's `_rank` before it calls this."""

    _shared_option: ClassVar[str] = "eta"
    _remedy = "Use a smaller eta or lambda_, or leave eta and xi out to have them chosen."
    _default_alpha = FIRST_STEP
    _k: int
    _rank: int

    def _branch(self, values: Sequence[float | None]) -> None:
        super()._branch(values)
        self._paces: dict[int, Pace] = {}
        for index, descent in enumerate(self._descents):
            descent.own = np.zeros((1, padded(self._rank)))
            if values[index] is None:
                self._paces[index] = Pace(self.n_features, descent.lazy.vectors.shape[1])

    def _absorb(self, block: Block) -> None:
        paces = self._paces.values()
        for piece in block.split(lambda: min((each.until_pause for each in paces), default=2**62)):
            super()._absorb(piece)
            for index, pace in self._paces.items():
                pace.steps += len(piece.scalars)
                if pace.until_pause == 0:
                    self._pause(self._descents[index], pace, self._latest_weights()[:, index])

    def _pause(self, descent: Descent, pace: Pace, weights: Vector) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            descent.lazy.shift(pace.pause(weights, descent.settings[INITIAL_NORM] > 0) - weights)

    def _descend(self, block: Block, curvature: Curvature) -> None:
        for index, descent in enumerate(self._descents):
            pace = self._paces.get(index)
            own = (descent.own, *curvature, *((pace.vectors, pace.sums) if pace else UNPACED))
            overwrites = pace and isinstance(block.x, SparseRows)
            descent.advance(accelerated_step, block.with_own_x() if overwrites else block, own)

    @abstractmethod
    def _expand(self, coefficients: Matrix) -> Matrix:
        """Bᵀc for each column c."""

    @abstractmethod
    def _basis_values(self, rows: Rows, coefficients: Vector) -> Vector:
        """xᵀBᵀc for each sparse row x, at a cost that does not grow with d."""

    def _fold(self) -> None:
        """Move Bᵀc into u, which frees the subclass to change B."""
        for descent, weights in zip(self._descents, self._latest_weights().T, strict=True):
            descent.lazy[WEIGHTS], descent.own[:] = weights, 0

    def _latest_weights(self) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            in_basis = self._expand(np.vstack([each.own for each in self._descents]).T)
            return super()._branch_weights() + in_basis

    def _branch_weights(self) -> Matrix:
        weights = self._latest_weights()
        for index, pace in self._paces.items():
            weights[:, index] = pace.mixed(pace.average, weights[:, index])
        return weights

    def _lazy_values(self, rows: Rows) -> Vector:
        values = super()._lazy_values(rows) + self._basis_values(rows, self._descents[0].own[0])
        pace = self._paces.get(0)
        return pace.mixed(rows @ pace.average, values) if pace else values

    def _state(self) -> State:
        if pace := self._paces.get(0):
            latest = self._finite(self._latest_weights()[:, 0])
            return super()._state() | {"pace": pace.export() | {"latest_weights": latest}}
        return super()._state()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        descent, active = self._descents[0], self._stream.first_active
        if self._paces and saved.has("pace"):
            self._paces[0].restore(saved.part("pace"))
            descent.lazy[WEIGHTS] = saved.part("pace").array("latest_weights", (self.n_features,))
        elif self._paces and active:
            # A version-1 file goes on with the constant η that it was learning with.
            regions = self.n_features / active / (2 * self._k)
            descent.settings[DEFAULT_ALPHA], self._paces = np.clip(regions**2 / 4, 0.01, 0.25), {}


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
        return super()._state() | self._system.export() | self._ridge.export()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._system.restore(saved)
        self._ridge.restore(saved)
        self._invert()
