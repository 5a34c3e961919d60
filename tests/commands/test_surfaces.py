"""`pcnn curvature` and `pcnn denoise`."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from bench.curved_shapes import curved
from pcnn_triton import io
from pcnn_triton._common import memory
from tests.support.folders import pcnn
from tests.support.surfaces import sphere

pytest.importorskip("rich")
pyproj = pytest.importorskip("pyproj")
each_command = pytest.mark.parametrize("command", ["curvature", "denoise"])
FAR = np.array([5e5, 4e6, 0])


def last_line(capsys):
    return capsys.readouterr().err.splitlines()[-1]


def noisy_ball(count=4000, strays=0):
    """Of radius 10, with noise of 0.05. The strays come last."""
    random = np.random.default_rng(1)
    loose = sphere(strays) * random.uniform(14, 20, (strays, 1))
    return np.concatenate([10 * sphere(count) + random.normal(0, 0.05, (count, 3)), loose])


def radial_error(points):
    return np.sqrt(np.nanmean((np.linalg.norm(points, axis=1) - 10) ** 2))


def test_curvature_keeps_rows_and_columns(tmp_path, capsys):
    points, scan, out = noisy_ball() + FAR, tmp_path / "scan.ply", tmp_path / "out.ply"
    points[::100] = np.nan
    io.write(scan, io.PointFile(points, {"intensity": np.arange(4000, dtype=np.uint16), "k1": np.zeros(4000)}))
    assert pcnn("curvature", scan, out, "--picture", tmp_path / "out.png") == 0
    said = capsys.readouterr().err
    assert "40 of 4,000 rows" in said and "k1 will replace" in said and (tmp_path / "out.png").stat().st_size > 5000
    result = io.read(out)
    np.testing.assert_array_equal(result.points, points)
    np.testing.assert_array_equal(result.columns["intensity"], np.arange(4000))
    for name, value in {"k1": 0.1, "k2": 0.1, "mean_curvature": 0.1, "gaussian_curvature": 0.01}.items():
        assert np.array_equal(np.isfinite(result.columns[name]), result.finite)
        assert np.nanmedian(result.columns[name]) == pytest.approx(value, rel=0.03)


def test_what_decides_the_outside(tmp_path, capsys):
    points, scan = sphere(2000), tmp_path / "scan.ply"
    cap = points[points[:, 2] > 0.3]

    def mean_curvature(file, *options):
        io.write(scan, file, overwrite=True)
        assert pcnn("curvature", scan, tmp_path / "out.npz", "--overwrite", *options) == 0
        return np.median(io.read(tmp_path / "out.npz").columns["mean_curvature"]).round(2)

    assert mean_curvature(cap, "--up", "z") == 1 and mean_curvature(cap, "--up", "-z") == -1
    assert mean_curvature(points, "--viewpoint", 0, 0, 0) == -1 and mean_curvature(points, "--inside") == -1
    assert pcnn("curvature", scan, tmp_path / "new.ply", "--inside", "--own-normals") == 2
    inward = io.PointFile(points).with_normals(-points)
    assert mean_curvature(inward) == 1 and mean_curvature(inward, "--own-normals", "--scale", 0.2) == -1
    assert mean_curvature(io.PointFile(points, faces=ConvexHull(points).simplices)) == 1
    assert pcnn("curvature", scan, tmp_path / "new.ply", "--own-normals") == 2 and "has no normals" in last_line(capsys)


def test_denoise_marks_strays_and_drops_them_only_if_asked(tmp_path, capsys):
    points, scan, out = noisy_ball(strays=30) + FAR, tmp_path / "scan.ply", tmp_path / "out.ply"
    points[:4000:100, 0] = np.inf
    io.write(scan, io.PointFile(points, {"id": np.arange(4030, dtype=np.int32)}))
    assert pcnn("denoise", scan, out, "--picture", tmp_path / "out.png") == 0
    assert "30 of 3,990 points belong to no surface" in last_line(capsys)
    assert (tmp_path / "out.png").stat().st_size > 5000
    marked = io.read(out)
    np.testing.assert_array_equal(marked.columns["stray"], np.arange(4030) >= 4000)
    stays = ~marked.finite | (marked.columns["stray"] == 1)
    np.testing.assert_array_equal(marked.points[stays], points[stays])
    assert radial_error(marked.points[~stays] - FAR) < 0.3 * 0.05

    assert pcnn("denoise", scan, out, "--drop-strays", "--overwrite") == 0 and "are left out" in last_line(capsys)
    dropped = io.read(out)
    assert list(dropped.columns) == ["id"] and np.array_equal(dropped.columns["id"], np.arange(4000))
    np.testing.assert_array_equal(dropped.points, marked.points[:4000])


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".laz", ".csv", ".npz"])
@pytest.mark.parametrize("options", [(), ("--drop-strays",)])
def test_denoise_writes_the_format_it_read(tmp_path, suffix, options):
    points = noisy_ball(strays=10).round(2).astype(float if suffix == ".laz" else np.float32)
    scan, out = tmp_path / f"scan{suffix}", tmp_path / f"out{suffix}"
    io.write(scan, io.PointFile(points, {"intensity": np.arange(4010, dtype=np.uint16)}))
    assert pcnn("denoise", scan, out, *options) == 0
    result = io.read(out)
    assert len(result.points) == (4000 if options else 4010) and radial_error(result.points[:4000]) < 0.3 * 0.05
    np.testing.assert_array_equal(result.columns["intensity"], np.arange(len(result.points)))
    assert out.stat().st_size < 1.3 * scan.stat().st_size


def test_a_mesh_keeps_its_faces(tmp_path):
    faces = ConvexHull(sphere(4000)).simplices
    io.write(tmp_path / "mesh.ply", io.PointFile(noisy_ball(), faces=faces))
    assert pcnn("denoise", tmp_path / "mesh.ply", tmp_path / "out.ply", "--drop-strays") == 0
    result = io.read(tmp_path / "out.ply")
    assert np.array_equal(result.faces, faces) and radial_error(result.points) < 0.3 * 0.05


@pytest.mark.parametrize("units", ["degree,m", "m,ft"])
def test_degrees_and_mixed_units(tmp_path, capsys, units):
    hills, scan, out = curved("open hills", 6000), tmp_path / "scan.npy", tmp_path / "out.npz"
    to_degrees = pyproj.Transformer.from_crs("+proj=aeqd +lon_0=11 +lat_0=60 +datum=WGS84", "EPSG:4326", always_xy=True)

    def converted(points, direction="FORWARD"):
        if units == "m,ft":
            return points / [1, 1, 0.3048] if direction == "FORWARD" else points * [1, 1, 0.3048]
        return np.stack([*to_degrees.transform(*points.T[:2], direction=direction), points[:, 2]], 1)

    np.save(scan, converted(20 * hills.noisy(0.005)))
    if units == "degree,m":
        assert pcnn("denoise", scan, out) == 2 and "--units degree,m" in last_line(capsys)
    assert pcnn("denoise", scan, out, "--units", units) == 0
    assert hills.height(converted(io.read(out).points, "INVERSE") / 20) < 0.3 * 0.005
    assert pcnn("curvature", scan, out, "--units", units, "--up", "z", "--overwrite") == 0
    found = np.stack([io.read(out).columns[name] for name in ("k1", "k2")], 1)
    assert hills.curvature_error(found * 20 / (0.3048 if units == "m,ft" else 1)) < 0.2


@each_command
def test_nothing_is_replaced_unasked(tmp_path, capsys, command):
    scan = tmp_path / "scan.ply"
    io.write(scan, sphere(50))
    for name in ("old.ply", "photo.png"):
        (tmp_path / name).write_bytes(b"mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert pcnn(command, scan, tmp_path / "old.ply") == 2 and "--overwrite" in last_line(capsys)
    assert pcnn(command, scan, tmp_path / "new.ply", "--picture", tmp_path / "photo.png") == 2
    assert "--overwrite" in last_line(capsys)
    assert pcnn(command, scan, scan, "--overwrite") == 2 and "is the input" in last_line(capsys)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@each_command
def test_refusals_name_their_cause(tmp_path, capsys, monkeypatch, command):
    scan, out = tmp_path / "scan.npz", tmp_path / "out.ply"
    io.write(scan, np.zeros((1_000_000, 3)))
    with pytest.raises(SystemExit):
        pcnn(command, scan, out, "--scale", 0)
    assert "must be above 0" in last_line(capsys)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "free_memory", lambda: 5e8)
        assert pcnn(command, scan, out) == 2 and "1,000,000 points, needs about" in last_line(capsys)
    assert pcnn(command, scan, out) == 2
    line = last_line(capsys)
    assert line.count("scan.npz") == 1 and "at least 3 distinct" in line and not out.exists()
