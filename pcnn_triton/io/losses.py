"""What a file loses when it is written in a format, in words for a warning."""

import numpy as np

from pcnn_triton.io.arrays import NpzOriginal
from pcnn_triton.io.columns import colour_names, decimal_places, fit_in_bytes
from pcnn_triton.io.pcd import PcdOriginal, narrowed
from pcnn_triton.io.ply import PlyOriginal
from pcnn_triton.io.ply_writing import keeps_faces
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import UNSTATED, Units
from pcnn_triton.io.text import TextOriginal

_LAS, _TEXT = (".las", ".laz"), (".xyz", ".csv", ".txt")
_SUFFIXES: dict[type, str] = {PlyOriginal: ".ply", PcdOriginal: ".pcd", NpzOriginal: ".npz"}
_STRUCTURAL = ("LASF_Projection", "laszip encoded", "copc")  # owners of LAS records that are no data of their own
_EXTRA_BYTES = ("LASF_Spec", 4)


def losses(file: PointFile, suffix: str) -> list[str]:
    is_own = _is_own(file, suffix)
    lost = _of_structure(file, suffix, is_own) + _of_las_records(file, suffix)
    if suffix in (".ply", ".pcd", *_LAS):
        lost += [f"text column {name}" for name, column in file.columns.items() if column.dtype.kind not in "biuf"]
    if not is_own:
        lost += _of_place(file, suffix) + _of_precision(file, suffix)
    return lost


def _is_own(file: PointFile, suffix: str) -> bool:
    """Whether the file goes back into the format that it came from, with as many rows."""
    if (original := file.original) is None:
        return file.las_header is not None and suffix in _LAS
    own = original.suffix if isinstance(original, TextOriginal) else _SUFFIXES.get(type(original))
    return suffix == own and original.rows == len(file.points)


def _of_structure(file: PointFile, suffix: str, is_own: bool) -> list[str]:
    unshared = list(file.original.unshared) if file.original else []
    if is_own:
        has_new_faces = isinstance(file.original, PlyOriginal) and not keeps_faces(file, file.original)
        unshared = [what for what in unshared if has_new_faces and what.startswith("face")]
    if file.faces is not None and suffix not in (".ply", ".npz"):
        return ["faces", *(what for what in unshared if not what.startswith(("face", "polygons")))]
    return unshared


def _of_las_records(file: PointFile, suffix: str) -> list[str]:
    records = (*file.las_header.vlrs, *(file.las_header.evlrs or ())) if file.las_header else ()
    owners = {record.user_id for record in records if (record.user_id, record.record_id) != _EXTRA_BYTES}
    if suffix in _LAS:
        return ["COPC index"] * ("copc" in owners)
    return ["variable-length records"] * bool(owners.difference(_STRUCTURAL))


def _of_place(file: PointFile, suffix: str) -> list[str]:
    lost = ["scanner positions"] * (file.viewpoints is not None)
    if isinstance(file.original, TextOriginal) and suffix in _TEXT:  # the names of the axes go along
        return lost
    if file.crs:
        return lost + ["coordinate system"] * (suffix not in _LAS)
    return lost + ["units"] * (file.units not in (UNSTATED, Units(1, 1)))


def _of_precision(file: PointFile, suffix: str) -> list[str]:
    is_16_bit = all(file.columns[name].dtype == np.uint16 for name in colour_names(file.columns))
    takes_bytes = suffix in (".ply", ".pcd") or (suffix in _LAS and not is_16_bit)
    lost = ["colours' depth beyond 8 bits"] * (takes_bytes and not fit_in_bytes(file.columns))
    if suffix == ".pcd":
        sample = file.points[:: len(file.points) // 1000 + 1]
        written, places = narrowed(sample).astype(np.float64), decimal_places(sample)
        is_kept = any(np.array_equal(each, sample, True) for each in (written, written.round(places or 0)))
        lost += ["coordinates' digits beyond float32"] * (not is_kept)
    return lost
