"""Prepared splits, kept in the user's cache folder until their files, the options or this code change."""

import contextlib
import hashlib
import os
import time
import warnings
from pathlib import Path

import numpy as np

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.io.formats.arrays import Archive, save_archive
from pcnn_triton.io.replacing import atomic

VARIABLE = "PCNN_CACHE"
_KEEP_SECONDS = 30 * 24 * 3600
_SUFFIX = "shapes.npz"


def folder() -> Path:
    from platformdirs import user_cache_path

    chosen = os.environ.get(VARIABLE)
    return Path(chosen).expanduser() if chosen else user_cache_path("pcnn-triton", appauthor=False)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


class Entry:
    """`purpose` picks the file and `state` says whether it is current, so a changed data set replaces its old entry."""

    def __init__(self, purpose: object, state: object) -> None:
        package = Path(__file__).parents[1]
        code = [path.read_bytes() for part in ("io", "datasets") for path in sorted((package / part).rglob("*.py"))]
        self.path = folder() / f"{_digest(purpose)}-{_SUFFIX}"
        self.state = _digest((state, hashlib.sha256(b"".join(code)).hexdigest()))

    def load(self) -> tuple[Shapes, int] | None:
        """The shapes and the number of dropped rows, or None if the entry is missing, stale or damaged."""
        try:
            with Archive(self.path) as archive:
                if archive["state"] != self.state:
                    return None
                arrays = {name: archive[name] for name in archive["names"].tolist()}
                result = Shapes(**arrays), int(archive["dropped"])
        except Exception:  # the archive's checksums turn damage into one exception or another
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)
        return result

    def save(self, shapes: Shapes, dropped: int) -> None:
        arrays = shapes.arrays()
        notes = {"state": self.state, "dropped": dropped, "names": list(arrays)}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            _remove_unused(self.path.parent)
            with atomic(self.path) as temporary:
                save_archive(temporary, arrays | {name: np.array(note) for name, note in notes.items()})
        except OSError as error:
            warnings.warn(f"cannot cache in {self.path.parent}: {error.strerror}; set {VARIABLE}", stacklevel=3)


def _remove_unused(cache: Path) -> None:
    """Old entries, and what killed processes left half written. The folder may hold other people's files."""
    digest = "[0-9a-f]" * 32
    for path in (*cache.glob(f"{digest}-{_SUFFIX}"), *cache.glob(f".{digest}-*.partial.npz")):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                path.unlink()
