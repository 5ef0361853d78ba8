"""Calling a kernel again and again on the same arrays, without handing them over each time.

Numba spends a tenth of a microsecond or more on each array argument, and a learner's step has
forty. So they are laid out once, as compiled code holds them, and each call passes that address.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core.base import BaseContext
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

from sketch_pe.core.numerics.jit import Function, compiled, kernel

Result = TypeVar("Result")
Bound: TypeAlias = Any


def bindable(function: Function) -> Function:
    """Compile a kernel that takes a `Bound` first. It is too short to give up the GIL for."""
    return compiled(function, nogil=False)


def bind(function: Callable[..., Result], arguments: Any, *examples: Any) -> Callable[..., Result]:
    """A call of a `bindable` kernel, in which `unbound` gives these `arguments`.

    They are arrays, numbers and tuples of them. The call takes more numbers, like the `examples`.
    """
    kinds, layout = (BoundType(typeof(arguments)), *map(typeof, examples)), _laid_out(arguments)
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


@intrinsic  # type: ignore[untyped-decorator]
def unbound(_: object, bound: Any) -> Any:
    """In a kernel: the arguments that were bound."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        pointer = context.get_value_type(bound.arguments).as_pointer()
        return builder.load(builder.bitcast(values[0], pointer))

    return bound.arguments(bound), emit


@kernel
def _laid_out(arguments: Any) -> NDArray[np.uint8]:
    layout = np.empty(_size_of(arguments), np.uint8)
    _store(arguments, layout.ctypes.data)
    return layout


@intrinsic  # type: ignore[untyped-decorator]
def _size_of(_: object, arguments: Any) -> Any:
    def emit(context: BaseContext, *_: object) -> ir.Value:
        size = context.get_abi_sizeof(context.get_value_type(arguments))
        return context.get_constant(types.intp, size)

    return types.intp(arguments), emit


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: object, arguments: Any, address: Any) -> Any:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        pointer = builder.inttoptr(values[1], values[0].type.as_pointer())
        builder.store(_ownerless(context, builder, arguments, values[0]), pointer)
        return context.get_dummy_value()

    return types.none(arguments, address), emit


def _ownerless(context: BaseContext, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
    """The same arrays with no owner, so that using them counts no references."""
    if isinstance(kind, types.BaseTuple):
        for index, part in enumerate(kind):
            item = _ownerless(context, builder, part, builder.extract_value(value, index))
            value = builder.insert_value(value, item, index)
    elif isinstance(kind, types.Array):
        owner = context.data_model_manager[kind].get_field_position("meminfo")
        value = builder.insert_value(value, value.type.elements[owner](None), owner)
    return value
