"""`pcnn normals`."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton._common.axes import axis_vector
from pcnn_triton._common.frames import choose_frame
from pcnn_triton._common.memory import require_memory
from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.normals.estimator import Side
from pcnn_triton.normals.pieces import PIECE
from pcnn_triton.normals.weights import shipped_network
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import FEWEST_POINTS
from pcnn_triton.training.file_normals import file_normals

_BYTES_TO_START = 2e8
_BYTES_IN_NETWORK = 2500
_BYTES_A_POINT = 350
_BYTES_WITH_SIGNS = 620
_BYTES_A_FACE = 550


def run(
    source: Path,
    out: Path,
    viewpoint: tuple[float, float, float] | None = None,
    up: str | None = None,
    inside: bool = False,
    confidence: bool = False,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    overwrite: bool = False,
    picture: Path | None = None,
    device: str | None = None,
) -> None:
    if viewpoint and inside:
        raise InputError("give either --viewpoint or --inside, not both")
    side = Side(None if viewpoint is None else np.array(viewpoint), axis_vector(up) if up else None, inside)
    network = shipped_network(console.choose_device(device))
    io.check_writable(out, source, overwrite=overwrite)
    if picture:
        pictures.check_drawable(picture, overwrite)
    file = console.read_file(source, columns)
    count = int(file.finite.sum())
    has_viewpoints = viewpoint is not None or (side.is_unknown and file.viewpoints is not None)
    require_memory(_memory_needed(file, count, has_viewpoints), f"{source}, with {count:,} points,")
    io.check_writable(out, file, overwrite=overwrite)  # now with the points, since LAS cannot hold every cloud

    with console.progress("Estimating") as update:
        normals, scores = file_normals(file, network, side, lambda done: update(done, 1), units, console.note)
    if file.faces is None and count < FEWEST_POINTS:
        warnings.warn(f"{source} has fewer than {FEWEST_POINTS} points, so its normals are rough", stacklevel=1)
    result = file.with_normals(normals)
    io.write(out, result.with_columns(normal_confidence=scores) if confidence else result, overwrite=overwrite)
    has_normal = np.isfinite(normals[:, 0])
    console.note(f"Wrote {out}, with {int(has_normal.sum()):,} normals.")
    if picture:
        points = choose_frame(file.points, units, file.crs, file.units).place(file.points[has_normal])
        panel = pictures.Panel(source.name, points, pictures.normal_colours(normals[has_normal]))
        pictures.draw_clouds(picture, [panel], up, inches=8)


def _memory_needed(file: io.PointFile, count: int, has_viewpoints: bool) -> float:
    """Bytes, from measured peaks. The network takes a piece at a time, and settling the signs takes all points."""
    if file.faces is not None:
        return _BYTES_A_FACE * len(file.faces)
    for_network = _BYTES_TO_START + _BYTES_IN_NETWORK * min(count, PIECE)
    return for_network + count * (_BYTES_A_POINT if has_viewpoints else _BYTES_WITH_SIGNS)
