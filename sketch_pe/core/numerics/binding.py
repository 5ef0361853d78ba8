"""Calling a kernel again and again on the same arrays, without handing them over each time.

Numba spends a tenth of a microsecond or more on each array argument, and a learner's step has
forty. So their addresses and shapes are written down once, and each call says only where that is.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core.base import BaseContext
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from sketch_pe.core.numerics.jit import Function, compiled
from sketch_pe.core.private_names import struct_value

Result = TypeVar("Result")
Bound: TypeAlias = Any
WORD = ir.IntType(64)


def bindable(function: Function) -> Function:
    """Compile a kernel that takes a `Bound` first. It is too short to give up the GIL for."""
    return compiled(function, nogil=False)


def bind(function: Callable[..., Result], arguments: Any, *examples: Any) -> Callable[..., Result]:
    """A call of a `bindable` kernel, in which `unbound` gives these `arguments`.

    They are arrays, numbers and tuples of them. The call takes more numbers, like the `examples`.
    """
    kinds = BoundType(typeof(arguments)), *map(typeof, examples)
    layout = np.array(_words(arguments), np.int64)
    call = partial(cast(Any, function).compile(kinds), layout.ctypes.data)
    # Compiled code only borrows these, so this is what keeps them alive.
    vars(call)["borrowed"] = layout, arguments
    return call


class BoundType(types.Type):  # type: ignore[misc]
    def __init__(self, arguments: Any) -> None:
        self.arguments = arguments
        super().__init__(f"Bound({arguments})")


register_model(BoundType)(models.OpaqueModel)
unbox(BoundType)(lambda _, address, boxer: NativeValue(boxer.pyapi.long_as_voidptr(address)))


def _words(value: Any) -> list[int]:
    if isinstance(value, tuple):
        return [word for each in value for word in _words(each)]
    if isinstance(value, np.ndarray):
        return [value.ctypes.data, *value.shape, *value.strides]
    if value is None:
        return []
    return [np.float64(value).view(np.int64).item() if isinstance(value, float) else int(value)]


@intrinsic  # type: ignore[untyped-decorator]
def unbound(_: object, bound: Any) -> Any:
    """In a kernel: the arguments that were bound."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        first = builder.bitcast(values[0], WORD.as_pointer())
        words = (builder.load(builder.gep(first, [WORD(at)])) for at in count())
        return _from_words(context, builder, bound.arguments, words)

    return bound.arguments(bound), emit


def _from_words(
    context: BaseContext, builder: ir.IRBuilder, kind: Any, words: Iterator[ir.Value]
) -> ir.Value:
    """What `_words` wrote. Arrays have no owner, so that using them counts no references."""
    if isinstance(kind, types.BaseTuple):
        parts = [_from_words(context, builder, each, words) for each in kind]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(words), array.data.type)
        shape, strides = ([*islice(words, kind.ndim)] for _ in range(2))
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
        )
        return struct_value(array)
    if kind == types.none:
        return context.get_dummy_value()
    if kind == types.float64:
        return builder.bitcast(next(words), ir.DoubleType())
    return context.cast(builder, next(words), types.int64, kind)
