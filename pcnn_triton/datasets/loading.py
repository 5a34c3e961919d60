"""Recognise a folder's layout and read the splits that were asked for."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from pcnn_triton.datasets import cache
from pcnn_triton.datasets.layouts import recognise
from pcnn_triton.datasets.listing import SPLITS, Listing, Options, RawShape, Source
from pcnn_triton.datasets.preparing import pack, prepare
from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import FormatError, blaming

# Less than this is prepared about as fast as it is looked up.
_CACHED_FROM_BYTES, _CACHED_FROM_FILES = 2**21, 64
# Parsers release the GIL, but smaller files spend most of their time in Python, where threads only get in the way.
_THREADED_FROM_BYTES, _MOST_THREADS = 2**17, 4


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
    listing = recognise(path, options)
    wanted = {split: listing.splits[split] for split in SPLITS if split in splits and listing.splits.get(split)}
    done, total = 0, sum(map(len, wanted.values()))

    def advance(files: int) -> None:
        nonlocal done
        done += files
        if progress:
            progress(done, total)

    loaded, dropped = {}, 0
    for split, sources in wanted.items():
        loaded[split], rows = _cached((str(path.resolve()), split), listing, sources, options, advance)
        dropped += rows
    if dropped:
        warnings.warn(f"{path}: dropped {dropped:,} rows that are not finite", stacklevel=2)
    train, validation, test = map(loaded.get, SPLITS)
    return Dataset(listing.layout, listing.classes, train, validation, test, listing.up)


def _cached(
    name: tuple[str, str], listing: Listing, sources: list[Source], options: Options, advance: Callable[[int], None]
) -> tuple[Shapes, int]:
    stamps = [_stamp(source) for source in sources]
    size = sum(stamp[0] for stamp in stamps)
    entry = None
    if size >= _CACHED_FROM_BYTES or len(sources) >= _CACHED_FROM_FILES:
        entry = cache.Entry((name, options), (listing.layout, listing.classes, stamps))
        if found := entry.load():
            advance(len(sources))
            return found
    shapes, dropped = [], 0
    is_threaded = size >= _THREADED_FROM_BYTES * len(sources) and sources[0].label is not None
    for prepared in _each(lambda source: _read(listing, source, options), sources, is_threaded):
        shapes += [shape for shape, _ in prepared]
        dropped += sum(rows for _, rows in prepared)
        advance(1)
    packed = pack(shapes, options)
    if entry:
        entry.save(packed, dropped)
    return packed, dropped


def _stamp(source: Source) -> tuple[int, int, int, str, int | None]:
    try:
        status = source.path.stat()
    except OSError as error:
        raise InputError(f"{source.path}: cannot be read: {error.strerror}") from error
    # Copying tools keep the time of modification, but not the time of change.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, os.path.abspath(source.path), source.label


def _each(read: Callable[[Source], list], sources: list[Source], is_threaded: bool) -> Iterator[list]:
    threads = min(_MOST_THREADS, os.cpu_count() or 1) if is_threaded else 1
    if threads == 1:
        yield from map(read, sources)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(read, sources)
    finally:
        pool.shutdown(cancel_futures=True)


def _read(listing: Listing, source: Source, options: Options) -> list[tuple[RawShape, int]]:
    # Seeded by name, so a shape's points depend neither on where the folder is nor on what else is in it.
    rng = np.random.default_rng(zlib.crc32(os.fsencode(source.path.name)))
    with blaming(source.path):
        prepared = [prepare(shape, options, rng) for shape in listing.read(source, options, rng)]
        if not prepared:
            raise FormatError("holds no shapes")
        if (label := max(shape.label for shape, _ in prepared)) >= len(listing.classes):
            raise FormatError(f"has label {label}, but only {len(listing.classes)} classes are named")
    return prepared
