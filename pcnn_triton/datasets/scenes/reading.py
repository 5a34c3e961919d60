"""From a file to a scene in metres. Training, `eval` and `predict` all come this way."""

import dataclasses
from pathlib import Path

import numpy as np

from pcnn_triton._common.axes import turn_between
from pcnn_triton._common.frames import choose_frame
from pcnn_triton.datasets.scenes.features import Scaling, scaled_features
from pcnn_triton.datasets.scenes.scene import Arrangement, arrange
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import blaming


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a run reads its files."""

    voxel_size: float  # in metres
    label: str  # the column of the codes
    features: tuple[str, ...] = ()
    scalings: dict[str, Scaling] = dataclasses.field(default_factory=dict)  # of the features that are not usual ones
    columns: tuple[str, ...] | None = None  # for `io.read`
    units: str | None = None  # of the training files, and of later ones that state none; by default metres
    up: str = "z"

    def arrange(self, file: PointFile, units: str | None = None) -> Arrangement:
        """The file's finite rows, with their features. `units` overrides what the file states."""
        points, rows = self.in_metres(file, units)
        with blaming(name_of(file)):
            scene, sources, dropped, stand_ins = arrange(points, self.voxel_size)
        del points
        if rows is not None:
            sources, dropped = rows[sources], rows[dropped]
        features = scaled_features(file, sources, scene, self.features, self.scalings)
        return Arrangement(dataclasses.replace(scene, features=features), sources, dropped, stand_ins)

    def in_metres(self, file: PointFile, units: str | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """The finite points with z up, and their rows unless that is all of them."""
        units = units or (None if states_units(file) else self.units)
        try:
            frame = choose_frame(file.points[:: len(file.points) // 65_536 + 1], units, file.crs, file.units)
        except InputError as error:
            raise InputError(f"{name_of(file)}: {error}") from None
        points = frame.place(file.points)
        if frame.metres != 1 or self.up != "z":
            with np.errstate(invalid="ignore"):
                points = points @ (frame.metres * turn_between(self.up, "z"))
        is_finite = PointFile(points).finite
        if not is_finite.any():
            raise InputError(f"{name_of(file)}: has no finite points")
        return (points, None) if is_finite.all() else (points[is_finite], np.flatnonzero(is_finite))


def name_of(file: PointFile) -> Path:
    return file.path or Path("the cloud")


def states_units(file: PointFile) -> bool:
    return file.crs is not None or any(file.units)
