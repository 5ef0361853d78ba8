"""ATD-L's kernels chained into one call, for learning and reading a sparse row at a time.

On a single row, entering each kernel from Python costs several times its arithmetic.
"""

from sketch_pe.agents.engine.descent import Rule, descend_sparse
from sketch_pe.agents.engine.gram import advance_root
from sketch_pe.agents.engine.stream import scan_traces, sparse_differences, step_scalars
from sketch_pe.core.arrays import Columns, Indices, Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.numerics.products import dot, gather, gather_and_scatter


@kernel
def sparse_steps(
    data: Vector, indices: Columns, start: Indices, stop: Indices,
    next_data: Vector, next_indices: Columns, next_start: Indices, next_stop: Indices,
    reward: Vector, discount: Vector, first: Mask, rho: Vector, scratch: Vector, memory: Vector,
    sketch: Matrix, sketched_trace: Matrix, system: Matrix, touched: Mask, root: Matrix,
    k: int, rule: Rule, base: Vector, trace: Vector, c: Matrix,
    scale: float, offset: float, n_live: int, live: Columns, is_live: Mask,
) -> tuple[bool, float, float, int]:  # fmt: skip
    x, x_next = (data, indices, start, stop), (next_data, next_indices, next_start, next_stop)
    difference, norms = sparse_differences(x, discount, x_next, scratch)
    scalars, _ = step_scalars(reward, discount, first, rho, norms, memory)
    traces = scan_traces(gather(x, sketch), scalars, rule[0], sketched_trace)
    products = gather_and_scatter(system, touched, difference, traces)
    gain, turn = advance_root(root, k, traces, products, scalars)
    return descend_sparse(
        x, difference, scalars, rule, products, traces, gain, turn,
        base, trace, c, scale, offset, n_live, live, is_live,
    )  # fmt: skip


@kernel
def sparse_value(
    data: Vector, indices: Columns, start: Indices, stop: Indices,
    system: Matrix, root: Matrix, base: Vector, offset: float, trace: Vector, c: Matrix,
) -> float:  # fmt: skip
    """x·(u + oy + MᵀFc) for the one row x."""
    value, product = 0.0, gather((data, indices, start, stop), system)
    for entry in range(start[0], stop[0]):
        value += data[entry] * (base[indices[entry]] + offset * trace[indices[entry]])
    for j in range(len(root)):
        value += product[0, j] * dot(root, j, c, 0)
    return value
