"""Reading and writing any format: real files, bad files, conversions and refusals."""

import csv
import dataclasses
import functools
import itertools
import os
import struct
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcnn_triton import io
from pcnn_triton.errors import InputError
from tests.io.samples import (
    CORNERS,
    FACET,
    HUGE,
    MESHES,
    OBJ_VERTICES,
    PCD,
    PLY,
    TRIANGLES,
    VERTEX_LINES,
    refusal,
    survey,
)
from tests.support.compare import shared_data
from tests.support.folders import pcnn
from tests.support.subprocesses import run_python

laspy = pytest.importorskip("laspy")
pypcd4 = pytest.importorskip("pypcd4")
pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out the")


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
    pcd = pypcd4.PointCloud.from_path(tmp_path / "a.pcd")
    assert np.array_equal(pcd.numpy(("normal_x", "normal_y", "normal_z")), file.normals)
    assert np.array_equal(pcd.decode_rgb(pcd.pc_data["rgb"].copy()), file.colours)
    las = laspy.read(tmp_path / "a.las")
    assert np.array_equal(las.blue >> 8, file.colours[:, 2]) and np.array_equal(las.NormalZ, file.normals[:, 2])
    assert np.array_equal(np.loadtxt(tmp_path / "a.xyz")[:, :3], file.points)
    ply = pytest.importorskip("plyfile").PlyData.read(tmp_path / "a.ply")["vertex"].data
    assert ply.dtype.names[:9] == ("x", "y", "z", "nx", "ny", "nz", "red", "green", "blue")
    assert np.array_equal(ply["y"], file.points[:, 1]) and (ply["red"].dtype, ply["part"].dtype) == ("u1", "i4")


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


def test_a_format_loads_only_its_own_library(tmp_path):
    paths = [tmp_path / f"a{suffix}" for suffix in (".npz", ".ply", ".pcd", ".laz", ".csv")]
    for path in paths:
        io.write(path, CORNERS)
    script = f"""
import sys
from pcnn_triton import datasets, io
extras = {{"h5py", "laspy", "pandas", "platformdirs", "pyarrow", "pye57", "pypcd4", "scipy", "trimesh"}}
for path in {list(map(str, paths))}:
    io.read(path)
    print(*extras.intersection(sys.modules))
    extras.difference_update(sys.modules)
"""
    assert run_python("-c", script).stdout.splitlines() == ["", "", "pypcd4", "laspy", "pyarrow"]


def test_a_missing_library_is_one_line_on_the_command_line(tmp_path, saved, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "pcnn_triton.io.formats.glb", raising=False)
    monkeypatch.setitem(sys.modules, "trimesh", None)
    assert pcnn("normals", saved("a.glb", "glTF"), tmp_path / "a.ply") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "trimesh" in line and line.endswith("pip install '.[app]'")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_is_read_in_the_formats_that_may_be_binary(saved, encoding):
    texts = {"a.ply": MESHES["a.ply"], "a.pcd": PCD.format(5, "ascii") + VERTEX_LINES}
    for name, text in (texts | {"a.stl": f"solid\n{FACET}endsolid\n"}).items():
        points = io.read(saved(name, ("\ufeff" + text).encode(encoding))).points
        assert np.array_equal(points, CORNERS[:3] if name == "a.stl" else CORNERS)
    binary = "\ufeffpart".encode(encoding).ljust(80) + struct.pack("<I12fH", 1, 0, 0, 1, *CORNERS[:3].flat, 0)
    assert np.array_equal(io.read(saved("binary.stl", binary)).points, CORNERS[:3])


@pytest.mark.parametrize(("suffix", "rows"), list(itertools.product(io.WRITABLE, [[2, 1, 0], [1, 2]])))
def test_rows_that_were_picked_after_reading_stay_together(tmp_path, suffix, rows):
    io.write(tmp_path / f"a{suffix}", io.PointFile(np.eye(3) / 2, {"part": np.arange(3)}))
    file = io.read(tmp_path / f"a{suffix}")
    columns = {name: column[rows] for name, column in file.columns.items()}
    io.write(tmp_path / f"b{suffix}", dataclasses.replace(file, points=file.points[rows], columns=columns))
    after = io.read(tmp_path / f"b{suffix}")
    assert after.columns["part"].tolist() == after.points.argmax(1).tolist() == rows
