"""Recognise a folder's layout and read the splits that were asked for."""

import os
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pcnn_triton.datasets import hdf5
from pcnn_triton.datasets.listing import SPLITS, Listing, Options, Source
from pcnn_triton.datasets.preparing import pack, prepare
from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import FormatError, blaming


def load(
    folder: str | os.PathLike[str],
    *,
    max_points: int = 2048,
    per_point: str | None = None,
    splits: Sequence[str] = SPLITS,
    progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """The shapes in a folder, or in one .npz file, each with at most `max_points` points.

    `per_point` is None, "parts" or "normals". Splits that are not in `splits` are not read and come back as None.
    `progress(done, total)` is called as files are read.
    """
    if max_points < 1:
        raise InputError(f"max_points must be at least 1, not {max_points}")
    if per_point not in (None, "parts", "normals"):
        raise InputError(f'per_point must be None, "parts" or "normals", not {per_point!r}')
    if not set(splits) <= set(SPLITS):
        raise InputError(f"splits must be a sequence of {', '.join(SPLITS)}, not {splits!r}")
    path, options = Path(folder), Options(max_points, per_point)
    listing = _recognise(path, options)
    wanted = {split: listing.splits[split] for split in SPLITS if split in splits and listing.splits.get(split)}
    done, total = 0, sum(map(len, wanted.values()))

    def advance(files: int) -> None:
        nonlocal done
        done += files
        if progress:
            progress(done, total)

    loaded, dropped = {}, 0
    for split, sources in wanted.items():
        loaded[split], rows = _read(listing, sources, options, advance)
        dropped += rows
    if dropped:
        warnings.warn(f"{path}: dropped {dropped:,} rows that are not finite", stacklevel=2)
    return Dataset(listing.layout, listing.classes, *(loaded.get(split) for split in SPLITS), up=listing.up)


def _recognise(path: Path, options: Options) -> Listing:
    if listing := hdf5.recognise(path):
        return listing
    raise InputError(f"{path}: is not a data set in any known layout")


def _read(
    listing: Listing, sources: list[Source], options: Options, advance: Callable[[int], None]
) -> tuple[Shapes, int]:
    shapes, dropped = [], 0
    for source in sources:
        # Seeded by name, so a shape's points depend neither on where the folder is nor on what else is in it.
        rng = np.random.default_rng(zlib.crc32(os.fsencode(source.path.name)))
        before = len(shapes)
        with blaming(source.path):
            for raw in listing.read(source, options, rng):
                if raw.label >= len(listing.classes):
                    raise FormatError(f"has label {raw.label}, but only {len(listing.classes)} classes are named")
                shape, rows = prepare(raw, options, rng)
                shapes.append(shape)
                dropped += rows
            if len(shapes) == before:
                raise FormatError("holds no shapes")
        advance(1)
    return pack(shapes, options), dropped
