"""Replacing a file all at once."""

import contextlib
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden temporary path beside `path`, with the same extension, that replaces `path` if the block succeeds.

    Example:
        >>> with atomic("notes.txt") as temporary:
        ...     temporary.write_text("whole or not at all")
        19
    """
    target = Path(os.path.realpath(path))  # write through a link, as open() would
    temporary = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(6)}.partial{Path(path).suffix}")
    try:
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some network drives cannot sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def leftovers(path: Path) -> list[Path]:
    """The temporary files of processes that were killed inside `atomic(path)`, or that still are inside it."""
    return list(path.parent.glob(f".{glob.escape(path.stem[:40])}.*.partial{path.suffix}"))
