"""Recognise a folder's layout and read the splits that were asked for."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from pcnn_triton._common.memory import require_memory
from pcnn_triton.datasets import cache
from pcnn_triton.datasets.listing import SPLITS, DataFile, Reading
from pcnn_triton.datasets.preparing import prepare
from pcnn_triton.datasets.reading import Reader
from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming
from pcnn_triton.io.formats.sweeps import labels_beside

# Less than this is prepared about as fast as it is looked up.
_CACHED_FROM_BYTES, _CACHED_FROM_FILES = 2**21, 64
# Parsers release the GIL, but smaller files spend most of their time in Python, where threads only get in the way.
_THREADED_FROM_BYTES, _MOST_THREADS = 2**17, 4
# The memory that a split needs is foretold from its first files, and checked if it is much.
_FORETOLD_FROM_FILES, _CHECKED_FROM_BYTES = 8, 2**28


def load(
    folder: str | os.PathLike[str],
    *,
    max_points: int = 2048,
    per_point: str | None = None,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    splits: Sequence[str] = SPLITS,
    progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """The shapes in a folder, or in one .npz file, each with at most `max_points` points.

    `per_point` is None, "parts" or "normals". `label` names the column of the parts, and `columns` goes to `io.read`.
    `units` is as for `estimate_normals`. Splits that are not in `splits` are not read and come back as None.
    `progress(done, total)` is called as files are read.

    Example:
        >>> np.savez("shapes.npz", points=np.random.rand(4, 100, 3), labels=[0, 0, 1, 1])
        >>> load("shapes.npz", max_points=64).train.points.shape
        (256, 3)
    """
    if max_points < 1:
        raise InputError(f"max_points must be at least 1, not {max_points}")
    if per_point not in (None, "parts", "normals"):
        raise InputError(f'per_point must be None, "parts" or "normals", not {per_point!r}')
    if not set(splits) <= set(SPLITS):
        raise InputError(f"splits must be a sequence of {', '.join(SPLITS)}, not {splits!r}")
    reader = Reader(Path(folder), Reading(per_point, label, tuple(columns) if columns else None, units))
    wanted = [split for split in SPLITS if split in splits and reader.sources(split)]
    done, total = 0, sum(len(reader.sources(split)) for split in wanted)

    def advance(files: int) -> None:
        nonlocal done
        done += files
        if progress:
            progress(done, total)

    loaded, left_out = {}, 0
    for split in wanted:
        loaded[split], rows = _cached(reader, split, max_points, advance)
        left_out += rows
    reader.warn_of_rows(left_out)
    listing, (train, validation, test) = reader.listing, map(loaded.get, SPLITS)
    known = listing.up, listing.published, reader.options.label
    return Dataset(listing.layout, listing.classes, train, validation, test, *known)


def _cached(reader: Reader, split: str, max_points: int, advance: Callable[[int], None]) -> tuple[Shapes, int]:
    listing, sources = reader.listing, reader.sources(split)
    stamps = [_stamp(source) for source in sources]
    stamps += [_stamp(DataFile(labels)) for source in sources if (labels := labels_beside(source.path))]
    size = sum(file_size for file_size, *_ in stamps)
    entry = None
    if size >= _CACHED_FROM_BYTES or len(sources) >= _CACHED_FROM_FILES:
        purpose = str(reader.path.resolve()), split, max_points, reader.options
        entry = cache.Entry(purpose, (listing.layout, listing.classes, stamps))
        if found := entry.load():
            advance(len(sources))
            return found
    groups, left_out = [], 0
    is_threaded = size >= _THREADED_FROM_BYTES * len(sources) and sources[0].label is not None
    for shapes, rows in _each(lambda source: _read(reader, source, max_points), sources, is_threaded):
        groups.append(shapes)
        left_out += rows
        if len(groups) == _FORETOLD_FROM_FILES:
            _check_memory(groups, len(sources), f"{reader.path}, at {max_points:,} points a shape,")
        advance(1)
    packed = Shapes.join(groups)
    if sources[0].label is not None:  # a shape in each file
        stems = np.unique([str(source.path.with_suffix("")) for source in sources], return_inverse=True)[1]
        packed = dataclasses.replace(packed, stems=stems)
    if entry:
        entry.save(packed, left_out)
    return packed, left_out


def _check_memory(groups: list[Shapes], files: int, what: str) -> None:
    """By the smallest file so far, so that large first files refuse nothing that would fit. Joining copies them."""
    needed = 2 * files * min(sum(array.nbytes for array in shapes.arrays().values()) for shapes in groups)
    if needed > _CHECKED_FROM_BYTES:
        require_memory(needed, what)


def _stamp(source: DataFile) -> tuple[int, int, int, str, int | None]:
    with blaming(source.path):
        status = source.path.stat()
    # Copying tools keep the time of modification, but not the time of change.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, os.path.abspath(source.path), source.label


def _each(read: Callable[[DataFile], tuple], sources: list[DataFile], is_threaded: bool) -> Iterator[tuple]:
    threads = min(_MOST_THREADS, os.cpu_count() or 1) if is_threaded else 1
    if threads == 1:
        yield from map(read, sources)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(read, sources)


def _read(reader: Reader, source: DataFile, max_points: int) -> tuple[Shapes, int]:
    prepared, left_out = [], 0
    for shape in reader.shapes(source):
        prepared.append(prepare(shape, max_points, reader.options.per_point))
        left_out += shape.left_out
    return Shapes.join(prepared), left_out
