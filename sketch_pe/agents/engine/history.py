"""Every transition so far, and products with A = Σ e dᵀ that never form it.

Σ e_t y_t = Σ ρ_t x_t y′_t, where y′_t = y_t + λρ_{t+1}c_{t+1}y′_{t+1}. So a product with A is one
product with the rows, a scan backwards in time, and one product with their transpose.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sketch_pe.agents.engine.tables import DenseTable, Growing, SparseTable
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.rows import Rows, SparseParts, SparseRows, as_rows
from sketch_pe.core.state import Saved, State

# The columns of `History.scalars`. CARRY is ρc.
SCALARS = ("reward", "discount", "carry", "rho")
REWARD, DISCOUNT, CARRY, RHO = range(4)
# A pass takes about this many entries at a time, so that its second product finds them in cache.
BLOCK_ENTRIES = 2**17


class History:
    """Step t goes from row `source[t]` of the table to the next row.

    The first rows to arrive decide whether the table is dense or sparse.
    """

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self.table: DenseTable | SparseTable = SparseTable(n_features)
        self._source, self._scalars = Growing(np.int64), Growing(np.float64, len(SCALARS))

    @property
    def source(self) -> Indices:
        return self._source.array

    @property
    def scalars(self) -> Matrix:
        return self._scalars.array

    def bytes_with(self, x: Rows) -> int:
        """About what would be held after steps from these rows."""
        steps = len(self.source) + len(x)
        if isinstance(self.table if len(self.source) else x, SparseTable | SparseRows):
            more = (x.parts[3] - x.parts[2]).sum() if isinstance(x, SparseRows) else x.size
            return 48 * steps + 12 * (self.table.n_entries + int(more))
        return 40 * steps + 8 * (self.table.n_entries + len(x) * self.n_features)

    def add(self, x: Rows, x_next: Rows, scalars: Matrix) -> None:
        if not len(self.source) and not isinstance(x, SparseRows):
            self.table = DenseTable(self.n_features)
        last_row = len(self.table.rows) - 1
        self._source.append(last_row + np.arange(len(x)) + self.table.add(x, x_next).cumsum())
        self._scalars.append(scalars)

    def weighted_errors(self, weights: Vector, lambda_: float, reward_scale: float) -> Vector:
        """reward_scale·b − Aw, over the visited features: one pass through the data."""
        rows, source, scalars = self.table.rows, self.source, self.scalars
        size = max(16, BLOCK_ENTRIES * len(source) // max(self.table.n_entries, 1))
        total, later = np.zeros(len(weights)), 0.0
        for start in reversed(range(0, len(source), size)):
            steps = slice(start, start + size)
            block = rows[source[start] : source[steps][-1] + 2]
            values = (
                _gather(block.parts, weights) if isinstance(block, SparseRows) else block @ weights
            )
            shares, later = _scan_back(
                values, source[steps], scalars[steps], lambda_, reward_scale, later
            )
            if isinstance(block, SparseRows):
                _scatter(block.parts, shares, total)
            else:
                total += shares @ block
        return total

    def export(self) -> State:
        columns = dict(zip(SCALARS, self.scalars.T, strict=True))
        return self.table.export() | columns | {"source": self.source}

    def restore(self, saved: Saved) -> None:
        if saved.has("dense"):
            self.table = DenseTable(self.n_features)
            self.table.extend(saved.array("dense", (None, self.n_features)))
        else:
            self.table.extend(self._saved_sparse_rows(saved))
        source = saved.array("source", (None,), np.int64)
        ends = len(self.table.rows) == (source[-1] + 2 if len(source) else 0)
        if not (ends and (source >= 0).all() and (np.diff(source) > 0).all()):
            raise saved.error("source", "does not rise through the rows")
        self._source.append(source)
        self._scalars.append(np.column_stack([saved.array(name, source.shape) for name in SCALARS]))

    def _saved_sparse_rows(self, saved: Saved) -> Any:
        data, bounds = saved.array("data", (None,)), saved.array("indptr", (None,), np.int64)
        indices = saved.array("indices", data.shape, np.uint32).astype(np.int64)
        shape = (len(bounds) - 1, self.n_features)
        return as_rows("The saved table", sparse.csr_array((data, indices, bounds), shape=shape))


@kernel
def _gather(rows: SparseParts, weights: Vector) -> Vector:
    data, columns, start, stop = rows
    values = np.empty(len(start))
    for t in range(len(start)):
        total = 0.0
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            total += data[entry] * weights[columns[entry]]
        values[t] = total
    return values


@kernel
def _scatter(rows: SparseParts, shares: Vector, total: Vector) -> None:
    data, columns, start, stop = rows
    for t in range(len(start)):
        share = shares[t]
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            total[columns[entry]] += share * data[entry]


@kernel
def _scan_back(
    values: Vector, source: Indices, scalars: Matrix, lambda_: float, scale: float, later: float
) -> tuple[Vector, float]:
    """Each row's share of Σ δe. `later` is what the following steps hand back."""
    shares = np.zeros(len(values))
    for t in range(len(source) - 1, -1, -1):
        row = source[t] - source[0]
        later += scale * scalars[t, REWARD] + scalars[t, DISCOUNT] * values[row + 1] - values[row]
        shares[row] = scalars[t, RHO] * later
        later *= lambda_ * scalars[t, CARRY]
    return shares, later
