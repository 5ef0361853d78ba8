"""The base of the two ATD learners whose curvature is the inverse of a sketched system."""

from abc import abstractmethod
from typing import Any

from sketch_pe.agents.engine.descent import Curvature
from sketch_pe.agents.engine.iterative import Iterative, default_eta
from sketch_pe.agents.engine.sketching import Sketch
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.state import Saved, State

# The inverse is rebuilt from the sums no more often than this, and no more often than once in so
# many steps for each column in use, so that rebuilding takes a few percent of the time.
REFRESH_STEPS = 2**14
REFRESH_STEPS_A_COLUMN = 16


class SketchedATD(Iterative):
    def _begin_with(self, system: System, ridge: Ridge) -> None:
        self._system, self._ridge = system, ridge
        self._begin(system.k)
        self._invert()
        self._until_refresh = REFRESH_STEPS

    @abstractmethod
    def _invert(self) -> None:
        """Compute the inverse afresh from the sums."""

    @abstractmethod
    def _curvature(self, block: Block) -> Curvature:
        """Add the block to the sums and to the inverse."""

    def _absorb(self, block: Block) -> None:
        if self._ridge.settle(block):
            self._invert()
        if self._until_refresh <= 0:
            self._fold()
            self._invert()
            columns = len(self._system.touched())
            self._until_refresh = max(REFRESH_STEPS, REFRESH_STEPS_A_COLUMN * columns)
        self._until_refresh -= len(block.scalars)
        self._descend(block, self._curvature(block))

    def _default_step(self, active: float) -> float:
        return default_eta(self.n_features, active, self._system.k)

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
