"""`pcnn denoise`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console
from pcnn_triton.commands.scan import DOT_AREA, Scan, shaded
from pcnn_triton.operators.surface.fit import SurfaceFit
from pcnn_triton.training import pictures

_HARMLESS = 0.1  # of the typical move: a rounding that is worth keeping the file's own types for
_STRAY_COLOUR = (214, 39, 40)
_MARGIN = 0.15  # of the surface's size: how far from it a picture shows strays


def run(
    source: Path,
    out: Path,
    drop_strays: bool = False,
    own_normals: bool = False,
    scale: float | None = None,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    overwrite: bool = False,
    picture: Path | None = None,
    device: str | None = None,
) -> None:
    scan = Scan(source, out, columns, units, overwrite, picture, device)
    fit = scan.fit(scale, own_normals)
    rows = np.isfinite(fit.noise)
    shifts = fit.points[rows] - scan.points[rows]
    points = scan.file.points.copy()
    points[rows] = _rounded(scan.frame.displace(points[rows], shifts), points[rows], scan.file)

    marked = scan.file if drop_strays else scan.with_columns(stray=fit.is_stray.astype(np.uint8))
    result = dataclasses.replace(marked, points=points)
    io.write(out, _without(result, fit.is_stray) if drop_strays else result, overwrite=overwrite)
    moves, strays = np.linalg.norm(shifts, axis=1), int(fit.is_stray.sum())
    console.note(
        f"Wrote {out}. The noise is about {np.median(fit.noise[rows]):.2g}, and points moved by {moves.mean():.2g} on "
        f"average and {moves.max():.2g} at most."
    )
    if scale is None and not np.median(fit.noise[rows]):
        console.note("Most points look clean. To smooth them all the same, as for a depth camera's steps, add --scale.")
    if strays:
        fate = "are left out" if drop_strays else "have 1 in the column stray; --drop-strays leaves them out"
        console.note(f"{strays:,} of {len(moves):,} points belong to no surface, and {fate}.")
    if picture:
        _draw(picture, scan.points[rows], SurfaceFit(*(values[rows] for values in fit)), moves)


def _rounded(moved: np.ndarray, before: np.ndarray, file: io.PointFile) -> np.ndarray:
    """Back to float32, or to one more decimal place than a LAS file has. Further digits only make the file larger."""
    if file.las_header is not None:
        places = np.ceil(1 - np.log10(file.las_header.scales) - 1e-9).astype(int)
        return np.stack([values.round(count) for values, count in zip(moved.T, places, strict=True)], 1)
    with np.errstate(over="ignore"):
        narrow, is_single = moved.astype(np.float32), np.array_equal(before.astype(np.float32), before)
    is_harmless = np.abs(narrow - moved).mean() <= _HARMLESS * np.abs(moved - before).mean()
    return narrow if is_single and is_harmless else moved


def _without(file: io.PointFile, is_dropped: np.ndarray) -> io.PointFile:
    if not is_dropped.any():
        return file
    return dataclasses.replace(
        file,
        points=file.points[~is_dropped],
        columns={name: column[~is_dropped] for name, column in file.columns.items()},
        viewpoints=None if file.viewpoints is None else file.viewpoints[~is_dropped],
    )


def _draw(picture: Path, before: np.ndarray, fit: SurfaceFit, moves: np.ndarray) -> None:
    from matplotlib import colormaps

    kept, limit = ~fit.is_stray, np.quantile(moves, 0.98)
    colours = shaded(colormaps["Blues"](0.1 + 0.9 * moves / (limit or 1.0)), fit.normals, None)
    colours[fit.is_stray] = _STRAY_COLOUR
    low, high = before[kept].min(0), before[kept].max(0)
    margin = _MARGIN * (high - low).max()
    shown = ((before >= low - margin) & (before <= high + margin)).all(1)
    grey = shaded(np.full((int(kept.sum()), 3), 0.8), fit.normals[kept], None)
    title = f"Before: dark blue moves by {limit:.2g}, and strays are red"
    panels = [
        pictures.Panel(title, before[shown], colours[shown], DOT_AREA),
        pictures.Panel("After, without the strays", fit.points[kept], grey, DOT_AREA),
    ]
    pictures.draw_clouds(picture, panels, inches=7)
