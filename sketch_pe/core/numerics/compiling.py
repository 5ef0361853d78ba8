"""Where we part from Numba's defaults, so that a first run compiles less and later ones load less.

The private methods here override Numba's. Should it rename one, its own slower way comes back.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

# A helper is compiled again for each value of such an argument, and not for those of any other.
Constant = Annotated[int, "constant"]


class _HelperCode(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise it and make machine code of it, and do so again in each caller."""

    def _optimize_final_module(self) -> None:
        """It is optimised as a part of the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: BaseContext) -> Any:
        """Numba would first import all that it can compile, which only compiling needs."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def helper(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`function` as a part of each kernel that calls it, with no machine code of its own."""
    parameters = list(inspect.signature(function).parameters.values())
    options = options | {"no_cpython_wrapper": True}

    @functools.cache
    def lowered(*kinds: Any) -> Any:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        flags = cpu_target.options.parse_as_flags(Flags(), options)
        flags.no_compile, code = True, _HelperCode(target.codegen(), function.__qualname__)
        return compile_extra(typing, target, function, kinds, None, flags, {}, code)

    @functools.wraps(function)
    def typed(_: object, *kinds: Any) -> Any:
        result = lowered(*map(_needed_type, parameters, kinds))

        def emit(
            context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
        ) -> ir.Value:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, result.signature, values)

        return result.signature, emit

    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
    vars(typed)["__signature__"] = inspect.Signature([first, *parameters])
    return intrinsic(prefer_literal=True)(typed)


def _needed_type(parameter: inspect.Parameter, kind: Any) -> Any:
    return kind if parameter.annotation == Constant else types.unliteral(kind)
