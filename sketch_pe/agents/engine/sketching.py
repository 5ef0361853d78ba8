"""A sketch as learners hold it: checked, transposed, and ready to apply to blocks of rows."""

import weakref
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from sketch_pe.agents.sketches import SKETCHES, SPARSE_SKETCHES
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import canonical_name, count, require_memory
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.numerics.products import multiply
from sketch_pe.core.numerics.simd import pad, padded
from sketch_pe.core.rows import Rows, RowsLike, SparseParts, SparseRows, as_rows, is_float32
from sketch_pe.core.state import Saved, State

DEFAULT_K = 50
SketchLike: TypeAlias = "str | RowsLike"


class Sketch:
    """The identity, from which real sketches derive. Never changed, so learners may share one."""

    def __init__(self, k: int, n_features: int) -> None:
        self.k, self.n_features = k, n_features

    def apply(self, rows: Rows) -> Matrix:
        """Sx for each row x, padded."""
        if isinstance(rows, SparseRows):
            return _densify(rows.parts, padded(self.k))
        return pad(rows[:, : self.k])

    def expand(self, coefficients: Vector) -> Vector:
        """Sᵀc, for a vector c or for each column of a matrix."""
        return coefficients[: self.k]

    def export(self) -> State:
        return {"layout": "identity"}

    def same_as(self, other: "Sketch") -> bool:
        mine, theirs = self.export(), other.export()
        return self.k == other.k and all(np.array_equal(mine[n], theirs.get(n)) for n in mine)  # type: ignore[arg-type]


class DenseSketch(Sketch):
    def __init__(self, matrix: Matrix) -> None:
        super().__init__(*matrix.shape)
        self.columns = pad(matrix.T)

    @cached_property
    def _rounded(self) -> Matrix:
        return pad(self.columns, dtype=np.float32)

    def apply(self, rows: Rows) -> Matrix:
        if is_float32(rows):
            return pad(multiply(rows, self._rounded)[:, : self.k])
        return multiply(rows, self.columns)

    def expand(self, coefficients: Vector) -> Vector:
        return self.columns[:, : self.k] @ coefficients[: self.k]

    def export(self) -> State:
        return {"layout": "dense", "matrix": self.columns[:, : self.k].T}


class SparseSketch(Sketch):
    def __init__(self, matrix: "sparse.csr_array | sparse.csc_array | sparse.coo_array") -> None:
        super().__init__(*matrix.shape)
        columns = as_rows("sketch", matrix.T.tocsr(copy=True))
        assert isinstance(columns, SparseRows)
        self._columns = columns

    def apply(self, rows: Rows) -> Matrix:
        if isinstance(rows, SparseRows):
            return _sparse_by_sparse(rows.parts, self._columns.parts, padded(self.k))
        return _dense_by_sparse(rows, self._columns.parts, padded(self.k))

    def expand(self, coefficients: Vector) -> Vector:
        return self._columns @ coefficients[: self.k]

    def export(self) -> State:
        entries = self._columns.tocsr().tocoo()
        columns, rows = (each.astype(np.int64) for each in entries.coords)
        return {
            "layout": "sparse",
            "k": self.k,
            "rows": rows,
            "columns": columns,
            "values": entries.data,
        }


_in_use: weakref.WeakValueDictionary[tuple[str, int, int, int], Sketch] = (
    weakref.WeakValueDictionary()
)


def make_sketch(
    sketch: "SketchLike | Sketch", k: int | None, n_features: int, seed: int | None
) -> Sketch:
    """A sketch from a family's name or from a (k, d) matrix, dense or sparse."""
    n_features = count("n_features", n_features)
    k = None if k is None else count("k", k)
    seed = None if seed is None else count("seed", seed, least=0)
    if isinstance(sketch, str):
        return _named(sketch, k or DEFAULT_K, n_features, seed)
    if not isinstance(sketch, Sketch):
        sketch = _from_matrix(sketch)
    if sketch.n_features != n_features or k not in (None, sketch.k) or sketch.k == 0:
        raise ValueError(
            f"sketch has shape ({sketch.k}, {sketch.n_features}), "
            f"but must have shape (k, n_features) = ({k or 'k ≥ 1'}, {n_features})."
        )
    assert isinstance(sketch, Sketch)
    return sketch


def _from_matrix(matrix: RowsLike) -> Sketch:
    if sparse.issparse(matrix):
        return SparseSketch(sparse.csr_array(matrix))
    return DenseSketch(np.asarray(as_rows("sketch", matrix)))


def _named(name: str, k: int, n_features: int, seed: int | None) -> Sketch:
    name = canonical_name("sketch", name, [*SKETCHES, "identity"])
    if name == "identity":
        return Sketch(n_features, n_features)
    if seed is not None and (shared := _in_use.get((name, k, n_features, seed))):
        return shared
    require_memory(
        n_features * (48 if name in SPARSE_SKETCHES else 16 * k) + 64 * k * k,
        f"A {name} sketch of {n_features:,} features with k = {k:,}",
        "Use a smaller k, sketch='count', or fewer features.",
    )
    matrix = SKETCHES[name](k, n_features, seed)
    sketch = DenseSketch(matrix) if isinstance(matrix, np.ndarray) else SparseSketch(matrix)
    if seed is not None:
        _in_use[name, k, n_features, seed] = sketch
    return sketch


def rebuild_sketch(saved: Saved, n_features: int) -> Sketch:
    layout = saved.value("layout", str)
    if layout == "identity":
        return Sketch(n_features, n_features)
    if layout == "dense":
        return DenseSketch(saved.array("matrix", (None, n_features)))
    values = saved.array("values", (None,))
    where = tuple(saved.array(name, values.shape, np.int64) for name in ("rows", "columns"))
    k = count("k", saved.value("k"))
    require_memory(16 * n_features + 8 * k, "The saved sketch", "The file may be damaged.")
    return SparseSketch(sparse.coo_array((values, where), (k, n_features)))


@kernel
def _densify(rows: SparseParts, width: int) -> Matrix:
    data, indices, start, stop = rows
    dense = np.zeros((len(start), width))
    for t in range(len(start)):
        for entry in range(start[t], stop[t]):
            dense[t, indices[entry]] += data[entry]
    return dense


@kernel
def _sparse_by_sparse(rows: SparseParts, columns: SparseParts, width: int) -> Matrix:
    data, indices, start, stop = rows
    weights, buckets, first, last = columns
    product = np.zeros((len(start), width))
    for t in range(len(start)):
        for entry in range(start[t], stop[t]):
            for slot in range(first[indices[entry]], last[indices[entry]]):
                product[t, buckets[slot]] += data[entry] * weights[slot]
    return product


@kernel
def _dense_by_sparse(rows: Matrix, columns: SparseParts, width: int) -> Matrix:
    weights, buckets, first, last = columns
    product = np.zeros((len(rows), width))
    for j in range(len(first)):
        for slot in range(first[j], last[j]):
            weight, bucket = weights[slot], buckets[slot]
            for t in range(len(rows)):
                product[t, bucket] += weight * rows[t, np.uint64(j)]
    return product
