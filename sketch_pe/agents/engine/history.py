"""Every transition so far, and products with A = Σ e dᵀ that never form it.

Σ e_t y_t = Σ ρ_t x_t y′_t, where y′_t = y_t + λρ_{t+1}c_{t+1}y′_{t+1}. So a product with A is one
product with the rows, a scan backwards in time, and one product with their transpose.
"""

import numpy as np
from scipy import sparse

from sketch_pe.agents.engine.stream import ENTERING, RHO, Block
from sketch_pe.agents.engine.tables import DenseTable, Growing, SparseTable
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.numerics.products import add_outer, multiply
from sketch_pe.core.numerics.simd import aligned_zeros, pad
from sketch_pe.core.rows import Rows, SparseParts, SparseRows, as_rows
from sketch_pe.core.state import Saved, State

# The columns of `History.scalars`: a block's first four, with ρc in place of c.
SCALARS = ("reward", "discount", "carry", "rho")
# A pass takes about this many entries at a time, so that its second product finds them in cache.
BLOCK_ENTRIES = 2**17


class History:
    """Step t goes from row `source[t]` of the table to the next row.

    Several envs may take turns. Each has a lane, and a trace carries on within its lane.
    The first rows to arrive decide whether the table is dense or sparse.
    """

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self.table: DenseTable | SparseTable = SparseTable(n_features)
        self._source, self._scalars = Growing(np.int64), Growing(np.float64, len(SCALARS))
        self._lanes, self._n_lanes = Growing(np.int64), 0
        # The lane of the next steps, counted from 1. With 0 they begin a new one.
        self._lane = np.zeros((1, 1))

    @property
    def lanes(self) -> Indices:
        return self._lanes.array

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
            return 56 * steps + 12 * (self.table.n_entries + int(more))
        return 48 * steps + 8 * (self.table.n_entries + len(x) * self.n_features)

    def add(self, block: Block) -> None:
        x, x_next, scalars = block.x, block.x_next, block.scalars[:, : len(SCALARS)].copy()
        scalars[:, ENTERING] *= scalars[:, RHO]
        if not len(self.source) and not isinstance(x, SparseRows):
            self.table = DenseTable(self.n_features)
        last_row = len(self.table.rows) - 1
        self._source.append(last_row + np.arange(len(x)) + self.table.add(x, x_next).cumsum())
        self._scalars.append(scalars)
        # Each stream has a lane, and so have the steps that name no stream.
        streams, held = block.turns or (np.zeros(len(x), np.int64), None)
        lanes = (held.rows("lane", 1) if held else self._lane)[:, 0]
        # A saved file may name a lane that has had no step.
        new = np.unique(streams[(lanes[streams] < 1) | (lanes[streams] > self._n_lanes)])
        lanes[new] = self._n_lanes + 1 + np.arange(len(new))
        self._n_lanes += len(new)
        self._lanes.append(lanes[streams].astype(np.int64) - 1)

    def export(self) -> State:
        columns = dict(zip(SCALARS, self.scalars.T, strict=True))
        lanes = {"lanes": self.lanes} if self._n_lanes > 1 else {}
        return self.table.export() | columns | lanes | {"source": self.source}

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
        lanes = saved.array("lanes", source.shape, np.int64) if saved.has("lanes") else 0 * source
        if not ((lanes >= 0) & (lanes < len(lanes))).all():
            raise saved.error("lanes", "is out of range")
        self._lanes.append(lanes)
        if len(lanes):
            self._lane[0], self._n_lanes = lanes[-1] + 1, int(lanes.max()) + 1

    def _saved_sparse_rows(self, saved: Saved) -> Rows:
        data, bounds = saved.array("data", (None,)), saved.array("indptr", (None,), np.int64)
        indices = saved.array("indices", data.shape, np.uint32).astype(np.int64)
        shape = (len(bounds) - 1, self.n_features)
        return as_rows("The saved table", sparse.csr_array((data, indices, bounds), shape=shape))


def weighted_errors(
    rows: Rows, source: Indices, scalars: Matrix, weights: Matrix, lambda_: float,
    reward_scale: float, left_out: Indices | None = None, lanes: Indices | None = None,
) -> Matrix:  # fmt: skip
    """reward_scale·b − Aw in one pass through the steps, for a vector w or for each column.

    `left_out` names for each step a column whose sums omit it. No trace may cross a change in it.
    `lanes` are as in `History`, and by default there is one.
    """
    several = weights.ndim == 2
    total = aligned_zeros(*weights.shape) if several else np.zeros(len(weights))
    weights = pad(weights) if several else weights
    lanes = np.zeros(len(source), np.int64) if lanes is None else lanes
    later = np.zeros((lanes.max(initial=0) + 1, total.shape[1] if several else 1))
    entries = len(rows.parts[0]) if isinstance(rows, SparseRows) else rows.size
    size = max(256 if several else 16, BLOCK_ENTRIES * len(source) // max(entries, 1))
    for start in reversed(range(0, len(source), size)):
        steps = slice(start, start + size)
        block = rows[source[start] : source[steps][-1] + 2]
        values = multiply(block, weights) if several else (block @ weights)[:, None]
        these = source[steps], lanes[steps], scalars[steps]
        shares = _scan_back(values, *these, lambda_, reward_scale, later)
        if left_out is not None:
            shares[source[steps] - source[start], left_out[steps]] = 0.0
        if several:
            add_outer(total, np.zeros(len(total), bool), block, shares)
        elif isinstance(block, SparseRows):
            _scatter(block.parts, shares[:, 0], total)
        else:
            total += shares[:, 0] @ block
    return total


@kernel
def _scatter(rows: SparseParts, shares: Vector, total: Vector) -> None:
    data, columns, start, stop = rows
    for t in range(len(start)):
        share = shares[t]
        for entry in range(np.uint64(start[t]), np.uint64(stop[t])):
            total[columns[entry]] += share * data[entry]


@kernel
def _scan_back(
    values: Matrix, source: Indices, lanes: Indices, scalars: Matrix, lambda_: float, scale: float,
    handed_back: Matrix,
) -> Matrix:  # fmt: skip
    """Each row's share of Σ δe. `handed_back` holds what each lane's following steps hand back."""
    shares = np.zeros(values.shape)
    for t in range(len(source) - 1, -1, -1):
        row, (reward, discount, carry, rho) = np.uint64(source[t] - source[0]), scalars[t]
        here, there, later = values[row], values[row + np.uint64(1)], handed_back[lanes[t]]
        for j in range(len(later)):
            total = later[j] + (scale * reward + discount * there[j] - here[j])
            shares[row, j], later[j] = rho * total, lambda_ * carry * total
    return shares
