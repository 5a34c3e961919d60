"""What a layout says about its files before any shape is read."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pcnn_triton.datasets.published import UP
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import blaming
from pcnn_triton.io.parsing.decoding import decode

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Reading(NamedTuple):
    per_point: str | None = None
    label: str | None = None  # the column of the parts
    columns: tuple[str, ...] | None = None  # for `io.read`
    units: str | None = None  # for `Shape.of`


class DataFile(NamedTuple):
    path: Path
    label: int | None = None  # None where the file holds its own labels


@dataclass(frozen=True)
class Listing:
    layout: str
    classes: tuple[str, ...]
    splits: dict[str, list[DataFile]]
    read: Callable[[DataFile, Reading], Iterable[tuple[PointFile, int]]]  # each shape, and its class
    published: str | None = None

    @property
    def up(self) -> str | None:
        return UP if self.published else None


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """The folder's entries by name, without what operating systems and archivers leave behind."""
    with blaming(folder), os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith((".", "__", "~$", "@eaDir"))]
    return sorted(kept, key=lambda entry: entry.name)


def lines(path: Path) -> list[str]:
    with blaming(path):
        return [line.strip() for line in decode(path.read_bytes()).text.splitlines() if line.strip()]


def synsets(path: Path) -> dict[str, str]:
    """ShapeNet's table of categories, as folder name -> class name."""
    return {line.split()[-1]: line.rsplit(maxsplit=1)[0] for line in lines(path)}
