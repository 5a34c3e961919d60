"""Small clouds and files that the tests of several formats share."""

import warnings

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 0.5, 2]])
TRIANGLES = [[0, 1, 4], [0, 1, 2], [0, 2, 3], [1, 2, 4]]
VERTEX_LINES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n.5 0.5 2e0\n"
FACE_LINES = "3 0 1 4\n4 0 1 2 3\n3 1 2 4\n"
OBJ_VERTICES = "".join(f"v {line}\n" for line in VERTEX_LINES.splitlines())
PLY = (
    "ply\nformat {} 1.0\ncomment café\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
    "element face {}\nproperty list uchar int vertex_indices\n{}end_header\n"
)
PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {0}\nHEIGHT 1\nPOINTS {0}\nDATA {1}\n"
FACET = "facet normal 0 0 1\n outer loop\n  vertex 0 0 0\n  vertex 1 0 0\n  vertex 1 1 0\n endloop\nendfacet\n"
MESHES = {
    "a.ply": PLY.format("ascii", 3, "") + VERTEX_LINES + FACE_LINES,
    "a.off": "OFF\n# a pyramid\n5 3 0\n" + VERTEX_LINES + FACE_LINES,
    "glued.OFF": "OFF5 3 0\n" + VERTEX_LINES + FACE_LINES.replace("\n", " 255 0 0\n"),
    "wrapped.off": "OFF\n5 3 0\n" + VERTEX_LINES + "3 0 1\n4 4 0 1\n2 3\n3\n1 2 4\n",
    "wrapped_in_colour.off": "OFF\n5 3 0\n" + VERTEX_LINES + "3 0 1\n4 9 9 9\n4 0 1\n2 3 9 9 9\n3 1 2 4 9 9 9\n",
    "wrapped.ply": PLY.format("ascii", 3, "") + VERTEX_LINES.replace("1 ", "1\n") + FACE_LINES.replace("1 ", "1\n"),
    "a.obj": "mtllib gone.mtl\n"
    + OBJ_VERTICES
    + "vt 0 0\nf 1/1 2/1 5/1\ng b\nf 1//1 2//1 3//1 4//1\nf -4 -3 \\\n -1\n",
}


def survey(count=50):
    rng = np.random.default_rng(0)
    points = (rng.random((count, 3)) * 900 + [515_000, 4_918_000, 2000]).round(3)
    normals = rng.normal(size=(count, 3)).astype(np.float32)
    file = io.PointFile(points).with_normals(normals / np.linalg.norm(normals, axis=1, keepdims=True))
    file = file.with_colours(rng.integers(256, size=(count, 3)))
    return file.with_columns(part=rng.integers(50, size=count), time=1e9 + rng.random(count), file=points[:, 0] > 0)


def refusal(function, path, *arguments):
    with pytest.raises(InputError) as caught:
        function(path, *arguments)
    assert path.name in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value).replace(str(path), "")


HUGE = 10**12
PLY_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
TYPES = [*PLY_TYPES, "i8", "u8"]
seeded = pytest.mark.parametrize("seed", range(25))


def draw(rng, kind, *shape):
    if np.dtype(kind).kind == "f":
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3)).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def some(rng, items):
    return [item for item in items if rng.random() < 0.6]


def grow(source, suffix=None):
    """The path of the file with one more column, which holds the row numbers."""
    file, target = io.read(source), source.with_name(f"grown{suffix or source.suffix}")
    with warnings.catch_warnings(action="error"):
        io.write(target, file.with_columns(added=np.arange(len(file.points), dtype=np.int32)))
    assert np.array_equal(io.read(target).points, file.points)
    return target


def assert_same(after, before):
    assert after.dtype == before.dtype
    np.testing.assert_array_equal(after, before, strict=True)


RNG = np.random.default_rng(0)
COUNT = 240
LOCAL = (RNG.normal(size=(COUNT, 3)) * [20, 15, 2]).round(3)
SURVEY = LOCAL + np.array([612_345, 5_234_567, 410])
UNIT = LOCAL / np.linalg.norm(LOCAL, axis=1, keepdims=True)
BYTES = RNG.integers(256, size=(COUNT, 4))
LABELS = RNG.integers(3, size=COUNT)
LEADING = {
    "ids with gaps": np.cumsum(RNG.integers(1, 9, COUNT)),
    "shuffled ids": RNG.permutation(COUNT),
    "labels": LABELS,
    "times": 1e5 + np.cumsum(RNG.random(COUNT)),
    "pixels": np.stack(np.divmod(np.arange(COUNT), 16), 1),
    "colours": BYTES[:, :3],
}
CUBE = RNG.random((COUNT, 3))


def table(path, *columns, header=""):
    values = np.column_stack(columns)
    np.save(path, values) if path.suffix == ".npy" else np.savetxt(path, values, "%.12g", header=header)
    return path
