"""Explicit vector registers for kernels.

Rows here are about 50 numbers long. A compiler's own vectorised loop spends most of such a row on
its prologue and remainder, and never keeps a tile of a matrix in registers. So rows are padded to
whole vectors, and kernels name their registers. LLVM maps them to whatever the processor has.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.numerics.jit import CPU_FEATURES, allocating, kernel

LANES = 8 if "+avx512f" in CPU_FEATURES else 4
# The float64 in a cache line.
LINE = 8

Registers: TypeAlias = Any


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned_zeros(rows: int, columns: int, dtype: DTypeLike = np.float64) -> Matrix:
    """Zeros with rows padded to whole vectors, none of which straddles two cache lines."""
    size = np.dtype(dtype).itemsize
    step = 8 * LANES // size
    shape = (rows, -(-columns // step) * step)
    buffer = np.zeros(math.prod(shape) + step, dtype)
    offset = -buffer.ctypes.data // size % step
    return buffer[offset : offset + math.prod(shape)].reshape(shape)


@allocating
def aligned_empty(rows: int, width: int, dtype: DTypeLike) -> Matrix:
    """For kernels, whose own arrays are aligned for four lanes only. `width` is padded already."""
    buffer = np.empty(rows * width + 2 * LANES, dtype)
    offset = -np.int64(buffer.ctypes.data) % (8 * LANES) // buffer.itemsize
    return buffer[offset : offset + rows * width].reshape((rows, width))


@kernel
def staggered_empty(rows: int, columns: int, dtype: DTypeLike) -> Matrix:
    """An odd number of cache lines a row, or a column of the matrix would crowd one cache set."""
    return aligned_empty(rows, ((columns + 7) // 8 | 1) * 8, dtype)


def pad(matrix: Matrix, rows: int | None = None, dtype: DTypeLike = np.float64) -> Matrix:
    result = aligned_zeros(len(matrix) if rows is None else rows, matrix.shape[1], dtype)
    result[: len(matrix), : matrix.shape[1]] = matrix
    return result


class RegistersType(types.Type):  # type: ignore[misc]
    """A tile of `rows` × `count` vectors, each of LANES float64 or twice as many float32."""

    def __init__(self, dtype: Any, rows: int, count: int) -> None:
        self.dtype, self.rows, self.count = dtype, rows, count
        self.places = [(row, index) for row in range(rows) for index in range(count)]
        number = ir.DoubleType() if dtype == types.float64 else ir.FloatType()
        self.vector = ir.VectorType(number, LANES * 64 // dtype.bitwidth)
        super().__init__(f"Registers({dtype}, {rows}, {count})")


@register_model(RegistersType)
class RegistersModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, kind: RegistersType) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.vector, len(kind.places)))


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
    return operation


def _tile(dtype: Any, *shape: Any) -> RegistersType | None:
    """None, which Numba takes as a refusal, unless the shape is constant."""
    sizes = [getattr(each, "literal_value", each) for each in shape]
    return RegistersType(dtype, *sizes) if all(isinstance(each, int) for each in sizes) else None


def _address(
    context: BaseContext,
    builder: ir.IRBuilder,
    matrix: Any,
    values: Sequence[ir.Value],
    down: int = 0,
) -> Any:
    """Of `matrix[row + down, column]`, given those three values. `down` stops at the last row."""
    array, (row, column) = context.make_array(matrix)(context, builder, values[0]), values[1:3]
    if down:
        last = builder.sub(builder.extract_value(array.shape, 0), row.type(1))
        row = builder.add(row, row.type(down))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
    checked = context.enable_boundscheck
    return cgutils.get_item_pointer(
        context, builder, matrix, array, [row, column], boundscheck=checked
    )


def _addresses(
    context: BaseContext, builder: ir.IRBuilder, matrix: Any, values: Sequence[ir.Value], tile: Any
) -> list[Any]:
    assert (matrix.layout, matrix.dtype) == ("C", tile.dtype)
    if context.enable_boundscheck:
        last = builder.add(values[2], cgutils.intp_t(tile.count * tile.vector.count - 1))
        _address(context, builder, matrix, (*values[:2], last))
    rows = [_address(context, builder, matrix, values, row) for row in range(tile.rows)]
    rows = [builder.bitcast(each, tile.vector.as_pointer()) for each in rows]
    return [builder.gep(rows[row], [cgutils.intp_t(index)]) for row, index in tile.places]


def _in_every_lane(builder: ir.IRBuilder, number: ir.Value, tile: Any) -> Any:
    single = builder.insert_element(tile.vector(ir.Undefined), number, cgutils.int32_t(0))
    first = ir.VectorType(cgutils.int32_t, tile.vector.count)(None)
    return builder.shuffle_vector(single, single, first)


def _vectors(builder: ir.IRBuilder, value: ir.Value, kind: Any, tile: Any) -> list[Any]:
    """A vector for each place in the tile, from a number or registers, as NumPy broadcasts."""
    if not isinstance(kind, RegistersType):
        return [_in_every_lane(builder, value, tile)] * len(tile.places)
    own = cgutils.unpack_tuple(builder, value, len(kind.places))
    return [own[row % kind.rows * kind.count + index % kind.count] for row, index in tile.places]


def _halves(builder: ir.IRBuilder, vector: ir.Value, half: int) -> list[Any]:
    mask = ir.VectorType(cgutils.int32_t, half)
    return [
        builder.shuffle_vector(vector, vector, mask(list(range(start, start + half))))
        for start in (0, half)
    ]


def _emit_load(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    addresses = _addresses(context, builder, signature.args[0], values, signature.return_type)
    return cgutils.pack_array(builder, [builder.load(each, align=4) for each in addresses])


@_operation
def load(_: object, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """`count` vectors from `matrix[row, column:]`. The count must be a constant."""
    tile = _tile(matrix.dtype, 1, count)
    return tile and (tile(matrix, types.intp, types.intp, count), _emit_load)


@_operation
def load_tile(_: object, matrix: Any, row: Any, column: Any, rows: Any, count: Any) -> Any:
    """The same from each of `rows` rows. A tile that overhangs the matrix repeats its last row."""
    tile = _tile(matrix.dtype, rows, count)
    return tile and (tile(matrix, types.intp, types.intp, rows, count), _emit_load)


@_operation
def spread(_: object, matrix: Any, row: Any, column: Any, rows: Any) -> Any:
    """`matrix[row : row + rows, column]`, each number in every lane. Any layout will do."""
    tile: Any = _tile(matrix.dtype, rows, 1)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        addresses = [_address(context, builder, matrix, values, row) for row in range(tile.rows)]
        vectors = [_in_every_lane(builder, builder.load(each), tile) for each in addresses]
        return cgutils.pack_array(builder, vectors)

    return tile and (tile(matrix, types.intp, types.intp, rows), emit)


@_operation
def store(_: object, matrix: Any, row: Any, column: Any, tile: Any) -> Any:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        addresses = _addresses(context, builder, matrix, values, tile)
        vectors = _vectors(builder, values[3], tile, tile)
        # Backwards, so that the rows which overhang are overwritten.
        for vector, address in zip(vectors[::-1], addresses[::-1], strict=True):
            builder.store(vector, address, align=4)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, tile), emit


@_operation
def lanes(_: object, matrix: Any) -> Any:
    """How many of this matrix's numbers a vector holds, as a constant."""
    count = RegistersType(matrix.dtype, 1, 1).vector.count
    return types.intp(matrix), lambda *_: cgutils.intp_t(count)


@_operation
def copy_vector(_: object, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copy LANES numbers to the same place in a matrix of the other precision."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        here, there = (
            builder.bitcast(
                _address(context, builder, kind, (value, *values[2:])),
                ir.VectorType(context.get_value_type(kind.dtype), LANES).as_pointer(),
            )
            for kind, value in zip((source, target), values, strict=False)
        )
        convert = builder.fpext if target.dtype == types.float64 else builder.fptrunc
        builder.store(convert(builder.load(here, align=4), there.type.pointee), there, align=4)
        return context.get_dummy_value()

    return types.none(source, target, types.intp, types.intp), emit


@_operation
def prefetch(_: object, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching the cache line of `matrix[row, column]`, which need not exist."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        array = context.make_array(matrix)(context, builder, values[0])
        address = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read_data_into_second_level = [cgutils.int32_t(flag) for flag in (0, 2, 1)]
        builder.call(
            hint, [builder.bitcast(address, cgutils.voidptr_t), *read_data_into_second_level]
        )
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), emit


@_operation
def zeros(_: object, count: Any) -> Any:
    tile = _tile(types.float64, 1, count)
    return tile and (tile(count), lambda context, *_: context.get_constant_null(tile))


@_operation
def fma(_: object, factor: Any, registers: Any, addend: Any) -> Any:
    """factor · registers + addend, in the addend's shape. The factor may be a number."""

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        operands = [
            _vectors(builder, *each, addend) for each in zip(values, signature.args, strict=True)
        ]
        fused = ("contract",)
        sums = [
            builder.fadd(builder.fmul(a, b, flags=fused), c, flags=fused)
            for a, b, c in zip(*operands, strict=True)
        ]
        return cgutils.pack_array(builder, sums)

    factor = factor if isinstance(factor, RegistersType) else addend.dtype
    return addend(factor, registers, addend), emit


@_operation
def total(_: object, register: Any) -> Any:
    """The sum of one register's lanes."""
    if register.count != 1:
        return None

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector = builder.extract_value(values[0], 0)
        while (half := vector.type.count // 2) > 0:
            vector = builder.fadd(*_halves(builder, vector, half))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(register), emit
