"""The `pcnn` command. It is apart from `pcnn_triton` so that help and usage errors do not wait for torch to load."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from pcnn_triton_cli.parser import build_parser

_USER_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    try:
        return _run(options.pop("command"), options)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(command: str, options: dict[str, object]) -> int:
    from pcnn_triton.errors import InputError

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            return importlib.import_module(f"pcnn_triton.commands.{command}").run(**options) or 0
        except BrokenPipeError:  # the reader, such as head, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        except (InputError, OSError, ModuleNotFoundError) as error:
            _say(str(error))
            return _USER_ERROR


def _say(text: str) -> None:
    print("pcnn:", " ".join(line.strip() for line in text.splitlines()), file=sys.stderr)
