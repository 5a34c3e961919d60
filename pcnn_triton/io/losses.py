"""What a file loses when it is written in a format."""

from pcnn_triton.io.arrays import NpzOriginal
from pcnn_triton.io.columns import colour_names, fit_in_bytes
from pcnn_triton.io.pcd import PcdOriginal
from pcnn_triton.io.ply import PlyOriginal
from pcnn_triton.io.ply_writing import keeps_faces
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import UNSTATED
from pcnn_triton.io.text import TextOriginal

_LAS, _TEXT = (".las", ".laz"), (".xyz", ".csv", ".txt")
_SUFFIXES: dict[type, str] = {PlyOriginal: ".ply", PcdOriginal: ".pcd", NpzOriginal: ".npz"}
_STRUCTURAL = ("LASF_Projection", "laszip encoded", "copc")  # owners of LAS records that are no data of their own


def losses(file: PointFile, suffix: str) -> list[str]:
    """In words, for a warning."""
    original = file.original
    own_suffix = original.suffix if isinstance(original, TextOriginal) else _SUFFIXES.get(type(original))
    is_whole = original is not None and original.rows == len(file.points)
    is_own = is_whole and suffix == own_suffix
    has_same_faces = not isinstance(original, PlyOriginal) or keeps_faces(file, original)
    lost = [] if original is None or (is_own and has_same_faces) else list(original.unshared)
    if is_own and not has_same_faces:
        lost = [what for what in lost if what.startswith(("face", "polygons"))]

    if file.faces is not None and suffix not in (".ply", ".npz"):
        lost = ["faces", *(what for what in lost if not what.startswith("polygons"))]
    if file.viewpoints is not None:
        lost.append("scanner positions")
    keeps_names = is_own or (is_whole and isinstance(original, TextOriginal) and suffix in _TEXT)
    if file.crs and not keeps_names and suffix not in _LAS:
        lost.append("coordinate system")
    elif (
        not file.crs
        and not keeps_names
        and file.units not in (UNSTATED, (1, 1))
        and not (file.las_header and suffix in _LAS)
    ):
        lost.append("units")
    if file.las_header and suffix not in _LAS:
        records = (*file.las_header.vlrs, *(file.las_header.evlrs or ()))
        others = (record for record in records if (record.user_id, record.record_id) != ("LASF_Spec", 4))
        lost += ["variable-length records"] * any(record.user_id not in _STRUCTURAL for record in others)
    if suffix in (".ply", ".pcd", *_LAS):
        lost += [f"text column {name}" for name, column in file.columns.items() if column.dtype.kind not in "biuf"]
        is_deep = all(file.columns[name].dtype == "u2" for name in colour_names(file.columns))
        is_las = suffix in _LAS and (is_deep or file.las_header)
        lost += ["colours' depth beyond 8 bits"] * (not is_own and not is_las and not fit_in_bytes(file.columns))
    return lost
