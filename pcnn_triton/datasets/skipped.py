"""Counting the files of a folder that are not read as shapes."""

import re
import warnings
from pathlib import Path

from pcnn_triton import io
from pcnn_triton.datasets.files import files_under, without_results
from pcnn_triton.datasets.hdf5 import SUFFIXES
from pcnn_triton.datasets.listing import Listing

_LISTS = re.compile(r".*(_files|_file_list|shape_names|categories|2category|modelnet\d+_(train|test))\.(txt|json)")
_NAMED = 3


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
        if not file.name.lower().endswith((*io.READABLE, *SUFFIXES)):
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
