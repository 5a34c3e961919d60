"""`pcnn curvature`."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console
from pcnn_triton.commands.scan import DOT_AREA, Scan, shaded
from pcnn_triton.errors import InputError
from pcnn_triton.operators.surface.fit import SurfaceFit
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import FEWEST_POINTS

_SHOWN = 0.9  # the share of the values that a picture's colours span; creases take the rest


def run(
    source: Path,
    out: Path,
    viewpoint: tuple[float, float, float] | None = None,
    up: str | None = None,
    inside: bool = False,
    own_normals: bool = False,
    scale: float | None = None,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    overwrite: bool = False,
    picture: Path | None = None,
    device: str | None = None,
) -> None:
    if inside and (viewpoint or own_normals):
        raise InputError(f"give either {'--viewpoint' if viewpoint else '--own-normals'} or --inside, not both")
    scan = Scan(source, out, columns, units, overwrite, picture, device)
    fit = scan.fit(scale, own_normals, outside={"viewpoint": viewpoint, "up": up, "inside": inside})
    if scan.file.finite.sum() < FEWEST_POINTS:
        warnings.warn(f"{source} has fewer than {FEWEST_POINTS} points, so its curvatures are rough", stacklevel=1)
    k1, k2 = fit.curvatures.T
    found = {"k1": k1, "k2": k2, "mean_curvature": (k1 + k2) / 2, "gaussian_curvature": k1 * k2}
    narrowed = {name: values.astype(np.float32) for name, values in found.items()}
    io.write(out, scan.with_columns(**narrowed), overwrite=overwrite)
    summary = f"the noise is about {np.nanmedian(fit.noise):.2g}, and the scale {np.nanmedian(fit.scale):.2g}"
    console.note(f"Wrote {out}, with curvatures at {int(np.isfinite(k1).sum()):,} points; {summary}.")
    if picture:
        panels = [_panel(name, found[f"{name.lower()}_curvature"], fit, up) for name in ("Mean", "Gaussian")]
        pictures.draw_clouds(picture, panels, up, inches=7)


def _panel(name: str, values: np.ndarray, fit: SurfaceFit, up: str | None) -> pictures.Panel:
    from matplotlib import colormaps

    rows = np.isfinite(values) & ~fit.is_stray
    limit = np.quantile(np.abs(values[rows]), _SHOWN) or 1.0
    colours = shaded(colormaps["coolwarm"](0.5 + values[rows] / (2 * limit)), fit.normals[rows], up)
    title = f"{name} curvature: blue {-limit:.3g}, grey 0, red {limit:.3g}"
    return pictures.Panel(title, fit.points[rows], colours, DOT_AREA)
