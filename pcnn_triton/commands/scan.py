"""What `pcnn curvature` and `pcnn denoise` share: a checked scan, its normals, and the surface fitted to it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton import io
from pcnn_triton._common.frames import choose_frame
from pcnn_triton._common.memory import require_memory
from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.operators.surface.fit import SurfaceFit, fit_surface
from pcnn_triton.training import pictures
from pcnn_triton.training.estimation import estimate_normals

DOT_AREA = 55.0
_LIGHT = np.array([-0.36, 0.48, 0.8])  # across the picture, up it, and towards the viewer
_BYTES_TO_START = 2e8
_BYTES_A_POINT = 620  # from measured peaks
_SHARE_OF_NORMALS = 0.7  # of the time


class Scan:
    """Whatever can be refused is refused on construction, before any long computation."""

    def __init__(
        self,
        source: Path,
        out: Path,
        columns: Sequence[str] | None,
        units: str | None,
        overwrite: bool,
        picture: Path | None,
        device: str | None,
    ) -> None:
        self._device, self._units = console.choose_device(device), units
        io.check_writable(out, source, overwrite=overwrite)
        if picture:
            pictures.check_drawable(picture, overwrite)
        self.file = file = console.read_file(source, columns)
        count = len(file.points)
        require_memory(_BYTES_TO_START + _BYTES_A_POINT * count, f"{source}, with {count:,} points,")
        io.check_writable(out, file, overwrite=overwrite)  # now with the points, since LAS cannot hold every cloud
        with self._named():
            self.frame = choose_frame(file.points, units, file.crs, file.units)
        if self.frame.description:
            console.note(f"Taking {self.frame.description.partition('; normals')[0]}.")
        self.points = self.frame.place(file.points)

    def fit(self, scale: float | None, own_normals: bool, outside: dict[str, Any] | None = None) -> SurfaceFit:
        """`outside` has the options of `estimate_normals`. Without it, normals are estimated only if needed."""
        normals, spent = self._own_normals() if own_normals else None, 0.0
        with console.progress("Fitting") as update, self._named():

            def estimate() -> np.ndarray:
                nonlocal spent
                spent = _SHARE_OF_NORMALS
                options: dict[str, Any] = {"units": self._units, "device": self._device} | (outside or {})
                return estimate_normals(self.file, progress=lambda done: update(spent * done, 1), **options)

            return fit_surface(
                self.points,
                estimate() if normals is None and outside is not None else normals,
                scale,
                find_normals=estimate,
                finds_strays=self.file.faces is None,  # a mesh's vertices all belong to its surface
                report=lambda done: update(spent + (1 - spent) * done, 1),
            )

    def _own_normals(self) -> np.ndarray:
        if (normals := self.file.normals) is None or not np.nan_to_num(normals).any():
            raise InputError(f"{self.file.path}: has no normals, so leave out --own-normals")
        return normals

    def with_columns(self, **columns: np.ndarray) -> io.PointFile:
        if replaced := [name for name in columns if name in self.file.columns]:
            console.note(f"The output's {', '.join(replaced)} will replace the input's.")
        return self.file.with_columns(**columns)

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if str(error).startswith(str(self.file.path)):
                raise
            raise InputError(f"{self.file.path}: {error}") from error


def shaded(colours: np.ndarray, normals: np.ndarray, up: str | None) -> np.ndarray:
    """`[N,3]` bytes from colours between 0 and 1, lit from above the viewer whichever way a normal points."""
    brightness = 0.45 + 0.55 * np.abs(pictures.as_seen(normals, up or "z") @ _LIGHT)
    return (255 * colours[:, :3] * brightness[:, None]).clip(0, 255).astype(np.uint8)
