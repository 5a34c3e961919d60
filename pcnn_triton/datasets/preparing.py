"""From a shape as its file has it to a shape as the networks take it, for training, scoring and predicting alike."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton._common.frames import Frame, choose_frame
from pcnn_triton.datasets.fingerprints import fingerprint
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.datasets.strays import shape_rows
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.columns import thinned
from pcnn_triton.io.failures import blaming, doubt
from pcnn_triton.io.reference_systems import Units

LEFT_OUT = "are not finite, are placeholders, or lie far from the shape"
_FRAME_POINTS = 512


class Sample(NamedTuple):
    points: np.ndarray  # [n,3] float64, in random order
    rows: np.ndarray  # [n], in the file; on a mesh, the corner that weighs most
    parts: np.ndarray | None
    normals: np.ndarray | None


@dataclass(frozen=True)
class Shape:
    """A file, the rows that count, and what is known about it."""

    file: PointFile
    kept: np.ndarray  # the numbers of those rows
    label: int = 0
    parts: np.ndarray | None = None  # [N] int64; -1 is unlabelled
    normals: np.ndarray | None = None  # [N,3] float32, of length 1; zero is unknown

    @staticmethod
    def of(file: PointFile, label: int = 0, units: str | None = None) -> "Shape":
        file = _in_one_unit(file, units)
        # A mesh's vertices may be as uneven as they like, so its strays are looked for in its samples.
        kept = shape_rows(file.points) if file.faces is None else np.flatnonzero(file.finite)
        if not len(kept):
            raise InputError(f"{file.path or 'the cloud'}: has a shape with no finite points")
        return Shape(file, kept, label)

    @property
    def left_out(self) -> int:
        return len(self.file.points) - len(self.kept)

    def sample(self, count: int, seed: int = 0) -> Sample:
        """Up to `count` of a cloud's points, or of points spread over a mesh, which have their faces' normals."""
        random = np.random.default_rng(seed)
        if self.file.faces is None:
            rows = random.choice(self.kept, min(count, len(self.kept)), replace=False)
            points, normals = self.file.points.take(rows, 0), _at(self.normals, rows)
        else:
            surface = self.file.sample_surface(count, random)
            near = shape_rows(surface.points)
            points, rows = surface.points[near], surface.vertices[near]
            normals = surface.normals[near].astype(np.float32)
        return Sample(points, rows, _at(self.parts, rows), normals)

    def fingerprint(self) -> np.ndarray:
        if self.file.faces is None:
            return fingerprint(self.file.points.take(self.kept, 0))
        # Some formats repeat a vertex for each of its faces.
        is_corner = np.bincount(self.file.faces.ravel(), minlength=len(self.file.points)) > 0
        corners = self.file.points[is_corner & self.file.finite]
        return fingerprint(corners[group_rows(corners)[0]])


def _in_one_unit(file: PointFile, units: str | None) -> PointFile:
    """For degrees, or heights in another unit than x and y. `units` overrules what the file says."""
    measured = thinned(file.points, _FRAME_POINTS)
    measured = measured[measured.any(1)]  # placeholders must not place the frame
    with blaming(file.path or Path("the cloud")):
        try:
            frame = choose_frame(measured, units, file.crs, file.units)
        except InputError as error:
            doubt(str(error))
            frame = Frame()
    points = frame.place(file.points)
    viewpoints = None if file.viewpoints is None else frame.place(file.viewpoints)
    return dataclasses.replace(file, points=points, viewpoints=viewpoints, crs=None, units=Units(1.0, 1.0))


def _at(column: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if column is None else column.take(rows, 0)


def normalised(points: np.ndarray) -> np.ndarray:
    """Centred on their box and scaled to radius 1, as float32."""
    axes = points.T.astype(np.float64, order="C")  # NumPy reduces long rows far faster than rows of three
    axes -= (axes.min(1, keepdims=True) + axes.max(1, keepdims=True)) / 2
    axes /= np.sqrt(np.einsum("ij,ij->j", axes, axes).max()) or 1.0
    return np.ascontiguousarray(axes.T, np.float32)


def prepare(shape: Shape, count: int, per_point: str | None) -> Shapes:
    """One shape with up to `count` points, which depend on nothing but its content."""
    sample = shape.sample(count)
    content = shape.file.points.take(shape.kept, 0)
    return Shapes(
        normalised(sample.points),
        np.array([0, len(sample.points)]),
        np.array([shape.label]),
        sample.parts,
        sample.normals if per_point == "normals" else None,
        shape.fingerprint()[None],
        np.frombuffer(hashlib.sha256(content.data).digest()[:8], "<u8"),
    )
