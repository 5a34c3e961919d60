"""What every format is read into."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcnn_triton.errors import InputError
from pcnn_triton.io.appearance import COLOURS, NORMALS, colour_bytes, colour_names, normal_names, under_names
from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.columns import Columns, Fields, find_column, without
from pcnn_triton.io.reference_systems import UNSTATED, Units
from pcnn_triton.io.surface import SurfaceSample, sample_surface


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Original:
    """What else a file holds, so that its own format can write it again. Each format adds what only it understands."""

    rows: int
    suffix: str = ""  # of the format that writes it again
    fields: Fields = dataclasses.field(default_factory=dict, repr=False)  # in file order, coordinates included
    axes: tuple[str, ...] = ()  # the columns that became x, y and z
    unshared: tuple[str, ...] = ()  # in words, what no other format takes over
    recut: tuple[np.ndarray, np.ndarray] | None = dataclasses.field(default=None, repr=False)  # see `recut`

    def sorted_into_fields(self, points: np.ndarray, columns: Columns) -> tuple[dict[str, list[np.ndarray]], Columns]:
        """The columns of each field that still has all of them, and the columns that are new."""
        columns = under_names(columns, [name for names in self.fields.values() for name in names])
        held = columns | dict(zip(self.axes, points.T, strict=True))
        whole = {field: names for field, names in self.fields.items() if held.keys() >= set(names)}
        used = {name for names in whole.values() for name in names} - set(self.axes)
        new = {name: column for name, column in columns.items() if name not in used}
        return {field: [held[name] for name in names] for field, names in whole.items()}, new


@dataclasses.dataclass(frozen=True, eq=False)
class PointFile:
    """A cloud or mesh, row for row as its file has it. The `with_` methods return copies that share its arrays.

    Example:
        >>> PointFile(np.array([[0, 0, 0], [np.nan, 0, 0]]), {"label": np.array([4, 9])}).finite
        array([ True, False])
    """

    points: np.ndarray  # [N,3] float64, non-finite rows included
    columns: Columns = dataclasses.field(default_factory=dict)  # each [N]
    faces: np.ndarray | None = None  # [F,3] int64
    las_header: Any = None  # a laspy.LasHeader: scales, offsets and the coordinate system
    pcd_header: Any = None  # a pypcd4.MetaData: the image's width and height, and the viewpoint
    path: Path | None = None
    crs: str | None = None  # for `pyproj.CRS`; in a geographic one, x is the longitude and y the latitude
    units: Units = UNSTATED
    viewpoints: np.ndarray | None = None  # [N,3] float64: where the scanner stood when it measured each point
    original: Original | None = dataclasses.field(default=None, repr=False)  # for writing the same format again
    real_path: Path | None = dataclasses.field(default=None, repr=False)  # still right after a change of folder

    def __post_init__(self) -> None:
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise self._error(f"points must have shape [N,3], not {list(self.points.shape)}")
        for name, column in self.columns.items():
            if column.shape != (len(self.points),):
                raise self._error(f"column {name} has shape {list(column.shape)}, not [{len(self.points)}]")

    @property
    def finite(self) -> np.ndarray:
        """[N] bool: the rows whose three coordinates are finite."""
        is_finite = np.isfinite(self.points)
        return is_finite[:, 0] & is_finite[:, 1] & is_finite[:, 2]

    @property
    def normals(self) -> np.ndarray | None:
        """[N,3] floats, as stored."""
        if not (names := normal_names(self.columns)):
            return None
        normals = np.stack([self.columns[name] for name in names], 1)
        return normals.astype(np.promote_types(normals.dtype, np.float32), copy=False)

    @property
    def colours(self) -> np.ndarray | None:
        """[N,3] uint8."""
        return colour_bytes(self.columns)

    def cloud(self, count: int, seed: int = 0) -> np.ndarray:
        """Finite points in random order: `count` on a mesh's surface, or up to `count` of a cloud's own.

        Example:
            >>> PointFile(np.eye(3)).cloud(2).shape
            (2, 3)
        """
        if count < 1:
            raise self._error(f"the number of points must be at least 1, not {count}")
        rng = np.random.default_rng(seed)
        if self.faces is not None:
            return self.sample_surface(count, rng).points
        rows = np.flatnonzero(self.finite)
        if not len(rows):
            raise self._error("has no finite points")
        return self.points.take(rng.choice(rows, min(count, len(rows)), replace=False), 0)

    def sample_surface(self, count: int, rng: np.random.Generator) -> SurfaceSample:
        """`count` random points on the faces, evenly by area.

        Example:
            >>> triangle = PointFile(np.eye(3), faces=np.array([[0, 1, 2]]))
            >>> triangle.sample_surface(100, np.random.default_rng(0)).points.shape
            (100, 3)
        """
        sample = None if self.faces is None else sample_surface(self.points, self.faces, count, rng)
        if sample is None:
            raise self._error("has no faces with an area to sample")
        return sample

    def with_columns(self, /, **columns: ArrayLike) -> "PointFile":
        """LAS keeps its point format: a new column becomes an extra dimension.

        Example:
            >>> PointFile(np.eye(3)).with_columns(label=[4, 4, 9]).columns
            {'label': array([4, 4, 9])}
        """
        return self._replacing((), {name: np.asarray(column) for name, column in columns.items()})

    def with_filled(self, /, **columns: ArrayLike) -> "PointFile":
        """`with_columns`, but one that the file has in any spelling keeps that, and its type if it holds the codes.

        A single value stands for every point.

        Example:
            >>> PointFile(np.eye(3), {"Label": np.zeros(3, np.uint8)}).with_filled(label=[4, 4, 9]).columns
            {'Label': array([4, 4, 9], dtype=uint8)}
        """
        filled = {}
        for name, given in columns.items():
            own, values = find_column(self.columns, name), np.asarray(given)
            if own and values.dtype.kind in "iu" and self.columns[own].dtype.kind in "iuf":
                values = cast_if_exact(np.atleast_1d(values), self.columns[own].dtype).reshape(values.shape)
            filled[own or name] = values if values.ndim else np.broadcast_to(values, len(self.points))
        return self._replacing((), filled)

    def with_normals(self, normals: ArrayLike) -> "PointFile":
        """`[N,3]` normals, in place of any that the file has.

        Example:
            >>> list(PointFile(np.eye(3)).with_normals(np.eye(3)).columns)
            ['nx', 'ny', 'nz']
        """
        axes = self._per_point(normals, "normals").T
        return self._replacing(normal_names(self.columns), dict(zip(NORMALS, axes, strict=True)))

    def with_colours(self, colours: ArrayLike) -> "PointFile":
        """LAS whose point format has no colours gets the next format that has them.

        Example:
            >>> PointFile(np.eye(3)).with_colours([[255, 0, 0]] * 3).colours[0].tolist()
            [255, 0, 0]
        """
        channels = self._per_point(colours, "colours").T
        if channels.dtype.kind not in "iu" or ((channels < 0) | (channels > 255)).any():
            raise self._error("colours must be integers from 0 to 255")
        return self._replacing(colour_names(self.columns), dict(zip(COLOURS, channels.astype(np.uint8), strict=True)))

    def _per_point(self, values: ArrayLike, what: str) -> np.ndarray:
        array = np.asarray(values)
        if array.shape != self.points.shape:
            raise self._error(f"{what} have shape {list(array.shape)}, not {list(self.points.shape)}")
        return array

    def _replacing(self, old: tuple[str, ...], new: Columns) -> "PointFile":
        return dataclasses.replace(self, columns=without(self.columns, old) | new)

    def _error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}" if self.path else message)


def present(things: Mapping[str, object]) -> tuple[str, ...]:
    """The names of the things that are there."""
    return tuple(name for name, is_there in things.items() if is_there)


def snapshot(faces: np.ndarray | None) -> np.ndarray | None:
    """Faces that stay as they are if a `PointFile`'s are changed in place. It holds its own as int64."""
    return faces.copy() if faces is not None and faces.dtype == np.int64 else faces


def recut(fans: np.ndarray | None, faces: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Both, if a concave polygon made them differ. Runs in format 1 sample the fans."""
    if fans is None or faces is None or fans is faces or np.array_equal(fans, faces):
        return None
    return fans.astype(np.int64), faces.copy()


def with_fans(file: PointFile) -> PointFile:
    """The mesh as runs in format 1 know it, with even its concave polygons cut into fans."""
    if file.original is None or file.original.recut is None or file.faces is None:
        return file
    fans, faces = file.original.recut
    return dataclasses.replace(file, faces=fans) if np.array_equal(file.faces, faces) else file


def joined_columns(parts: Sequence[PointFile]) -> Columns:
    """The columns of several clouds, end to end. A cloud that lacks one has NaN in it, or zeros if it is integral."""
    kinds = {name: column.dtype for part in parts for name, column in part.columns.items()}

    def filled(part: PointFile, name: str) -> np.ndarray:
        if name in part.columns:
            return part.columns[name]
        return np.full(len(part.points), np.nan if kinds[name].kind == "f" else 0, kinds[name])

    return {name: np.concatenate([filled(part, name) for part in parts]) for name in kinds}
