"""Prepared splits, kept in the user's cache folder until their files, the options or this code change."""

import contextlib
import functools
import hashlib
import os
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.io.formats.arrays import Archive, save_archive
from pcnn_triton.io.replacing import atomic

VARIABLE = "PCNN_CACHE"
_KEEP_SECONDS = 30 * 24 * 3600


def folder() -> Path:
    from platformdirs import user_cache_path

    chosen = os.environ.get(VARIABLE)
    return Path(chosen).expanduser() if chosen else user_cache_path("pcnn-triton", appauthor=False)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


@functools.cache
def _code_digest() -> str:
    package = Path(__file__).parents[1]
    paths = [path for part in ("_common", "io", "datasets") for path in sorted((package / part).rglob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


class _Entry:
    """`purpose` picks the file and `state` says whether it is current, so a changed data set replaces its old entry."""

    suffix: str

    def __init__(self, purpose: object, state: object) -> None:
        self.path = folder() / f"{_digest(purpose)}-{self.suffix}"
        self.state = _digest((state, _code_digest()))

    def _keep(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def _replacing(self) -> contextlib.AbstractContextManager[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        _remove_unused(self.path.parent)
        return atomic(self.path)


class Entry(_Entry):
    suffix = "shapes.npz"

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
        self._keep()
        return result

    def save(self, shapes: Shapes, dropped: int) -> None:
        arrays = shapes.arrays()
        notes = {"state": self.state, "dropped": dropped, "names": list(arrays)}
        try:
            with self._replacing() as temporary:
                save_archive(temporary, arrays | {name: np.array(note) for name, note in notes.items()})
        except OSError as error:
            warnings.warn(f"cannot cache in {self.path.parent}: {error.strerror}; set {VARIABLE}", stacklevel=3)


class MappedEntry(_Entry):
    """Arrays that are read from the disk only where they are used."""

    suffix = "tile.pt"

    def load(self) -> dict[str, np.ndarray] | None:
        """None if the entry is missing, stale or cut short."""
        try:
            state, tensors = torch.load(self.path, mmap=True, weights_only=True)
        except Exception:
            return None
        self._keep()
        return {name: tensor.numpy() for name, tensor in tensors.items()} if state == self.state else None

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        with self._replacing() as temporary, open(temporary, "wb") as stream:  # so that a full disk is an OSError
            torch.save((self.state, {name: torch.from_numpy(array) for name, array in arrays.items()}), stream)


@functools.cache  # once is enough, though a data set may have thousands of entries
def _remove_unused(cache: Path) -> None:
    """Old entries, and what killed processes left half written. The folder may hold other people's files."""
    digest = "[0-9a-f]" * 32
    patterns = [f"{digest}-{Entry.suffix}", f"{digest}-{MappedEntry.suffix}", f".{digest}-*.partial.*"]
    for path in [path for pattern in patterns for path in cache.glob(pattern)]:
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                path.unlink()
