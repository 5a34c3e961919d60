"""The `pcnn` command. It is apart from `pcnn_triton` so that help and usage errors do not wait for torch to load."""

import atexit
import gc
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from pcnn_triton_cli.parser import build_parser

_USER_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141
# By its path: the name is not this project's on PyPI.
_INSTALL_THE_EXTRA = "the commands need the extra: in the project's folder, run pip install '.[app]'"
_OUT_OF_MEMORY = ("out of memory", "DefaultCPUAllocator", "bad_alloc")


class _Notices(logging.Handler):
    """Shows what the library logs, such as that it is compiling its kernels."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


_NOTICES = _Notices()


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    try:
        return _run(options.pop("command"), options)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(command: str, options: dict[str, object]) -> int:
    errors = _load("pcnn_triton.errors")  # this imports torch
    logger = logging.getLogger("pcnn_triton")
    logger.setLevel(logging.INFO)
    logger.addHandler(_NOTICES)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            return _load(f"pcnn_triton.commands.{command}").run(**options) or 0
        except BrokenPipeError:  # the reader, such as head, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        except (errors.InputError, OSError, ModuleNotFoundError) as error:
            is_missing = isinstance(error, ModuleNotFoundError)
            _say(f"{error}; {_INSTALL_THE_EXTRA}" if is_missing else str(error))
            return _USER_ERROR
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            _say(f"{command} ran out of memory: {_first_line(error) or 'the input is too large'}")
            return _USER_ERROR


def _load(name: str) -> ModuleType:
    """The collector would walk the objects that torch and Numba import many times over, and again at exit."""
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_spare_triton)


def _spare_triton() -> None:
    """Its bindings print a long report of leaks unless they are collected at exit."""
    if "triton" in sys.modules:
        gc.unfreeze()


def _is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch raises a plain RuntimeError, which only its words tell from a bug."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _say(text: str) -> None:
    print("pcnn:", " ".join(line.strip() for line in text.splitlines()), file=sys.stderr)
