"""`pcnn normals`."""

import contextlib
import warnings
from pathlib import Path

import numpy as np

from pcnn_triton import io, pictures
from pcnn_triton.axes import axis_vector
from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.normals.files import file_normals
from pcnn_triton.normals.spoiling import FEWEST_POINTS
from pcnn_triton.normals.weights import shipped_network


def run(
    source: Path,
    out: Path,
    viewpoint: tuple[float, float, float] | None = None,
    up: str | None = None,
    overwrite: bool = False,
    picture: Path | None = None,
    device: str | None = None,
) -> None:
    network = shipped_network(console.choose_device(device))
    if picture:
        pictures.check_drawable(picture)
    file = console.read_file(source)
    io.check_writable(out, file)
    if not overwrite and not _is_free(out, file):
        raise InputError(f"{out} exists and may be another scan: add --overwrite to replace it")
    with console.progress("Estimating") as update:
        normals = file_normals(file, network, viewpoint, axis_vector(up) if up else None, lambda done: update(done, 1))
    finite = file.finite
    if file.faces is None and finite.sum() < FEWEST_POINTS:
        warnings.warn(f"{source} has fewer than {FEWEST_POINTS} points, so its normals are rough", stacklevel=1)
    console.write_file(out, file.with_normals(normals))
    console.note(f"Wrote {out}, with {int(finite.sum()):,} normals.")
    if picture:
        panel = pictures.Panel(source.name, file.points[finite], pictures.normal_colours(normals[finite]))
        pictures.draw_clouds(picture, [panel], up, inches=8)


def _is_free(out: Path, file: io.PointFile) -> bool:
    """Anything but an earlier result for these points may be another scan, as in `pcnn normals *.ply`."""
    if not out.exists() or not out.stat().st_size:
        return True
    with contextlib.suppress(InputError):
        old = io.read(out)
        if old.normals is not None and old.columns.keys() <= file.with_normals(file.points).columns.keys():
            return np.array_equal(old.points, file.points, equal_nan=True)
    return False
