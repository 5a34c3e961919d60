"""The errors for problems that the user can fix, which the command line shows as one line."""

import importlib
from typing import Any

_PACKAGES = {"charset_normalizer": "charset-normalizer", "lzf": "python-neo-lzf"}  # where the names differ


class InputError(ValueError):
    """A file, data set, run folder or option that cannot be used. The message names it and the cause."""


def require(module_name: str) -> Any:
    """Import a library of the `app` extra, or say how to install it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        missing, wanted = error.name or module_name, module_name.partition(".")[0]
        # Installing the library also brings whatever it failed to import itself.
        message = f"this needs the module {missing}, which is missing: pip install {_PACKAGES.get(wanted, wanted)}"
        raise ModuleNotFoundError(message, name=missing) from error
