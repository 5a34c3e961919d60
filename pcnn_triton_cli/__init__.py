"""The `pcnn` command. It is apart from `pcnn_triton` so that help and usage errors do not wait for torch to load."""

import importlib
import sys
import warnings
from collections.abc import Sequence

from pcnn_triton_cli.parser import build_parser

_USER_ERROR = 2
_INTERRUPTED = 130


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
        except (InputError, OSError, ModuleNotFoundError) as error:
            _say(str(error))
            return _USER_ERROR


def _say(text: str) -> None:
    print("pcnn:", " ".join(line.strip() for line in text.splitlines()), file=sys.stderr)
