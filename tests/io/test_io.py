"""Meshes, binary formats, real files, and everything about writing."""

import csv
import dataclasses
import functools
import itertools
import os
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcnn_triton import io
from pcnn_triton.errors import InputError, require
from tests.support.compare import shared_data
from tests.support.subprocesses import run_python

laspy, *_ = (pytest.importorskip(name) for name in ("laspy", "lazrs", "pyarrow", "pypcd4", "pye57", "trimesh"))
pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out the")

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 0.5, 2]])
POLYGONS = [[0, 1, 4], [0, 1, 2, 3], [1, 2, 4]]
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
STYLES = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "spaced": lambda text: text.replace(" ", " \t").replace("\n", " \n\n  ").rstrip(),
}


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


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


@pytest.mark.parametrize("folder", ["formats", "scans"])
def test_real_files_match_their_manifest(folder):
    manifest = shared_data(f"{folder}/manifest.tsv")
    for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t"):
        file = io.read(manifest.with_name(row["file"]))
        finite = file.points[file.finite]
        assert (len(file.points), len(finite)) == (int(row["points"]), int(row["finite_points"])), row["file"]
        box = np.array([row["bbox_min"].split(), row["bbox_max"].split()], float)
        np.testing.assert_allclose([finite.min(0), finite.max(0)], box, 1e-7, 1e-9, err_msg=row["file"])
        assert file.points.dtype == np.float64 and file.points.flags.writeable and file.points.flags.c_contiguous
        if "triangles" in row["notes"]:
            assert f"{len(file.faces)} triangles" in row["notes"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", MESHES)
def test_text_meshes(saved, name, style):
    file = io.read(saved(name, STYLES[style](MESHES[name])))
    assert file.points.tolist() == CORNERS.tolist() and file.faces.tolist() == TRIANGLES and not file.columns


@pytest.mark.parametrize("ending", ["\n", " \n", "\r\n"])
def test_a_long_mesh_is_the_same_across_the_pieces_it_is_parsed_in(saved, ending):
    rng = np.random.default_rng(0)
    points, faces = rng.random((12_000, 3)), rng.integers(12_000, size=(30_000, 3))
    lines = [" ".join(map(repr, row)) for row in points.tolist() + np.insert(faces, 0, 3, 1).tolist()]
    lines[100] = lines[100].replace(" ", "  ")
    file = io.read(saved("a.off", ending.join(["OFF", "12000 30000 0", *lines])))
    assert np.array_equal(file.points, points) and np.array_equal(file.faces, faces)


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


@pytest.mark.parametrize("first", range(8))
@pytest.mark.parametrize("name", ["a.off", "a.obj", "a.ply"])
def test_concave_polygons_are_covered_once(saved, name, first):
    outline = np.roll([[0, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]], first, 0)  # a U of area 5
    vertices = "".join(f"{'v ' * (name == 'a.obj')}{y} 7 {x}\n" for y, x in outline)
    texts = {
        "a.off": f"OFF\n8 1 0\n{vertices}8 0 1 2 3 4 5 6 7\n",
        "a.obj": f"{vertices}f 1 2 3 4 5 6 7 8\n",
        "a.ply": PLY.format("ascii", 1, "").replace("vertex 5", "vertex 8") + f"{vertices}8 0 1 2 3 4 5 6 7\n",
    }
    file = io.read(saved(name, texts[name]))
    a, b, c = file.points[file.faces.T]
    areas = -np.cross(b - a, c - a)[:, 1] / 2
    assert areas.min() >= 0 and areas.sum() == 5


def test_ply_properties_after_a_list_and_survey_digits_declared_as_float(saved):
    header = "ply\nformat ascii 1.0\nelement vertex 2\nproperty list uchar int seen\n"
    header += "property float z\nproperty float y\nproperty float x\nproperty uchar label\nend_header\n"
    file = io.read(saved("a.ply", header + "2 8 9 3 2 4918340.364 7\n0 6 5 4 8\n"))
    assert file.points.tolist() == [[4918340.364, 2, 3], [4, 5, 6]]
    assert file.columns["label"].tolist() == [7, 8] and file.columns["label"].dtype == np.uint8


def test_obj_keeps_unused_vertices_colours_and_normals_that_belong_to_vertices(saved):
    text = "".join(f"vn 0 0 1\nv {line} 1 0 0.5\n" for line in VERTEX_LINES.splitlines())
    file = io.read(saved("a.obj", text + "f 1//1 2//2 3//3\n"))
    assert len(file.points) == 5 and file.normals[4].tolist() == [0, 0, 1] and file.colours[4].tolist() == [255, 0, 128]
    assert io.read(saved("b.obj", text + "f 1//2 2//2 3//3\n")).normals is None
    assert io.read(saved("c.obj", text)).faces is None


def test_stl(saved):
    binary = b"solid, but binary".ljust(80) + struct.pack("<I12fH", 1, 0, 0, 1, *CORNERS[:3].ravel(), 0)
    for content in (binary, f"solid vertex 1\n{FACET}endsolid vertex 1\n".upper()):
        file = io.read(saved("a.stl", content))
        assert file.points.tolist() == CORNERS[:3].tolist() and file.faces.tolist() == [[0, 1, 2]]


def test_compressed_pcd_with_padding_and_a_field_of_several_values(saved):
    header = "FIELDS x y z _ h\nSIZE 4 4 4 1 2\nTYPE F F F U I\nCOUNT 1 1 1 4 2\nPOINTS 5\nDATA binary_compressed\n"
    body = CORNERS.T.astype("<f4").tobytes() + bytes(20) + np.arange(10, dtype="<i2").tobytes()
    packed = require("lzf").compress(body, 2 * len(body))
    file = io.read(saved("a.pcd", header.encode() + struct.pack("<II", len(packed), len(body)) + packed))
    assert file.points.tolist() == CORNERS.tolist()
    assert {name: column.tolist() for name, column in file.columns.items()} == {
        "h_0": [0, 2, 4, 6, 8],
        "h_1": [1, 3, 5, 7, 9],
    }


@pytest.mark.parametrize("spelling", ["1056816", repr(float(np.uint32(0x102030).view(np.float32)))])
def test_packed_colours_in_text_pcd(saved, spelling):
    text = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 1\nDATA ascii\nnan 2 3 {spelling}\n"
    file = io.read(saved("a.pcd", text))
    assert file.colours.tolist() == [[0x10, 0x20, 0x30]] and not file.finite[0]


def test_numpy_files(tmp_path):
    file = survey()
    np.save(tmp_path / "a.npy", np.asfortranarray(np.hstack([file.points, file.normals])).astype(">f8"))
    np.save(tmp_path / "b.npy", np.rec.fromarrays([*file.normals.T, *file.points.T], names="nx,ny,nz,X,Y,Z"))
    np.savez_compressed(tmp_path / "c.npz", pos=file.points[None], normal=file.normals, version=3)
    for name in ("a.npy", "b.npy", "c.npz"):
        read = io.read(tmp_path / name)
        assert np.array_equal(read.points, file.points) and np.array_equal(read.normals, file.normals)


def test_pickles_and_arrays_that_are_not_one_cloud(tmp_path):
    arrays = {"pickled": np.array([{}]), "transpose": np.ones((3, 99)), "one cloud": np.ones((2, 9, 3))}
    for cause, array in arrays.items():
        np.save(tmp_path / "a.npy", array)
        np.savez(tmp_path / "a.npz", points=array)
        assert cause in refusal(io.read, tmp_path / "a.npy") and cause in refusal(io.read, tmp_path / "a.npz")


def test_lidar_sweeps(saved):
    sweep = np.hstack([np.random.default_rng(0).normal(size=(40, 3)), np.full((40, 2), [0.5, 3])]).astype("<f4")
    assert np.array_equal(io.read(saved("a.bin", sweep[:, :4].tobytes())).points, sweep[:, :3])
    assert np.array_equal(io.read(saved("a.pcd.bin", sweep.tobytes())).points, sweep[:, :3])
    assert "--columns" in refusal(io.read, saved("b.bin", sweep.tobytes()))


HUGE = 10**12
BAD = [
    ("a.ply", "", "is empty"),
    ("a.fbx", "Kaydara", ".ply"),
    ("a.glb", "glTF", "truncated"),
    ("a.e57", "ASTM-E57" * 200, "cannot be read"),
    ("a.ply", "<html>", "not a PLY"),
    ("a.ply", MESHES["a.ply"].replace("vertex 5", f"vertex {HUGE}"), "truncated"),
    ("a.ply", MESHES["a.ply"].replace("face 3", "face 2"), "promises only"),
    ("a.ply", MESHES["a.ply"].replace("float y", "quad y"), "property quad y"),
    ("a.ply", MESHES["a.ply"].replace("float y", "float w"), "no columns named x, y and z"),
    ("a.ply", MESHES["a.ply"].replace("1 1 0\n", "1 1 0 9\n"), "vertex 3"),
    ("a.ply", MESHES["a.ply"].replace(".5 0.5", "0,5 0,5"), "'0,5'"),
    ("a.ply", PLY.format("binary_little_endian", HUGE, "").encode() + bytes(99), "truncated"),
    ("a.ply", PLY.format("binary_little_endian", 0, "").encode() + b"\1" * 99, "39 bytes more"),
    ("a.off", f"OFF\n{HUGE} 0 0\n0 0 0\n", "truncated"),
    ("a.off", MESHES["a.off"].replace("1 2 4", "1 2 5"), "not among its 5"),
    ("a.off", MESHES["a.off"].replace("3 1 2 4", f"{HUGE} 1 2 4"), "face 3 has fewer"),
    ("a.obj", OBJ_VERTICES + "f 0 1 2\n", "not among its 5"),
    ("a.obj", OBJ_VERTICES + "f 1 2", "fewer than three"),
    ("a.obj", OBJ_VERTICES + "v 1 2", "vertex 6 has 2"),
    ("a.obj", "\x64\x86 compiled code", "no points"),
    ("a.stl", bytes(80) + b"\xff" * 54, "truncated"),
    ("a.stl", "solid a\n" + FACET, "truncated"),
    ("a.pcd", PCD.format(HUGE, "ascii") + VERTEX_LINES, "truncated"),
    ("a.pcd", PCD.format(HUGE, "binary") + VERTEX_LINES, "truncated"),
    ("a.pcd", PCD.format(10**8, "binary_compressed").encode() + struct.pack("<III", 4, 12 * 10**8, 0), "truncated"),
    ("a.pcd", "VERSION .5\nCOLUMNS x y z\nPOINTS 5\nDATA ascii\n" + VERTEX_LINES, "version .5"),
    ("a.las", b"LASF" + bytes(96) + b"\xff" * 4 + bytes(300), "truncated"),
    ("a.bin", bytes(20), "truncated"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[f"{name} {cause}" for name, _, cause in BAD])
def test_bad_files_are_named_with_the_cause(saved, name, content, cause):
    assert cause in refusal(io.read, saved(name, content))


def test_missing_files_and_folders(tmp_path):
    assert "No such file" in refusal(io.read, tmp_path / "gone.ply") and "folder" in refusal(io.read, tmp_path)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".npz"])
def test_every_truncation_is_refused(tmp_path, saved, suffix):
    io.write(tmp_path / f"whole{suffix}", dataclasses.replace(survey(), faces=np.array(TRIANGLES)))
    data = (tmp_path / f"whole{suffix}").read_bytes()
    for size in range(0, len(data) - 8, len(data) // 40):
        assert refusal(io.read, saved(f"cut{suffix}", data[:size]))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_las_header_that_promises_too_much(tmp_path, saved, suffix):
    io.write(tmp_path / f"a{suffix}", survey().points)
    data = bytearray((tmp_path / f"a{suffix}").read_bytes())
    struct.pack_into("<Q", data, 247, HUGE)
    assert "truncated" in refusal(io.read, saved(f"b{suffix}", bytes(data)))


def test_a_damaged_laz_table_does_not_end_the_process(tmp_path, saved):
    io.write(tmp_path / "a.laz", survey().points)
    data = bytearray((tmp_path / "a.laz").read_bytes())
    (table,) = struct.unpack_from("<q", data, struct.unpack_from("<I", data, 96)[0])
    struct.pack_into("<I", data, table + 4, 2**32 - 1)
    assert "damaged" in refusal(io.read, saved("b.laz", bytes(data)))


def test_an_npz_header_that_promises_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("points.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (HUGE, 3)})
    assert "truncated" in refusal(io.read, tmp_path / "a.npz")


def test_meshes_are_sampled_by_area():
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1], [np.nan] * 3]) + 5e6
    mesh = io.PointFile(points, faces=np.array([[0, 1, 2], [0, 0, 1], [3, 4, 5], [0, 1, 6]]))
    cloud = mesh.cloud(8000) - 5e6
    upper = cloud[cloud[:, 2] == 1]
    assert len(cloud) == 8000 and len(upper) / 8000 == pytest.approx(0.75, abs=0.02)
    assert upper.mean(0) == pytest.approx([1, 1 / 3, 1], abs=0.03) and (upper[:, 0] / 3 + upper[:, 1] < 1.001).all()
    assert np.array_equal(mesh.cloud(9), mesh.cloud(9)) and not np.array_equal(mesh.cloud(9), mesh.cloud(9, seed=1))
    with pytest.raises(InputError, match="no faces with an area"):
        dataclasses.replace(mesh, faces=mesh.faces[1::2]).cloud(9)


def test_clouds_give_a_subset_of_their_finite_points():
    file = io.PointFile(np.vstack([CORNERS, [[0, np.inf, 0]]]))
    assert sorted(file.cloud(99).tolist()) == sorted(CORNERS.tolist()) and len(np.unique(file.cloud(4), axis=0)) == 4


def test_copies_replace_columns_under_any_name():
    file = io.PointFile(CORNERS, dict.fromkeys(("normal_x", "normal_y", "normal_z", "rgb"), np.ones(5, np.float32)))
    changed = file.with_normals(CORNERS).with_colours(np.full((5, 3), 9))
    assert list(changed.columns) == ["nx", "ny", "nz", "red", "green", "blue"] and len(file.columns) == 4
    with pytest.raises(InputError, match=r"shape \[4\], not \[5\]"):
        file.with_columns(part=np.arange(4))


@pytest.mark.parametrize("second", io.WRITABLE)
@pytest.mark.parametrize("first", [".ply", ".pcd", ".laz", ".csv", ".npz"])
def test_conversions_keep_everything(tmp_path, first, second):
    file = read = survey()
    for path in (tmp_path / f"a{first}", tmp_path / f"b{second.upper()}"):
        io.write(path, read)
        read = io.read(path)
    assert abs(read.points - file.points).max() < 1e-8 and np.array_equal(read.colours, file.colours)
    assert np.array_equal(read.normals.astype(np.float32), file.normals)
    assert all(np.array_equal(read.columns[name], file.columns[name]) for name in ("part", "time", "file"))


@settings(max_examples=30)
@given(
    st.lists(st.tuples(*[st.floats()] * 3), min_size=1, max_size=8), st.sampled_from([".ply", ".xyz", ".csv", ".npz"])
)
def test_any_floats_come_back_exactly_and_in_order(tmp_path, rows, suffix):
    io.write(tmp_path / f"a{suffix}", rows, overwrite=True)
    assert np.array_equal(io.read(tmp_path / f"a{suffix}").points, rows, equal_nan=True)


@pytest.mark.parametrize("suffix", [".ply", ".npz"])
def test_faces_are_kept(tmp_path, saved, suffix):
    io.write(tmp_path / f"b{suffix}", io.read(saved("a.off", MESHES["a.off"])))
    assert io.read(tmp_path / f"b{suffix}").faces.tolist() == TRIANGLES


def test_other_libraries_read_what_is_written_under_the_usual_names(tmp_path):
    file = survey()
    for suffix in ("ply", "pcd", "las", "xyz"):
        io.write(tmp_path / f"a.{suffix}", file)
    pcd = require("pypcd4").PointCloud.from_path(tmp_path / "a.pcd")
    assert np.array_equal(pcd.numpy(("normal_x", "normal_y", "normal_z")), file.normals)
    assert np.array_equal(pcd.decode_rgb(pcd.pc_data["rgb"].copy()), file.colours)
    las = laspy.read(tmp_path / "a.las")
    assert np.array_equal(las.blue >> 8, file.colours[:, 2]) and np.array_equal(las.NormalZ, file.normals[:, 2])
    assert np.array_equal(np.loadtxt(tmp_path / "a.xyz")[:, :3], file.points)
    ply = pytest.importorskip("plyfile").PlyData.read(tmp_path / "a.ply")["vertex"].data
    assert ply.dtype.names[:9] == ("x", "y", "z", "nx", "ny", "nz", "red", "green", "blue")
    assert np.array_equal(ply["y"], file.points[:, 1]) and (ply["red"].dtype, ply["part"].dtype) == ("u1", "i4")


def test_pcd_keeps_the_image_and_viewpoint(tmp_path, saved):
    header = PCD.format(4, "ascii").replace("WIDTH 4\nHEIGHT 1", "WIDTH 2\nHEIGHT 2\nVIEWPOINT 1 2 3 1 0 0 0")
    io.write(tmp_path / "b.pcd", io.read(saved("a.pcd", header + "0.1 0.2 0.3\n" * 3 + "nan nan nan\n")))
    written = io.read(tmp_path / "b.pcd").pcd_header
    assert (written.height, written.viewpoint[:3]) == (2, (1, 2, 3))


@pytest.mark.parametrize(
    ("scale", "offset", "size"),
    [(1, 0, 4), (300, 0, 4), ([1, 1, 0], 1.1, 4), (5000, 0, 8), (1e-3, 500, 8), ([1e-3, 1e-3, 90], [-122, 44, 0], 8)],
)
def test_pcd_is_float64_only_where_float32_would_show(tmp_path, scale, offset, size):
    io.write(tmp_path / "a.pcd", np.random.default_rng(0).random((20, 3)) * scale + offset)
    assert io.read(tmp_path / "a.pcd").pcd_header.size == (size,) * 3


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("version", "point_format"), [("1.1", 1), ("1.4", 6)])
def test_las_keeps_its_grid_coordinate_system_and_extra_dimensions(tmp_path, suffix, version, point_format):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.array([0.00025, 0.5, 0.01]), np.array([515_000.0, 4_918_000, 7])
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["here"]'))
    scaled = laspy.ExtraBytesParams("height", "i2", scales=np.array([0.1]), offsets=np.array([3.0]))
    header.add_extra_dims([scaled, laspy.ExtraBytesParams("beam", "3f4"), laspy.ExtraBytesParams("part", "u1")])
    before = laspy.LasData(header)
    before.x, before.y, before.z = survey(5).points.T
    before.height, before.beam, before.classification = 3 + np.arange(5) / 10, CORNERS, np.arange(5)
    if version == "1.4":
        before.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("notes", 1, record_data=b"kept")])
    before.write(tmp_path / "a.las")

    file = io.read(tmp_path / "a.las")
    io.write(tmp_path / f"b{suffix}", file.with_colours(np.full((5, 3), 255)).with_columns(part=np.arange(5) * 100))
    after = laspy.read(tmp_path / f"b{suffix}")
    assert all(np.array_equal(after[name], before[name]) for name in ("X", "Y", "height", "beam", "classification"))
    assert np.array_equal(after.xyz, before.xyz) and after.part[4] == 400 and after.red[0] == 65535
    assert after.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["here"]'
    assert version != "1.4" or after.evlrs[0].record_data == b"kept"
    assert file.las_header.point_format == before.point_format


def test_an_old_las_file_with_accents_in_its_header(tmp_path, saved):
    before = laspy.create(point_format=1, file_version="1.1")
    before.x, before.y, before.z = CORNERS.T
    before.write(tmp_path / "a.las")
    data = bytearray((tmp_path / "a.las").read_bytes())
    data[25:30] = b"\0Caf\xe9"
    io.write(tmp_path / "c.las", io.read(saved("b.las", bytes(data))))
    assert io.read(tmp_path / "c.las").points.tolist() == CORNERS.tolist()


@pytest.mark.parametrize("size", [1e-6, 1, 1e7])
def test_a_new_las_grid_suits_the_units(tmp_path, size):
    points = size * (np.random.default_rng(0).random((50, 3)) + 20) * [1, 1, 0] + [0, 0, size / 3]
    io.write(tmp_path / "a.las", io.PointFile(points).with_columns(intensity=np.full(50, 0.25)))
    file = io.read(tmp_path / "a.las")
    assert abs(file.points - points).max() < 3e-9 * size and file.columns["intensity_2"][0] == 0.25


def test_what_a_format_cannot_hold_is_never_lost_silently(tmp_path):
    file = io.PointFile(CORNERS)
    with pytest.warns(UserWarning, match="leaves out the text column kind"):
        io.write(tmp_path / "a.ply", file.with_columns(kind=list("abcde"), **{"x": np.ones(5), "höhe (m)": np.ones(5)}))
    assert len(io.read(tmp_path / "a.ply").columns) == 2
    assert "64-bit" in refusal(io.write, tmp_path / "b.ply", file.with_columns(time=np.arange(5) + 2**60))
    assert "not finite" in refusal(io.check_writable, tmp_path / "b.las", io.PointFile(CORNERS * np.nan))
    assert os.listdir(tmp_path) == ["a.ply"]


def test_the_input_is_never_overwritten(tmp_path, saved, monkeypatch):
    path = saved("a.ply", MESHES["a.ply"])
    (tmp_path / "soft.ply").symlink_to(path)
    (tmp_path / "hard.ply").hardlink_to(path)
    monkeypatch.chdir(tmp_path)
    file = io.read("a.ply").with_normals(CORNERS)
    monkeypatch.chdir(tmp_path.parent)
    for name in ("a.ply", "soft.ply", "hard.ply"):
        assert "never overwritten" in refusal(io.write, tmp_path / name, file)
        assert "never overwritten" in refusal(io.check_writable, tmp_path / name, path)
        assert "never overwritten" in refusal(functools.partial(io.write, overwrite=True), tmp_path / name, file)
    assert path.read_bytes() == MESHES["a.ply"].encode()


@pytest.mark.parametrize("content", ["", "corrected labels"])
def test_nothing_is_replaced_unasked(tmp_path, saved, content):
    path = saved("a.ply", content)
    assert "--overwrite" in refusal(io.write, path, CORNERS) and "--overwrite" in refusal(io.check_writable, path)
    assert path.read_text() == content and os.listdir(tmp_path) == ["a.ply"]
    io.write(path, CORNERS, overwrite=True)
    assert io.read(path).points.tolist() == CORNERS.tolist()


def test_other_refusals_to_write(tmp_path):
    assert ".ply" in refusal(io.check_writable, tmp_path / "a.obj")
    assert "does not exist" in refusal(io.check_writable, tmp_path / "gone" / "a.ply")
    with pytest.raises(InputError, match=r"\[N,3\]"):
        io.write(tmp_path / "a.ply", np.ones((4, 2)))


def test_atomic_replaces_only_on_success(tmp_path, saved):
    path = saved("a.txt", "old")
    with pytest.raises(KeyboardInterrupt), io.atomic(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["a.txt"]
    with io.atomic(tmp_path / "b.txt") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "b.txt").read_text() == "new" and (tmp_path / "b.txt").stat().st_mode == path.stat().st_mode


def test_extras_are_imported_only_when_needed():
    with pytest.raises(ModuleNotFoundError, match=r"pip install a_library_that_is_missing$"):
        require("a_library_that_is_missing.part")
    modules = run_python("-c", "import sys, pcnn_triton.io, pcnn_triton.datasets; print(*sys.modules)").stdout.split()
    assert not {"h5py", "laspy", "pandas", "pyarrow", "pye57", "pypcd4", "scipy", "trimesh"} & set(modules)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_is_read_in_the_formats_that_may_be_binary(saved, encoding):
    texts = {"a.ply": MESHES["a.ply"], "a.pcd": PCD.format(5, "ascii") + VERTEX_LINES}
    for name, text in (texts | {"a.stl": f"solid\n{FACET}endsolid\n"}).items():
        points = io.read(saved(name, ("\ufeff" + text).encode(encoding))).points
        assert np.array_equal(points, CORNERS[:3] if name == "a.stl" else CORNERS)
    binary = "\ufeffpart".encode(encoding).ljust(80) + struct.pack("<I12fH", 1, 0, 0, 1, *CORNERS[:3].flat, 0)
    assert np.array_equal(io.read(saved("binary.stl", binary)).points, CORNERS[:3])
