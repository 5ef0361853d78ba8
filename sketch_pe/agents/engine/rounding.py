"""When ATD-L may take its products in float32.

That rounds M, which moves w = u + MᵀFc by up to ε‖M‖‖F‖ times the part of w that is in c. So at
each review the norms are looked at, and if float32 is to go on, that part is folded into u.
"""

import math

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.numerics.dense import squared_norm

# The most that ‖M‖‖F‖ may be. With η left out, the first-order step soon corrects what rounding
# does. At these limits, values differ from float64's by under 10⁻⁴ of their size.
CONDITION, SCHEDULED_CONDITION = 1e4, 1e5
# ‖M‖ stays within this factor of 1, so that its products neither overflow nor vanish.
RANGE = 1e15
LONGEST_GAP = 1024


def is_harmless(matrix: Matrix, root: Matrix, scheduled: bool) -> bool:
    size = math.sqrt(squared_norm(matrix))
    condition = size * math.sqrt(squared_norm(root))
    return 1 / RANGE < size < RANGE and condition < (
        SCHEDULED_CONDITION if scheduled else CONDITION
    )


def next_review(steps: int) -> int:
    return steps + min(steps // 4, LONGEST_GAP)
