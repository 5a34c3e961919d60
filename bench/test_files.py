"""Reading and writing files and loading data sets, beside the fastest libraries that do the same."""

import functools
import shutil

import numpy as np
import pytest

from bench import inputs
from pcnn_triton import datasets, io
from pcnn_triton.datasets import cache
from tests.support.compare import shared_data

pytestmark = pytest.mark.skipif(inputs.DEVICE.type != "cpu", reason="files are measured on the CPU")

SIZES = {"2,000": 2000, "1,000,000": 10**6}
READ_PEERS = {
    "binary.ply": "Open3D",
    "text.ply": "Open3D",
    "binary_mesh.ply": "Open3D",
    "text_mesh.ply": "Open3D",
    "mesh.off": "Open3D",
    "mesh.obj": "Open3D",
    "binary.pcd": "Open3D",
    "text.xyz": "NumPy",
    "text.csv": "pandas",
    "cloud.laz": "laspy",
}
WRITE_PEERS = {
    "binary.ply": "plyfile",
    "binary_mesh.ply": "Open3D",
    "binary.pcd": "pypcd4",
    "text.xyz": "Open3D",
    "cloud.laz": "laspy",
}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    """There are many cases, and they vary little."""
    from bench import conftest

    monkeypatch.setattr(conftest, "SECONDS", min(conftest.SECONDS, 0.4))


@functools.cache
def surface(count, is_mesh):
    """A bumpy sheet. As a mesh it has `count` triangles, and half as many vertices."""
    rng, width = np.random.default_rng(inputs.SEED), 50
    corners = np.arange(count // 2 if is_mesh else count)
    points = np.stack([corners // width / 1000, corners % width, np.zeros(len(corners))], 1)
    points = (points + rng.random(points.shape)).round(4)
    corners = corners[: -width - 1, None]
    faces = np.concatenate([corners + np.array([0, 1, width]), corners + np.array([1, width + 1, width])])
    return io.PointFile(points, faces=faces if is_mesh else None)


def lines(prefix, rows):
    return (f"{prefix}%r %r %r\n" * len(rows)) % tuple(rows.ravel().tolist())


def save(path, file):
    if path.name == "mesh.obj":
        path.write_text(lines("v ", file.points) + lines("f ", file.faces + 1))
    elif path.name in ("mesh.off", "text.ply", "text_mesh.ply"):
        faces = np.empty((0, 3)) if file.faces is None else file.faces
        header = f"OFF\n{len(file.points)} {len(faces)} 0\n"
        if path.suffix == ".ply":
            header = f"ply\nformat ascii 1.0\nelement vertex {len(file.points)}\n"
            header += "".join(f"property float {axis}\n" for axis in "xyz")
            header += f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
        path.write_text(header + lines("", file.points) + lines("3 ", faces))
    else:
        io.write(path, file.points.astype(np.float32) if path.suffix == ".pcd" else file)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    @functools.cache
    def sample(name, size):
        path = tmp_path_factory.mktemp("files") / name
        save(path, surface(SIZES[size], "mesh" in name))
        return path

    return sample


def library(name):
    return pytest.importorskip(name.lower())


def need_formats():
    for name in ("pyarrow", "pypcd4", "laspy", "lazrs"):
        library(name)


def peer_reader(peer, path):
    module = library(peer)
    if peer == "Open3D":
        return module.io.read_triangle_mesh if "mesh" in path.name else module.io.read_point_cloud
    if peer == "pandas":
        return lambda path: module.read_csv(path, engine="pyarrow").to_numpy()
    return module.loadtxt if peer == "NumPy" else lambda path: module.read(path).xyz


def peer_writer(peer, file):
    """Each starts from NumPy arrays, as ours does."""
    module = library(peer)

    def with_open3d(path):
        points = module.utility.Vector3dVector(file.points)
        if file.faces is None:
            return module.io.write_point_cloud(path, module.geometry.PointCloud(points))
        faces = module.utility.Vector3iVector(file.faces.astype(np.int32))
        return module.io.write_triangle_mesh(path, module.geometry.TriangleMesh(points, faces))

    def with_plyfile(path):
        vertices = np.rec.fromarrays(file.points.T, names="x,y,z")
        module.PlyData([module.PlyElement.describe(vertices, "vertex")]).write(path)

    def with_pypcd4(path):
        module.PointCloud.from_xyz_points(file.points).save(path, module.Encoding.BINARY)

    def with_laspy(path):
        data = module.create(point_format=6, file_version="1.4")
        data.change_scaling(scales=[1e-4] * 3)
        data.x, data.y, data.z = file.points.T
        data.write(path)

    return {"Open3D": with_open3d, "plyfile": with_plyfile, "pypcd4": with_pypcd4, "laspy": with_laspy}[peer]


@pytest.mark.parametrize("who", ["ours", "peer"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", READ_PEERS)
def test_read(measure, sample, name, size, who):
    need_formats()
    path, peer = sample(name, size), READ_PEERS[name]
    function = io.read if who == "ours" else peer_reader(peer, path)
    measure("reading", f"{name}, {size}", who, function, [str(path)])


@pytest.mark.parametrize("who", ["ours", "peer"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", WRITE_PEERS)
def test_write(measure, tmp_path, name, size, who):
    """Only ours waits until the file is on the disk."""
    need_formats()
    file, peer = surface(SIZES[size], "mesh" in name), WRITE_PEERS[name]
    file = io.PointFile(file.points.astype(np.float32).astype(np.float64)) if name.endswith(".pcd") else file
    function = (lambda path: io.write(path, file, overwrite=True)) if who == "ours" else peer_writer(peer, file)
    measure("writing", f"{name}, {size}", who, function, [str(tmp_path / name)])


@pytest.fixture(scope="module")
def text_folders(tmp_path_factory):
    library("pyarrow")
    folder = tmp_path_factory.mktemp("classes")
    io.write(folder / "shape.xyz", surface(10_000, False))
    for index in range(200):
        (folder / str(index % 4)).mkdir(exist_ok=True)
        shutil.copy(folder / "shape.xyz", folder / str(index % 4) / f"{index}.txt")
    (folder / "shape.xyz").unlink()
    return folder


def read_with_h5py(folder):
    for path in folder.glob("*.h5"):
        with library("h5py").File(path) as file:
            file["data"][:], file["label"][:]


def read_with_numpy(folder):
    return [np.loadtxt(path) for path in folder.glob("*/*.txt")]


@pytest.mark.parametrize("who", ["ours", "ours, cached", "the bare library, unprepared"])
@pytest.mark.parametrize("name", ["ModelNet40 in HDF5", "200 text files of 10,000 points"])
def test_load(measure, request, monkeypatch, tmp_path, name, who):
    is_hdf5 = name.startswith("ModelNet")
    library("h5py")
    folder = shared_data("modelnet40") if is_hdf5 else request.getfixturevalue("text_folders")
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))

    def first_load(folder):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        datasets.load(folder)

    bare = read_with_h5py if is_hdf5 else read_with_numpy
    measure("data sets", name, who, {"ours": first_load, "ours, cached": datasets.load}.get(who, bare), [folder])
