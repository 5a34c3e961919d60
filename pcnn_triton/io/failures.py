"""Turning whatever a parser raises into one line that names the file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pcnn_triton.errors import InputError


class FormatError(Exception):
    """What is wrong with a file, in words. `blaming` adds its name."""


@contextlib.contextmanager
def blaming(path: Path, action: str = "read") -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # parsers raise anything at all on a damaged file
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"{path}: cannot be {action}: {' '.join(cause.split())[:200]}") from error
