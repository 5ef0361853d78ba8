"""Names for the arrays that kernels take: always C-contiguous, writable and of these types."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int64]
# Unsigned, which spares compiled code the test for a negative index.
Columns: TypeAlias = NDArray[np.uint32]
