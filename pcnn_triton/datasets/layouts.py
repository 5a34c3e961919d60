"""Which layout a path has, and which of its files that leaves out."""

import re
import warnings
from pathlib import Path

from pcnn_triton import io
from pcnn_triton.datasets import folders, hdf5, releases, stacked
from pcnn_triton.datasets.files import files_under, is_shape, without_results
from pcnn_triton.datasets.listing import SPLIT_NAMES, Listing, Reading, visible

_RELEASES = (hdf5.recognise, releases.recognise_shapenet, releases.recognise_modelnet)
_LISTS = re.compile(r".*(_files|_file_list|shape_names|categories|2category|modelnet\d+_(train|test))\.(txt|json)")
_NAMED = 3  # of the files that are skipped for one reason


def recognise(path: Path, options: Reading) -> Listing:
    if path.is_file():
        return stacked.recognise_archive(path)
    for release in _RELEASES:
        if listing := release(path):
            return listing
    if inner := _wrapped(path):
        return recognise(inner, options)
    return folders.recognise(path, options)


def _wrapped(folder: Path) -> Path | None:
    """Unpacking an archive often leaves the data set one folder further down."""
    entries = [entry for entry in visible(folder) if entry.is_dir() or is_shape(entry.name)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLIT_NAMES:
        return None
    inner = folder / entries[0].name
    if folder.resolve().is_relative_to(inner.resolve()):  # a link back up
        return None
    below = visible(inner)
    splits = [inner / entry.name for entry in below if entry.is_dir() and entry.name.lower() in SPLIT_NAMES]
    holds_classes = any(entry.is_dir() for entry in (visible(splits[0]) if splits else below))
    return inner if holds_classes or any(entry.name.lower().endswith(hdf5.SUFFIXES) for entry in below) else None


def warn_of_skipped(folder: Path, listing: Listing) -> None:
    if not folder.is_dir():
        return
    files = files_under(folder)
    used = {source.path for sources in listing.splits.values() for source in sources}
    if not (skipped := [file for file in files if file not in used and not _LISTS.fullmatch(file.name)]):
        return
    originals = set(without_results(files))
    reasons: dict[str, list[str]] = {}
    for file in skipped:
        if not file.name.lower().endswith((*io.READABLE, *hdf5.SUFFIXES)):
            reason = "of unknown format"
        elif file not in originals:
            reason = "named like a result of pcnn predict"
        else:
            reason = f"with no place in the layout, which is {listing.layout}"
        reasons.setdefault(reason, []).append(str(file.relative_to(folder)))
    counts = [
        f"{len(names):,} {reason} ({', '.join(names[:_NAMED])}{', ...' if len(names) > _NAMED else ''})"
        for reason, names in reasons.items()
    ]
    warnings.warn(f"{folder}: skipped {len(skipped):,} of {len(files):,} files: {'; '.join(counts)}", stacklevel=4)
