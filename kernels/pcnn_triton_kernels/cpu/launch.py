"""Run `kernel(program, *arguments)` for each of a number of programs, on as many threads as torch uses.

Tensors reach a kernel as pointers, as in Triton, and named tuples keep their fields. The threads are torch's own OpenMP
team where that is safe: its idle threads spin after each op, and would take the cores from any others.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import math
import operator
import os
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding
import numba
import numpy as np
import torch
from numba import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from torch import Tensor

from pcnn_triton_kernels.cpu.simd import FEATURES, I64, Pointer

team_process = os.getpid()
"""The process that may use OpenMP's threads. In one forked from it, GNU OpenMP would wait for them for ever."""

_HEADER = 3  # words before the arguments: threads begun, programs begun, and programs in all
_ALIGNMENT = 64
_HUGE_PAGE_BYTES = 1 << 22


class Scratch(NamedTuple):
    """An argument that becomes a buffer for each thread. It holds whatever the thread's last program left."""

    size: int
    dtype: torch.dtype


def buffer(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor that a kernel will fill. NumPy asks Linux for huge pages, which makes first touch far cheaper."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    storage = torch.from_numpy(memory[skip : skip + size]).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).resize_(shape)


def launch(kernel: Any, programs: int, *arguments: Any) -> None:
    if not programs:
        return
    # All of torch's threads or one: OpenMP ends those that a smaller team leaves out.
    threads = torch.get_num_threads() if programs > 1 else 1
    words: list[Any] = [0, 0, programs]
    buffers: list[Tensor] = []
    entry, layout = _compile(kernel, _flatten(arguments, words, buffers, threads))
    data = (ctypes.c_int64 * len(words))()
    layout.pack_into(data, 0, *words)
    if threads == 1:
        entry(data)
    elif os.getpid() == team_process and (run_on_team := _openmp()):
        run_on_team(entry, data, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(entry, [data] * threads))


@functools.cache
def _openmp() -> Any:
    """`GOMP_parallel` of the library that torch is linked to, if it has one."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _flatten(values: tuple[Any, ...], words: list[Any], buffers: list[Tensor], threads: int) -> tuple[Any, ...]:
    """Append the values' 64-bit words, and describe their types."""
    kinds: list[Any] = [type(values)]
    for value in values:
        kind = type(value)
        if isinstance(value, (int, float)):
            words.append(value)
            kinds.append(float if isinstance(value, float) else int)
        elif kind is Scratch:
            size = -(-value.size // _ALIGNMENT) * _ALIGNMENT
            buffers.append(buffer((threads, size), value.dtype))
            words += buffers[-1].data_ptr(), size
            kinds.append((Scratch, value.dtype))
        elif isinstance(value, tuple):
            kinds.append(_flatten(value, words, buffers, threads))
        elif isinstance(value, Tensor):
            words.append(value.data_ptr())
            kinds.append(value.dtype)
        else:  # a NumPy integer
            words.append(operator.index(value))
            kinds.append(int)
    return tuple(kinds)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, torch.dtype):
        return types.CPointer(getattr(types, str(kind).removeprefix("torch.")))
    if not isinstance(kind, tuple):
        return types.float64 if kind is float else types.int64
    if kind[0] is Scratch:
        return _numba_type(kind[1])
    return types.BaseTuple.from_types([_numba_type(member) for member in kind[1:]], kind[0])


def _word_formats(kind: Any) -> str:
    if not isinstance(kind, tuple):
        return "d" if kind is float else "q"
    return "qq" if kind[0] is Scratch else "".join(map(_word_formats, kind[1:]))


def _emit_argument(context: Any, builder: Any, kind: Any, words: Iterator[Any], thread: Any) -> Any:
    own = _numba_type(kind)
    if isinstance(kind, torch.dtype):
        return builder.inttoptr(next(words), context.get_value_type(own))
    if not isinstance(kind, tuple):
        return builder.bitcast(next(words), context.get_value_type(own))
    members = [_emit_argument(context, builder, member, words, thread) for member in kind[1:]]
    if kind[0] is Scratch:
        return builder.gep(members[0], [builder.mul(thread, next(words))])
    return context.make_tuple(builder, own, members)


@intrinsic
def _take_number(_: Any, counter: Any) -> Any:
    return types.int64(counter), lambda _, builder, __, values: builder.atomic_rmw(
        "add", values[0], I64(1), "monotonic"
    )


_kernel: Any = None
_unpack: Any = None


def _entry(data: Pointer) -> None:
    """What each thread runs. `_compile` makes a copy whose globals name its kernel."""
    arguments = _unpack(data, _take_number(data))
    program = _take_number(data + 1)
    while program < data[2]:
        _kernel(program, *arguments)
        program = _take_number(data + 1)


@functools.cache
def _compile(kernel: Any, kinds: tuple[Any, ...]) -> tuple[Any, struct.Struct]:
    formats = "q" * _HEADER + _word_formats(kinds)

    @intrinsic
    def unpack(_: Any, data: Any, thread: Any) -> Any:
        _announce()

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            words = (builder.load(builder.gep(values[0], [I64(index)])) for index in range(_HEADER, len(formats)))
            return _emit_argument(context, builder, kinds, words, values[1])

        return _numba_type(kinds)(data, thread), emit

    # Numba's cache is keyed by name, and would miss a change in any file but this one.
    digest = hashlib.sha256(f"{_build_identity()}{kinds}".encode()).hexdigest()[:16]
    entry = FunctionType(_entry.__code__, globals() | {"_kernel": kernel, "_unpack": unpack})
    entry.__qualname__ = f"{kernel.__name__}_{digest}"
    with _without_loop_vectoriser():
        function = _cached_if_possible(entry)
    callable_entry = function.ctypes
    callable_entry.owner = function  # keeps the code alive
    return callable_entry, struct.Struct("=" + formats)


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Without first loading all that Numba can compile, which takes longer than a small job does."""
        return self._load_overload(sig, target_context)


def _cached_if_possible(entry: Any) -> Any:
    signature, options = types.void(types.CPointer(types.int64)), {"error_model": "numpy", "_nrt": False}
    try:
        function: Any = CFunc(entry, (signature.args, signature.return_type), {}, options)
        function._cache = _Cache(entry)
        function.compile()
        return function
    except Exception:  # a damaged or unwritable cache raises many kinds; a real fault raises again below
        with contextlib.suppress(OSError, RuntimeError):
            FunctionCache(entry).flush()
        return numba.cfunc(signature, **options)(entry)


@contextlib.contextmanager
def _without_loop_vectoriser() -> Iterator[None]:
    """The vectors here are explicit. Vectorising the short loops that remain only slows them, and the compiler."""
    with global_compiler_lock:
        before, numba.config.LOOP_VECTORIZE = numba.config.LOOP_VECTORIZE, False
        try:
            yield
        finally:
            numba.config.LOOP_VECTORIZE = before


@functools.cache
def _build_identity() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    return f"{hashlib.sha256(sources).hexdigest()}{processor}{FEATURES}{numba.__version__}"


@functools.cache
def _announce() -> None:
    logging.getLogger("pcnn_triton").info("Compiling the CPU kernels. It takes some seconds, and happens once.")
