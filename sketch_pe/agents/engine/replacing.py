"""Replacing traces, e ← ρ·max(cλe, x), for any learner that meets x only in its trace.

That is the accumulating trace of the rows max(cλe, x) − cλe, which are as sparse as x.
"""

import numpy as np

from sketch_pe.agents.engine.lazy import TRACE, LazyVectors, accumulate, excess
from sketch_pe.agents.engine.rules import (
    LAMBDA,
    N_SETTINGS,
    Descent,
    Learned,
    Transition,
    step_rule,
)
from sketch_pe.agents.engine.stream import Block
from sketch_pe.core.arrays import Vector


@step_rule
def replacing_step(learned: Learned, step: Transition) -> float:
    """Singh and Sutton (1996). It overwrites x."""
    excess(step.x, step.c * step.lambda_, learned.e)
    accumulate(learned.e, step.rho * step.c * step.lambda_, step.rho, step.x)
    return 0.0


class ReplacingTrace:
    def __init__(self, n_features: int, lambda_: float) -> None:
        self._descent = Descent(
            LazyVectors(n_features, 2), np.zeros(N_SETTINGS), np.zeros(0), "replacing"
        )
        self._descent.settings[LAMBDA] = lambda_

    def replaced(self, block: Block) -> Block:
        """The block with other rows in place of x."""
        block = block.with_own_x()
        self._descent.advance(replacing_step, block)
        return block

    @property
    def vector(self) -> Vector:
        return self._descent.lazy[TRACE]

    @vector.setter
    def vector(self, trace: Vector) -> None:
        self._descent.lazy[TRACE] = trace
