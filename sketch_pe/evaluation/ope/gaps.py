"""In a table, the policy's visits to pairs of a state and an action that the log lacks.

Any log of many pairs misses some by chance. Those are like the pairs that it holds once (Good,
1953), which show what to expect of them. Nothing shows that for pairs that the logger avoids.
"""

from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.evaluation.ope.fitting import Fitting

# A pair that the logger takes λ times, on average, is missed 1/λ times as often as it is held once.
# This is the least λ that counts as chance.
LEAST_RATE = 1 / 3
# Nor is it chance if the policy would have taken the pair this often, in as many episodes.
MOST_MISSED = 30


class Gaps(NamedTuple):
    """Discounted visits in an episode. For MultiDiscrete actions, summed over their terms.

    Attributes:
        missing, avoided: To all such pairs, and to those that chance does not explain.
        shift: What the start value would gain, were they all like the pairs that were held once.
    """

    missing: float = 0.0
    avoided: float = 0.0
    shift: float = 0.0

    @classmethod
    def of(cls, fitting: Fitting, theta: Vector, dual: Vector, lacking: Vector, n: int) -> Self:
        """`lacking` is κu, and `n` the number of the log's episodes."""
        m, gram = fitting.basis.n_shared, fitting.sums.gram
        scales = np.repeat(np.append(1, fitting.basis.scales), m)
        visits, column = abs(gram @ dual + lacking) / scales, np.arange(len(theta))
        # The first block is of the states alone, and each block begins with a constant.
        times = np.where((column < m) | (column % m == 0), -1, gram.diagonal() / scales**2).round()
        missing, once = visits[times == 0], visits[times == 1]
        avoided = max(
            missing.sum() - once.sum() / LEAST_RATE, missing[n * missing > MOST_MISSED].sum()
        )
        effect = once @ (scales * theta)[times == 1] / (once.sum() or 1)
        return cls(float(missing.sum()), float(avoided), float(missing.sum() * effect))
