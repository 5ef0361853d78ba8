"""Replacing traces, e ← ρ·max(cλe, x), for any learner that meets x only in its trace.

That is the accumulating trace of the rows max(cλe, x) − cλe, which are as sparse as x.
"""

import numpy as np

from sketch_pe.agents.engine.lazy import TRACE, LazyVectors, accumulate, excess
from sketch_pe.agents.engine.rules import LAMBDA, N_SETTINGS, Descent, Learned, Step, step_rule
from sketch_pe.agents.engine.stream import Block, scratch_zeros, sparse_differences
from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import Rows, SparseRows


@step_rule
def replacing_step(learned: Learned, step: Step) -> float:
    """Singh and Sutton (1996). It overwrites x."""
    excess(step.x, step.c * step.lambda_, learned.e)
    accumulate(learned.e, step.rho * step.c * step.lambda_, step.rho, step.x)
    return 0.0


class ReplacingTrace:
    def __init__(self, n_features: int, lambda_: float) -> None:
        self._descent = Descent(LazyVectors(n_features, 2), np.zeros(N_SETTINGS), np.zeros(0))
        self._descent.settings[LAMBDA] = lambda_

    def replaced(self, block: Block) -> Block:
        """The block with other rows in place of x."""
        x: Rows = block.x
        if isinstance(x, SparseRows):
            # x − 0·x is a copy in which no index repeats.
            zeros, d = np.zeros(len(x)), x.shape[1]
            x = SparseRows(*sparse_differences(x.parts, zeros, x.parts, scratch_zeros(d))[0], d)
        else:
            x = x.copy()
        block = block._replace(x=x, sketches={})
        self._descent.advance(replacing_step, block)
        return block

    @property
    def vector(self) -> Vector:
        return self._descent.lazy[TRACE]

    @vector.setter
    def vector(self, trace: Vector) -> None:
        self._descent.lazy[TRACE] = trace
