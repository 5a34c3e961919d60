"""Decorators for the functions that kernels are made of. Python cannot call them.

`numba.njit` would optimise each function and turn it into machine code, then do so again inside every caller, which
triples the time to compile. These are only translated, and the kernel that they end up in is optimised once.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic


class _Unfinished(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _decorate(function: Callable[..., Any], is_inlined: bool) -> Any:
    @functools.cache
    def translate(kinds: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.forceinline = "numpy", is_inlined
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library=library)

    def resolve(_: Any, *given: Any) -> Any:
        kinds = tuple(map(types.unliteral, given))
        result = translate(kinds)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            arguments = cgutils.unpack_tuple(builder, values[0])
            return context.call_internal_no_propagate(builder, result.fndesc, result.signature, arguments)[1]

        return result.signature.return_type(types.StarArgTuple.from_types(kinds)), emit

    resolve.__name__ = function.__name__
    return intrinsic(resolve)


def compiled(function: Callable[..., Any]) -> Any:
    return _decorate(function, is_inlined=False)


def inlined(function: Callable[..., Any]) -> Any:
    return _decorate(function, is_inlined=True)
