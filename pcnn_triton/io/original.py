"""What a file holds beyond its points, columns and triangles, so that its own format can write it again."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from pcnn_triton.io.columns import Columns, Fields, under_names


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Original:
    """Each format that can be written adds what only it understands."""

    rows: int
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


def snapshot(faces: np.ndarray | None) -> np.ndarray | None:
    """Faces that stay as they are if a `PointFile`'s are changed in place. It holds its own as int64."""
    return faces.copy() if faces is not None and faces.dtype == np.int64 else faces


def recut(fans: np.ndarray | None, faces: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Both, if a concave polygon made them differ. Runs in format 1 sample the fans."""
    if fans is None or faces is None or fans is faces or np.array_equal(fans, faces):
        return None
    return fans.astype(np.int64), faces.copy()


def are_same(columns: Iterable[np.ndarray], others: Iterable[np.ndarray]) -> bool:
    return all(
        np.array_equal(one, other) or (one.dtype.kind == other.dtype.kind == "f" and np.array_equal(one, other, True))
        for one, other in zip(columns, others, strict=True)
    )
