"""PLY keeps what it had, by plyfile's reading."""

import itertools
import struct

import numpy as np
import pytest

from pcnn_triton import io
from tests.io.samples import CORNERS, PLY, PLY_TYPES, TRIANGLES, draw, grow, seeded, some

plyfile = pytest.importorskip("plyfile")

POLYGONS = [[0, 1, 4], [0, 1, 2, 3], [1, 2, 4]]


@pytest.mark.parametrize("polygons", [POLYGONS, POLYGONS[::-1][1:], POLYGONS[1:2] * 2, TRIANGLES])
@pytest.mark.parametrize("order", ["little", "big"])
def test_binary_ply_with_any_polygons(saved, order, polygons):
    mark = "<" if order == "little" else ">"
    data = PLY.format(f"binary_{order}_endian", len(polygons), "property short flags\n").encode()
    data += CORNERS.astype(f"{mark}f4").tobytes()
    data += b"".join(struct.pack(f"{mark}B{len(corners)}ih", len(corners), *corners, 7) for corners in polygons)
    file = io.read(saved("a.ply", data))
    fans = [[first, *pair] for first, *rest in polygons for pair in itertools.pairwise(rest)]
    assert file.points.tolist() == CORNERS.tolist() and file.faces.tolist() == fans


def test_ply_properties_after_a_list_and_survey_digits_declared_as_float(saved):
    header = "ply\nformat ascii 1.0\nelement vertex 2\nproperty list uchar int seen\n"
    header += "property float z\nproperty float y\nproperty float x\nproperty uchar label\nend_header\n"
    file = io.read(saved("a.ply", header + "2 8 9 3 2 4918340.364 7\n0 6 5 4 8\n"))
    assert file.points.tolist() == [[4918340.364, 2, 3], [4, 5, 6]]
    assert file.columns["label"].tolist() == [7, 8] and file.columns["label"].dtype == np.uint8


def ply_element(name, columns):
    kinds = [(key, column.dtype) for key, column in columns.items()]
    lists = {key: column[0].dtype.str[1:] for key, column in columns.items() if column.dtype == object}
    return plyfile.PlyElement.describe(np.rec.fromarrays(list(columns.values()), kinds), name, val_types=lists)


def ragged(rows):
    return np.fromiter(rows, object)


@seeded
def test_ply_keeps_all_it_had(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, depth, precision = rng.integers(5, 30), rng.choice(["u1", "u2", "f4"]), rng.choice(["f4", "f8", "i2"])
    vertices = {axis: draw(rng, precision, count) for axis in "xyz"}
    vertices |= {name: draw(rng, depth, count) for name in ("red", "green", "blue")}
    vertices |= {name: draw(rng, rng.choice(PLY_TYPES), count) for name in some(rng, ["s", "t", "scalar_a-b", "alpha"])}
    vertices |= {
        name: ragged(draw(rng, "u2", size) for size in rng.integers(1, 4, count)) for name in some(rng, ["seen"])
    }
    sizes = rng.integers(3, 6, 7) if seed % 2 else [4] * 7
    faces = {"vertex_indices": ragged(rng.integers(count, size=size, dtype="u4") for size in sizes)}
    faces |= {"texcoord": ragged(draw(rng, "f4", 2 * size) for size in sizes), "red": draw(rng, "u1", 7)}
    elements = [ply_element("vertex", {name: vertices[name] for name in rng.permutation(list(vertices)).tolist()})]
    elements += some(rng, [ply_element("face", faces), ply_element("camera", {"focal": draw(rng, "f8", 1)})])
    # plyfile writes the scalars beside a list in the machine's byte order, whatever the header says.
    has_lists = "seen" in vertices or any(element.name == "face" for element in elements)
    layout = {"text": seed % 3 == 0, "byte_order": "<" if has_lists else ">"}
    notes = {"comments": ["TextureFile a b.png", "crs EPSG:25832"], "obj_info": ["scanned"]}
    plyfile.PlyData(elements[:: rng.choice([1, -1])], **layout, **notes).write(tmp_path / "a.ply")

    before, after = plyfile.PlyData.read(tmp_path / "a.ply"), plyfile.PlyData.read(grow(tmp_path / "a.ply"))
    assert after.header.replace("property int added\n", "") == before.header
    assert after["vertex"]["added"].tolist() == list(range(count))
    for element in before:
        for name in element.data.dtype.names:
            assert all(map(np.array_equal, after[element.name][name], element[name]))
