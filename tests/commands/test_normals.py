"""`pcnn normals`, and what a file says about its normals: faces, units and the scanner's places."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from pcnn_triton import estimate_normals, io
from pcnn_triton._common import memory
from pcnn_triton.errors import InputError
from tests.support.folders import pcnn
from tests.support.subprocesses import run_python
from tests.support.surfaces import hills, sphere

pytest.importorskip("rich")
pyproj = pytest.importorskip("pyproj")


def last_line(capsys):
    return capsys.readouterr().err.splitlines()[-1]


def median_degrees(normals, truth):
    return np.degrees(np.median(np.arccos(np.vecdot(normals, truth).clip(-1, 1))))


def test_the_command_keeps_rows_and_columns(tmp_path, capsys):
    (points, truth), scan, out = hills(1500), tmp_path / "scan.ply", tmp_path / "out.ply"
    points += [5e5, 4e6, 0]
    points[::100] = np.nan
    io.write(scan, io.PointFile(points, {"intensity": np.arange(1500, dtype=np.uint16)}))
    assert pcnn("normals", scan, out, "--up", "-z", "--picture", tmp_path / "out.png") == 0
    assert "15 of 1,500 rows" in capsys.readouterr().err and (tmp_path / "out.png").stat().st_size > 5000
    result = io.read(out)
    np.testing.assert_array_equal(result.points, points)
    np.testing.assert_array_equal(result.columns["intensity"], np.arange(1500))
    assert np.vecdot(result.normals, truth)[result.finite].max() < -0.9
    assert pcnn("normals", scan, out, "--viewpoint", 5e5, 4e6, 50, "--overwrite") == 0
    assert np.vecdot(io.read(out).normals, truth)[result.finite].min() > 0.9

    np.save(tmp_path / "line.npy", np.outer(np.arange(9), [1, 1, 0]))
    assert pcnn("normals", tmp_path / "line.npy", tmp_path / "new.ply") == 2
    assert "line.npy: the points lie" in last_line(capsys)


@pytest.mark.parametrize("name", ["out.ply", "out.laz", "out.csv"])
def test_a_room_and_its_confidence(name, tmp_path, capsys):
    points, scan = np.concatenate([sphere(1000), [[0.1, 0, 0]]]), tmp_path / "scan.ply"
    io.write(scan, points)
    assert pcnn("normals", scan, tmp_path / name, "--inside", "--viewpoint", 0, 0, 0) == 2
    assert "not both" in last_line(capsys)
    assert pcnn("normals", scan, tmp_path / name, "--inside", "--confidence") == 0
    result = io.read(tmp_path / name)
    assert np.vecdot(result.normals, points)[:-1].max() < -0.9
    assert result.columns["normal_confidence"][-1] < 0.5 < result.columns["normal_confidence"][:-1].min()


def test_the_command_starts_without_needless_work(tmp_path):
    """Collecting while torch is imported, and importing sympy, would add half to the time that it takes to start."""
    script = """
import gc, sys, pcnn_triton_cli
def watch(phase, info):
    if "torch" in sys.modules and "pcnn_triton.errors" not in sys.modules:
        print("collected while torch was imported")
gc.callbacks.append(watch)
assert pcnn_triton_cli.main() == 0 and "sympy" not in sys.modules
gc.callbacks.clear()
"""
    io.write(tmp_path / "scan.ply", sphere(300))
    arguments = "normals", tmp_path / "scan.ply", tmp_path / "out.ply", "--device", "cpu"
    assert not run_python("-c", script, *arguments).stdout


def test_nothing_is_replaced_unasked(tmp_path, capsys):
    points, scan = sphere(50), tmp_path / "scan.ply"
    io.write(scan, points)
    io.write(tmp_path / "corrected.ply", io.PointFile(points).with_normals(-points))
    io.write(tmp_path / "mesh.ply", io.PointFile(points, faces=ConvexHull(points).simplices).with_normals(points))
    (tmp_path / "empty.ply").touch()
    (tmp_path / "photo.png").write_bytes(b"mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("corrected.ply", "mesh.ply", "empty.ply"):
        assert pcnn("normals", scan, tmp_path / name) == 2 and "--overwrite" in last_line(capsys)
    assert pcnn("normals", scan, tmp_path / "new.ply", "--picture", tmp_path / "photo.png") == 2
    assert "--overwrite" in last_line(capsys)
    assert pcnn("normals", scan, scan, "--overwrite") == 2 and "is the input" in last_line(capsys)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_cloud_that_cannot_fit_is_refused_before_the_work(tmp_path, capsys, monkeypatch):
    io.write(tmp_path / "scan.npz", np.zeros((1_000_000, 3)))  # the estimator would refuse these for another reason
    monkeypatch.setattr(memory, "free_memory", lambda: 7e8)
    assert pcnn("normals", tmp_path / "scan.npz", tmp_path / "out.ply") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "1,000,000 points" in line and "only 0.7 GB" in line


def survey(crs, longitude=11.0, latitude=60.0):
    """Hills 80 m across in a system's x and y, with heights in metres, and their normals east, north and up."""
    points, truth = hills(500)
    local = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
    x, y = pyproj.Transformer.from_crs(local, crs, always_xy=True).transform(*(10 * points[:, :2].T))
    return np.stack([x, y, 10 * points[:, 2] + 400], 1), truth


@pytest.mark.parametrize(
    ("flat", "crs", "longitude", "metres", "said"),
    [
        ("EPSG:4326", "EPSG:4326", 180, 1, "longitude and latitude, and z in m"),
        ("EPSG:32632", "EPSG:32632+6360", 9, 1200 / 3937, "x and y in m, and z in us-ft"),
        ("EPSG:3857", "EPSG:3857", 11, 1, "multiplied by 0.50"),
    ],
)
def test_a_las_file_s_coordinate_system_is_used(flat, crs, longitude, metres, said, tmp_path, capsys):
    laspy = pytest.importorskip("laspy")
    points, truth = survey(flat, longitude)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.add_crs(pyproj.CRS(crs))
    header.scales, header.offsets = [1e-7 if crs == "EPSG:4326" else 1e-3] * 2 + [1e-3], [0, points[0, 1].round(), 0]
    file = laspy.LasData(header)
    file.x, file.y, file.z = (points / [1, 1, metres]).T
    file.write(tmp_path / "scan.las")
    assert pcnn("normals", tmp_path / "scan.las", tmp_path / "out.las", "--up", "z") == 0
    assert said in capsys.readouterr().err
    np.testing.assert_array_equal(laspy.read(tmp_path / "out.las").xyz, file.xyz)
    assert median_degrees(io.read(tmp_path / "out.las").normals, truth) < 3


def test_a_table_of_degrees_needs_names_or_units(tmp_path, capsys):
    (points, truth), scan, out = survey("EPSG:4326"), tmp_path / "scan.csv", tmp_path / "out.npz"
    np.savetxt(scan, points, "%.9f", ",")
    assert pcnn("normals", scan, out) == 2 and "--units degree,m" in last_line(capsys)
    assert pcnn("normals", scan, out, "--units", "degree,m", "--viewpoint", 11, 60, 900) == 0
    assert median_degrees(io.read(out).normals, truth) < 3
    np.testing.assert_allclose(io.read(out).points, points, rtol=0, atol=1e-9)

    np.savetxt(scan, np.column_stack([np.arange(500), points[:, [1, 0, 2]]]), "%.9f", ",")
    assert pcnn("normals", scan, out, "--columns", "id,lat,lon,z", "--up", "z", "--overwrite") == 0
    assert median_degrees(io.read(out).normals, truth) < 3


def test_arrays_take_units_too():
    points, truth = hills(500)
    assert median_degrees(estimate_normals(points / [1, 1, 0.3048], units="m,ft", up="z"), truth) < 3
    for units, cause in ((None, "could be longitude"), ("m,degree", "units must be"), ("yard", "units must be")):
        with pytest.raises(InputError, match=cause):
            estimate_normals(survey("EPSG:4326")[0], units=units)
    with pytest.raises(InputError, match="no latitude"):
        estimate_normals(survey("EPSG:4326", 120)[0][:, [1, 0, 2]], units="degree")


def test_an_e57_s_scans_face_their_own_scanners(tmp_path, capsys):
    pye57 = pytest.importorskip("pye57")
    points, truth = hills(500)
    with pye57.E57(str(tmp_path / "scan.e57"), mode="w") as file:
        for place, shift in (([0, 0, 30.0], 0), ([20, 0, -30.0], 20)):
            x, y, z = (points + np.subtract([shift, 0, 0], place)).T.copy()
            local = {"cartesianX": x, "cartesianY": y, "cartesianZ": z}
            file.write_scan_raw(local, rotation=np.array([1.0, 0, 0, 0]), translation=np.array(place))
    assert pcnn("normals", tmp_path / "scan.e57", tmp_path / "out.ply") == 0 and "scanner" in capsys.readouterr().err
    assert np.vecdot(io.read(tmp_path / "out.ply").normals, np.concatenate([truth, -truth])).min() > 0.8


def test_a_mesh_keeps_its_faces_and_its_loose_vertices_get_normals(tmp_path, monkeypatch):
    monkeypatch.setattr("pcnn_triton.training.file_normals._SURFACE_POINTS", 500)
    points = sphere(300)
    faces = np.concatenate([ConvexHull(points[:290]).simplices, [[0, 0, 1], [0, 1, 299]]])
    points[299] = np.nan
    io.write(tmp_path / "mesh.ply", io.PointFile(points, faces=faces))
    assert pcnn("normals", tmp_path / "mesh.ply", tmp_path / "out.npz") == 0
    result = io.read(tmp_path / "out.npz")
    np.testing.assert_array_equal(result.faces, faces)
    assert np.vecdot(result.normals, points)[:299].min() > 0.95 and np.isnan(result.normals[299]).all()
