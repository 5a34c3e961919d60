"""Turning whatever a parser raises into one line that names the file."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path

from pcnn_triton.errors import InputError

_is_trusting = contextvars.ContextVar("is_trusting", default=False)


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


def check_count(promised: int, held: int, what: str) -> None:
    if not 0 <= promised <= held:
        raise FormatError(f"is truncated: its header promises {promised:,} {what}, but it holds {max(held, 0):,}")


def doubt(cause: str) -> None:
    """Refuse a file that could be read, but maybe not as it was meant."""
    if not _is_trusting.get():
        raise FormatError(cause)


@contextlib.contextmanager
def trusting(is_on: bool = True) -> Iterator[None]:
    """Read without doubts, as runs in format 1 did. Their digest tells whether the result is what they had."""
    token = _is_trusting.set(is_on)
    try:
        yield
    finally:
        _is_trusting.reset(token)
