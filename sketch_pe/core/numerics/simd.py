"""Explicit vector registers for kernels.

Rows here are about 50 numbers long. A compiler's own vectorised loop spends most of such a row on
its prologue and remainder, and never keeps a tile of a matrix in registers. So rows are padded to
whole vectors, and kernels name their registers. LLVM maps them to whatever the processor has.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.numerics.jit import CPU_FEATURES, inline

LANES = 8 if "+avx512f" in CPU_FEATURES else 4
VECTOR = ir.VectorType(ir.DoubleType(), LANES)

Registers: TypeAlias = Any


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned_zeros(rows: int, columns: int) -> Matrix:
    """Zeros with rows padded to whole vectors, none of which straddles two cache lines."""
    shape = (rows, padded(columns))
    buffer = np.zeros(math.prod(shape) + LANES)
    offset = -buffer.ctypes.data // 8 % LANES
    return buffer[offset : offset + math.prod(shape)].reshape(shape)


@inline
def aligned_empty(rows: int, width: int) -> Matrix:
    """For kernels, whose own arrays are aligned for four lanes only. `width` is padded already."""
    buffer = np.empty(rows * width + LANES)
    offset = -np.int64(buffer.ctypes.data) // 8 % LANES
    return buffer[offset : offset + rows * width].reshape((rows, width))


@inline
def staggered_empty(rows: int, columns: int) -> Matrix:
    """An odd number of cache lines a row, or a column of the matrix would crowd one cache set."""
    return aligned_empty(rows, ((columns + 7) // 8 | 1) * 8)


def pad(matrix: Matrix, rows: int | None = None) -> Matrix:
    result = aligned_zeros(len(matrix) if rows is None else rows, matrix.shape[1])
    result[: len(matrix), : matrix.shape[1]] = matrix
    return result


class RegistersType(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Registers({count})")


@register_model(RegistersType)
class RegistersModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: RegistersType) -> None:
        super().__init__(manager, kind, ir.ArrayType(VECTOR, kind.count))


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
    return operation


def _is_matrix(kind: Any) -> bool:
    return bool(kind.ndim == 2 and kind.layout == "C" and kind.dtype == types.float64)


def _addresses(context: Any, builder: Any, kind: Any, values: Any, count: int) -> list[Any]:
    array, (row, column) = context.make_array(kind)(context, builder, values[0]), values[1:3]
    if context.enable_boundscheck:
        last = builder.add(column, column.type(count * LANES - 1))
        cgutils.get_item_pointer(context, builder, kind, array, [row, last], boundscheck=True)
    first = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    vectors = builder.bitcast(first, VECTOR.as_pointer())
    return [builder.gep(vectors, [row.type(index)]) for index in range(count)]


def _vectors(builder: Any, value: Any, count: int) -> list[Any]:
    """The vectors in some registers. A scalar stands for itself in every lane."""
    if isinstance(value.type, ir.ArrayType):
        return list(cgutils.unpack_tuple(builder, value, count))
    single = builder.insert_element(VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return [
        builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))
    ] * count


def _halves(builder: Any, vector: Any, half: int) -> list[Any]:
    mask = ir.VectorType(cgutils.int32_t, half)
    return [
        builder.shuffle_vector(vector, vector, mask(list(range(start, start + half))))
        for start in (0, half)
    ]


@_operation
def load(_: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """`count` vectors from `matrix[row, column:]`. The count must be a constant."""
    if not (_is_matrix(matrix) and isinstance(count, types.IntegerLiteral)):
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, matrix, values, count.literal_value)
        return cgutils.pack_array(builder, [builder.load(each, align=8) for each in addresses])

    return RegistersType(count.literal_value)(matrix, types.intp, types.intp, count), emit


@_operation
def store(_: Any, matrix: Any, row: Any, column: Any, registers: Any) -> Any:
    if not _is_matrix(matrix):
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, matrix, values, registers.count)
        vectors = _vectors(builder, values[3], registers.count)
        for vector, address in zip(vectors, addresses, strict=True):
            builder.store(vector, address, align=8)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, registers), emit


@_operation
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching the cache line of `matrix[row, column]`, which need not exist."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        address = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading_as_data = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), *for_reading_as_data])
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), emit


@_operation
def zeros(_: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    blank = ir.ArrayType(VECTOR, count.literal_value)(None)
    return RegistersType(count.literal_value)(count), lambda *_: blank


@_operation
def fma(_: Any, factor: Any, registers: Any, addend: Any) -> Any:
    """factor · registers + addend, where the factor is a scalar or more registers."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        operands = [_vectors(builder, value, registers.count) for value in values]
        fused = ("contract",)
        sums = [
            builder.fadd(builder.fmul(a, b, flags=fused), c, flags=fused)
            for a, b, c in zip(*operands, strict=True)
        ]
        return cgutils.pack_array(builder, sums)

    factor = factor if isinstance(factor, RegistersType) else types.float64
    return registers(factor, registers, addend), emit


@_operation
def total(_: Any, register: Any) -> Any:
    """The sum of one register's lanes."""
    if register.count != 1:
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = builder.extract_value(values[0], 0)
        while (half := vector.type.count // 2) > 0:
            vector = builder.fadd(*_halves(builder, vector, half))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(register), emit
