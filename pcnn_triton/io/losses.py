"""What a file loses when it is written in a format, in words for a warning. Each writer adds what only it can tell."""

import numpy as np

from pcnn_triton.io.appearance import colour_names, fit_in_bytes
from pcnn_triton.io.formats import LAS, TABLES
from pcnn_triton.io.point_file import PointFile, present
from pcnn_triton.io.reference_systems import UNSTATED, Units

_STRUCTURAL = ("LASF_Projection", "laszip encoded", "copc")  # owners of LAS records that are no data of their own
_EXTRA_BYTES = ("LASF_Spec", 4)


def losses(file: PointFile, suffix: str) -> list[str]:
    is_own = _is_own(file, suffix)
    lost = list(file.original.unshared) if file.original and not is_own else []
    if file.faces is not None and suffix not in (".ply", ".npz"):
        lost = ["faces", *(what for what in lost if not what.startswith(("face", "polygons")))]
    lost += _of_las_records(file, suffix)
    if suffix in (".ply", ".pcd", *LAS):
        lost += [f"text column {name}" for name, column in file.columns.items() if column.dtype.kind not in "biuf"]
    if not is_own:
        lost += _of_place(file, suffix) + _of_colours(file, suffix)
    return lost


def _is_own(file: PointFile, suffix: str) -> bool:
    """Whether the file goes back into the format that it came from, with as many rows."""
    if file.original is None:
        return file.las_header is not None and suffix in LAS
    return suffix == file.original.suffix and file.original.rows == len(file.points)


def _of_las_records(file: PointFile, suffix: str) -> tuple[str, ...]:
    records = (*file.las_header.vlrs, *(file.las_header.evlrs or ())) if file.las_header else ()
    owners = {record.user_id for record in records if (record.user_id, record.record_id) != _EXTRA_BYTES}
    if suffix in LAS:
        return present({"COPC index": "copc" in owners})
    return present({"variable-length records": owners.difference(_STRUCTURAL)})


def _of_place(file: PointFile, suffix: str) -> tuple[str, ...]:
    lost = present({"scanner positions": file.viewpoints is not None})
    if file.original and file.original.suffix in TABLES and suffix in TABLES:  # the names of the axes go along
        return lost
    if file.crs:
        return lost + present({"coordinate system": suffix not in LAS})
    return lost + present({"units": file.units not in (UNSTATED, Units(1, 1))})


def _of_colours(file: PointFile, suffix: str) -> tuple[str, ...]:
    is_16_bit = all(file.columns[name].dtype == np.uint16 for name in colour_names(file.columns))
    takes_bytes = suffix in (".ply", ".pcd") or (suffix in LAS and not is_16_bit)
    return present({"colours' depth beyond 8 bits": takes_bytes and not fit_in_bytes(file.columns)})
