"""Which columns are the point, and what a file says about its units, colours and scanner."""

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError

laspy, pye57, pyproj, trimesh = (pytest.importorskip(name) for name in ("laspy", "pye57", "pyproj", "trimesh"))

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


def table(path, *columns, header=""):
    values = np.column_stack(columns)
    np.save(path, values) if path.suffix == ".npy" else np.savetxt(path, values, "%.12g", header=header)
    return path


@pytest.mark.parametrize("suffix", [".txt", ".npy"])
@pytest.mark.parametrize("after", [LABELS, UNIT], ids=["code", "normals"])
@pytest.mark.parametrize("leading", LEADING)
def test_a_point_that_comes_later_needs_its_columns_named(tmp_path, leading, after, suffix):
    path = table(tmp_path / f"a{suffix}", LEADING[leading], SURVEY, after)
    with pytest.raises(InputError, match="--columns"):
        io.read(path)
    skipped = LEADING[leading].size // COUNT
    for columns in ([*"abc"[:skipped], "E", "N", "Z"], [f"column_{skipped + axis}" for axis in (1, 2, 3)]):
        assert np.allclose(io.read(path, columns=columns).points, SURVEY, 0, 1e-6)


@pytest.mark.parametrize("points", [SURVEY, SURVEY[SURVEY[:, 0].argsort()], LOCAL.round()])
@pytest.mark.parametrize("after", [LABELS, UNIT, BYTES], ids=["code", "normals", "bytes"])
def test_a_point_that_comes_first_needs_nothing(tmp_path, points, after):
    assert np.allclose(io.read(table(tmp_path / "a.txt", points, after)).points, points, 0, 1e-6)


@pytest.mark.parametrize("end", ["", "\n-----"])
def test_a_commented_header_of_unknown_names(tmp_path, end):
    names = ["LONGITUDE_CENTROID", "LATITUDE_CENTROID", "ZG"]
    degrees = LOCAL * [1e-4, 1e-4, 1] + [11, 47, 0]
    path = table(tmp_path / "a.txt", UNIT[:, :2], degrees, header=" ".join(["AZIMUTH", "RANGE", *names]) + end)
    with pytest.raises(InputError, match=r"LONGITUDE_CENTROID.*--columns"):
        io.read(path)
    file = io.read(path, columns=names)
    assert np.allclose(file.points, degrees) and list(file.columns) == ["AZIMUTH", "RANGE"] and file.crs == "EPSG:4326"


@pytest.mark.parametrize("columns", ["x,y", "x,x,z", "a,b,c", "x,y,z", "a,b,x,y,z"])
def test_names_that_do_not_fit_are_refused(tmp_path, columns):
    with pytest.raises(InputError, match="--columns"):
        io.read(table(tmp_path / "a.txt", LABELS, SURVEY, header="id E N H"), columns=columns.split(","))


@pytest.mark.parametrize("kind", ["<f4", "<f8"])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 7, 8])
@pytest.mark.parametrize("points", [LOCAL, LOCAL.astype("f4"), RNG.random((COUNT, 3))], ids=["scene", "single", "cube"])
def test_a_sweep_is_kitti_or_needs_its_columns_named(tmp_path, points, width, kind):
    extras = np.column_stack([RNG.beta(1, 5, COUNT), UNIT, LABELS]).astype(points.dtype)
    rows = np.column_stack([points, extras])[:, :width].astype(kind)
    rows.tofile(tmp_path / "a.bin")
    if (width, kind) == (4, "<f4"):
        assert np.array_equal(io.read(tmp_path / "a.bin").points, rows[:, :3])
    else:
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "a.bin")
    assert np.array_equal(io.read(tmp_path / "a.bin", columns=list("xyzabcde")[:width]).points, rows[:, :3])


@pytest.mark.parametrize(
    ("name", "columns", "names"),
    [
        ("a.pts", [BYTES[:, 3], BYTES[:, :3]], "intensity red green blue"),
        ("a.pts", [BYTES[:, 3] - 99, BYTES[:, :3], UNIT], "intensity red green blue nx ny nz"),
        ("a.pts", [BYTES[:, :3], LABELS], "red green blue column_7"),
        ("a.txt", [BYTES[:, :3], LABELS], "red green blue column_7"),
        ("a.txt", [LABELS, BYTES[:, :3]], "column_4 red green blue"),
    ],
)
def test_colours_without_a_header(tmp_path, name, columns, names):
    file = io.read(table(tmp_path / name, SURVEY, *columns))
    assert list(file.columns) == names.split() and np.array_equal(file.colours, BYTES[:, :3])


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([0.2, 0.6, 1.02], "f4", [51, 153, 255]),
        ([0.2, 0.6, 7.5], "f4", [51, 153, 255]),
        ([51, 153.5, 255], "f4", [51, 153, 255]),
        ([51, 153, 255], "u2", [51, 153, 255]),
        ([820, 2450, 4095], "u2", [51, 153, 255]),
        ([13107, 39321, 65535], "u2", [51, 153, 255]),
        ([257, 514, 2570], "u2", [1, 2, 10]),
    ],
)
def test_colours_of_any_depth(values, kind, expected):
    file = io.PointFile(LOCAL[:3], dict.fromkeys(("red", "green", "blue"), np.array(values, kind)))
    assert file.colours[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("header", "crs", "units"),
    [
        ("x,y,z", None, (None, None)),
        ("Easting (m),Northing (m),Elevation_ft", None, (1, 0.3048)),
        ("x,y,z\nm,m,mm", None, (1, 0.001)),
        ("Longitude,Latitude,Height [ft]", "EPSG:4326", (None, 0.3048)),
    ],
)
def test_what_a_header_says_of_units(tmp_path, header, crs, units):
    (tmp_path / "a.csv").write_text(f"{header}\n11.5,47.25,600\n")
    file = io.read(tmp_path / "a.csv")
    assert (file.crs, file.units) == (crs, units)


@pytest.mark.parametrize(
    ("point_format", "system", "x", "code", "units"),
    [
        (1, "EPSG:4326", 11, 4326, (None, None)),
        (1, "EPSG:4326", 612_345, None, (None, None)),
        (1, "EPSG:25832", 612_345, 25832, (1, None)),
        (6, "EPSG:26910+8228", 612_345, 26910, (1, 0.3048)),
    ],
)
def test_the_coordinate_system_of_a_las_file(tmp_path, point_format, system, x, code, units):
    data = laspy.create(point_format=point_format)
    data.header.add_crs(pyproj.CRS(system))
    data.x, data.y, data.z = np.array([[x], [47], [600]], float)
    data.write(tmp_path / "a.las")
    file = io.read(tmp_path / "a.las")
    assert (file.crs and pyproj.CRS(file.crs).to_2d().to_epsg(), file.units) == (code, units)


def save_e57(path, *scans):
    with pye57.E57(str(path), "w") as file:
        for fields, pose in scans:
            file.write_scan_raw(
                dict(zip(("cartesianX", "cartesianY", "cartesianZ"), LOCAL.T, strict=True)) | fields, **pose
            )
    return path


def test_e57_scans_are_registered_by_their_poses(tmp_path):
    colours = dict(zip(("colorRed", "colorGreen", "colorBlue"), BYTES.T[:3].astype("u1"), strict=True))
    quarter_turn = {"rotation": np.array([1, 0, 0, 1]) / 2**0.5, "translation": np.array([5e5, 2, 3])}
    gaps = {"cartesianInvalidState": (np.arange(COUNT) == 7).astype("i1")}
    file = io.read(save_e57(tmp_path / "a.e57", (colours, {}), (gaps, quarter_turn)))
    turned = LOCAL[:, [1, 0, 2]] * [-1, 1, 1] + [5e5, 2, 3]
    turned[7] = np.nan
    assert np.allclose(file.points, np.vstack([LOCAL, turned]), 0, 1e-5, equal_nan=True)
    assert file.viewpoints.tolist() == [[0, 0, 0]] * COUNT + [[5e5, 2, 3]] * COUNT
    assert np.array_equal(file.colours[:COUNT], BYTES[:, :3]) and file.columns["scan"].sum() == COUNT
    with pytest.warns(UserWarning, match="scanner positions"):
        io.write(tmp_path / "a.ply", file)


def test_three_names_do_not_cut_a_kitti_sweep_into_threes(tmp_path):
    np.column_stack([LOCAL, RNG.random(COUNT)]).astype("<f4").tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="four values a row"):
        io.read(tmp_path / "a.bin", columns=list("xyz"))


def test_a_merged_e57_has_no_viewpoint(tmp_path):
    assert io.read(save_e57(tmp_path / "a.e57", ({}, {}))).viewpoints is None


def test_glb_meshes_stand_where_their_nodes_put_them(tmp_path):
    box, scene = trimesh.creation.box(), trimesh.Scene()
    box.visual.vertex_colors = BYTES[:8]
    mirror = np.array([[-2, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    scene.add_geometry(box)
    scene.add_geometry(box, transform=mirror)
    scene.export(tmp_path / "a.glb", include_normals=True)
    file = io.read(tmp_path / "a.glb")
    assert (file.points[:, 0].min(), file.points[:, 0].max()) == (-0.5, 10)
    assert trimesh.Trimesh(file.points, file.faces).volume == pytest.approx(3)  # so both face outward
    assert (np.sign(file.normals) == np.sign(file.points - 9 * (file.points > 5))).all()
    assert np.array_equal(file.colours, np.tile(BYTES[:8, :3], (2, 1)))


def test_clocks_and_scattered_ids_are_not_taken_for_x(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(60)
    local = rng.random((60, 3)) * 20
    for table in (
        np.c_[1.7e9 + rows // 4 / 10, local],
        np.c_[rows / 10, local[:, :2], local[:, 2].round()],
        np.c_[rng.permutation(5000)[:60], (local + np.array([612e3, 5234e3, 400])).round()],
    ):
        np.save(tmp_path / "a.npy", table)
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "a.npy")
    geocentric = local + np.array([4075e3, 931e3, 4801e3])
    np.save(tmp_path / "a.npy", np.c_[geocentric, rows % 3])
    assert np.array_equal(io.read(tmp_path / "a.npy").points, geocentric)


def test_sweeps_of_five_values_are_never_taken_for_four(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(60):
        table = np.c_[rng.normal(size=(1200, 3)) * [10, 10, 1], rng.random((1200, 2))].astype("<f4")
        table.tofile(tmp_path / "five.bin")
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "five.bin")
