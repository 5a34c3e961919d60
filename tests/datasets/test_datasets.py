"""Layouts, preparation and the cache."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pcnn_triton import datasets, io
from pcnn_triton.datasets import cache, loading
from pcnn_triton.errors import InputError
from tests.support.compare import shared_data

POINTS = np.random.default_rng(0).random((40, 3))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv(cache.VARIABLE, str(folder))
    return folder


@pytest.fixture
def tree(tmp_path):
    """Makes files under a data folder: text as given, and anything else as a cloud."""

    def tree(*names, content=POINTS):
        for name in names:
            (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content) if isinstance(content, str) else io.write(path, content, overwrite=True)
        return tmp_path / "data"

    return tree


def labels(data):
    return [split and split.labels.tolist() for split in (data.train, data.validation, data.test)]


def hdf5(path, **arrays):
    path.parent.mkdir(exist_ok=True)
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("b/train/1 b/Test/2 a/train/1 a/val/deep/1", [[0, 1], [0], [1]]),
        ("TRAIN/b/1 TRAIN/a/1 valid/a/1 test/b/1", [[0, 1], [0], [1]]),
        ("unpacked/train/b/1 unpacked/test/a/1", [[1], None, [0]]),
        ("unpacked/b/1 unpacked/a/1 unpacked/a/2", [[0, 0, 1], None, None]),
        ("b/1 a/1 a/2", [[0, 0, 1], None, None]),
    ],
)
def test_class_folders(tree, names, expected):
    tree(".DS_Store", "__MACOSX/a/1.ply", "README.txt", content="junk")
    paths = [f"{name}.ply" for name in names.split()]
    tree(*(paths[0].replace("1.ply", junk) for junk in ("._1.ply", "readme.txt", "1.png")), content="junk")
    with pytest.warns(UserWarning, match="skipped 3 of"):
        data = datasets.load(tree(*paths))
    assert (data.classes, labels(data), data.up) == (("a", "b"), expected, None)


def test_a_train_can_be_a_class_and_a_run_cannot(tree):
    tree("run/model.safetensors", "run/metrics.csv", "index.csv", content="1,2,3")
    with pytest.warns(UserWarning, match="skipped 3 of 5 files"):
        assert datasets.load(tree("car/1.ply", "train/1.ply")).classes == ("car", "train")


def test_skipped_files_are_counted(tree):
    tree("a/1.step", "a/2.dwg", "a/notes.txt", content="junk")
    with pytest.warns(UserWarning) as caught:
        assert len(datasets.load(tree("a/engine.ply", "a/engine_parts.ply", "b/wheel_parts.ply")).train) == 2
    (message,) = (str(warning.message).replace(os.sep, "/") for warning in caught)
    assert "skipped 4 of 6 files: 2 of unknown format (a/1.step, a/2.dwg); 1 named like a result" in message
    assert "(a/engine_parts.ply); 1 with no place in the layout" in message


def test_classes_do_not_depend_on_letter_case_or_the_splits_read(tree):
    tree("train/A/broken.ply", content="junk")
    calls = []
    folder = tree("train/B/1.ply", "test/b/1.ply", "test/b/2.ply")
    data = datasets.load(folder, splits=["test"], progress=lambda *call: calls.append(call))
    assert (data.classes, labels(data), calls) == (("A", "B"), [None, None, [1, 1]], [(1, 2), (2, 2)])
    with pytest.raises(InputError, match=r"broken\.ply: is not a PLY"):
        datasets.load(folder)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("1 2", "no class folders"),
        ("a/train/1 b/1", "b/1.ply: is in no train, val or test folder"),
        ("train/a/1 train/2", "2.ply: is in no class folder"),
        ("train/a/1 more/a/1", "more: is beside train"),
        ("a/1 b/1 3", "3.ply: is beside"),
    ],
)
def test_doubtful_folders_are_refused(tree, names, cause):
    with pytest.raises(InputError, match=cause.replace("/", ".")):
        datasets.load(tree(*(f"{name}.ply" for name in names.split())))


def test_what_is_no_data_set(tree, tmp_path):
    for path, cause in ((tmp_path, "not a data set"), (tmp_path / "gone", "No such file")):
        with pytest.raises(InputError, match=cause):
            datasets.load(path)
    tree("b/1.step", content="junk")
    with pytest.warns(UserWarning, match="b: is left out|skipped 1 of 2"):
        assert datasets.load(tree("a/1.ply")).classes == ("a",)


def test_shapes_are_cleaned_subsampled_shuffled_and_normalised_with_their_columns(tree):
    points = np.outer(np.arange(100.0), [0.001, 0, 0]) + 5e6
    points[[3, 4], 1] = np.nan
    file = io.PointFile(points).with_columns(Label=np.arange(100)).with_normals(np.outer(np.arange(100), [1, 2, 2]))
    folder = tree("1.ply", content=file)
    with pytest.warns(UserWarning, match="left out 2 rows"):
        data = datasets.load(folder, max_points=60, per_point="parts")
    parts = data.train.parts
    assert data.classes == ("data",) and len(set(parts) - {3, 4}) == 60 and (np.diff(parts) < 0).any()
    np.testing.assert_allclose(data.train.points[:, 0], np.interp(parts, [min(parts), max(parts)], [-1, 1]), atol=1e-6)
    assert (data.train.points.dtype, parts.dtype, data.train.normals) == (np.float32, np.int64, None)
    with pytest.warns(UserWarning, match="left out 2 rows"):
        normals = datasets.load(folder, per_point="normals").train.normals
    assert len(normals) == 98  # the first row's normal is unknown, and stays zero
    np.testing.assert_allclose(normals[normals.any(1)], np.tile([1 / 3, 2 / 3, 2 / 3], (97, 1)), 1e-6)


def test_meshes_give_face_normals_and_the_nearest_corners_part(tree):
    corners = np.array([[0.0, 0, 0], [0, 1, 0], [1, 0, 0]])
    folder = tree("train/1.ply", content=io.PointFile(corners, {"part": np.arange(3)}, np.array([[0, 1, 2]])))
    assert datasets.load(folder, max_points=300, per_point="normals").train.normals.tolist() == [[0, 0, -1]] * 300
    shapes = datasets.load(folder, max_points=300, per_point="parts").train
    assert shapes.parts[shapes.points.argmax(0)[:2]].tolist() == [2, 1]


def test_missing_or_unusable_columns_are_named(tree):
    for per_point in ("parts", "normals"):
        with pytest.raises(InputError, match=f"has no {per_point}"):
            datasets.load(tree("a/1.ply"), per_point=per_point)
    for value in (0.5, 10**10):
        folder = tree("a/1.ply", content=io.PointFile(POINTS, {"part": np.full(40, value)}))
        with pytest.raises(InputError, match=f"whole numbers .* not {value}"):
            datasets.load(folder, per_point="parts")


def test_a_data_set_that_cannot_fit_is_refused_after_its_first_files(tree, monkeypatch):
    monkeypatch.setattr(loading, "_CHECKED_FROM_BYTES", 0)
    monkeypatch.setattr("pcnn_triton._common.memory.free_memory", lambda: 5000)
    tree("a/9.ply", content="junk")
    with pytest.raises(InputError, match="at 2,048 points a shape, needs about"):
        datasets.load(tree(*(f"a/{index}.ply" for index in range(9))))


def test_threads_give_the_same_shapes(tree, monkeypatch):
    folder = tree(*(f"{name}/{index}.ply" for name in "ab" for index in range(5)))
    alone = datasets.load(folder).train
    monkeypatch.setattr(loading, "_THREADED_FROM_BYTES", 0)
    assert np.array_equal(datasets.load(folder).train.points, alone.points)


def test_one_npz_file(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.stack([POINTS, POINTS * 0]), labels=[40000, 1000], parts=np.ones((2, 40)))
    data = datasets.load(tmp_path / "a.npz", per_point="parts")
    assert (data.classes, labels(data)) == (("1000", "40000"), [[1, 0], None, None])
    assert data.train.parts.tolist() == [1] * 80 and not data.train.points[40:].any()
    with pytest.raises(InputError, match=r"a\.npz: has no normals"):
        datasets.load(tmp_path / "a.npz", per_point="normals")


def test_hdf5_labels_are_names_and_only_the_published_classes_are_y_up(tree, tmp_path):
    hdf5(tmp_path / "data" / "train.h5", data=np.stack([POINTS] * 2), label=[40000, 1000])
    hdf5(tmp_path / "data" / "test.h5", data=POINTS[None], label=[40000])
    data = datasets.load(tmp_path / "data")
    assert (data.classes, labels(data), data.up) == (("1000", "40000"), [[1, 0], None, [1]], None)
    for name in ("train", "test"):
        (tmp_path / "data" / f"{name}.h5").unlink()
    hdf5(tmp_path / "data" / "train.h5", data=POINTS[None], label=[9])
    names = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
    data = datasets.load(tree("shape_names.txt", content=names.replace(" ", "\n")))
    assert (data.up, data.published) == ("y", "ModelNet")


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_hdf5_with_and_without_its_lists(tree, tmp_path):
    for name, label in (("train0", 0), ("train1", 1), ("val0", 2)):
        hdf5(tmp_path / "data" / f"ply_data_{name}.h5", data=POINTS[None], label=[[label]], normal=POINTS[None])
    data = datasets.load(tmp_path, per_point="normals", splits=["train"])
    assert (data.classes, labels(data), data.up) == (("0", "1", "2"), [[0, 1], None, None], None)
    tree("train_files.txt", content="data/elsewhere/ply_data_train1.h5\r\n")
    folder = tree("shape_names.txt", content="\ufeffcup\r\nnight stand\r\n\r\n")
    with pytest.warns(UserWarning, match="skipped 2 of 5 files"):
        data = datasets.load(folder)
    assert (data.classes, labels(data)[0], data.up) == (("cup", "night stand"), [1], None)
    for listed, cause in (("ply_data_val0.h5", "label 2, but only 2"), ("gone.h5", "gone.h5: cannot be read")):
        with pytest.raises(InputError, match=cause):
            datasets.load(tree("test_files.txt", content=listed))


def test_text_releases_follow_their_lists(tree):
    pytest.importorskip("pyarrow")
    tree("modelnet40_shape_names.txt", content="bed\nnight_stand\n")
    tree("modelnet40_train.txt", content="night_stand_0002\n")
    tree("modelnet40_test.txt", content="bed_0001\n")
    folder = tree("bed/bed_0001.txt", "night_stand/night_stand_0002.txt", content="1,2,3,0,0,1\n4,5,6,0,0,1\n")
    data = datasets.load(folder, per_point="normals")
    assert (labels(data), data.up, data.train.normals[0].tolist()) == ([[1], None, [0]], None, [0, 0, 1])

    shutil.rmtree(folder)
    tree("synsetoffset2category.txt", content="Mug\t03\nCap\t02\n")
    tree("train_test_split/shuffled_val_file_list.json", content=json.dumps(["shape_data/02/b"]))
    data = datasets.load(tree("03/a.txt", "02/b.txt", content="1 2 3 0 0 1 6.000\n"), per_point="parts")
    assert (data.classes, labels(data), data.validation.parts.tolist()) == (("Mug", "Cap"), [[0], [1], None], [6])


def test_a_folder_s_name_says_nothing_of_its_axes(tree, tmp_path):
    tree("modelnet_resampled/sofa/1.txt", "modelnet_resampled/bed/1.txt")
    tree("any/sofa/sofa_0001.txt", "any/bed/bed_0002.txt")
    assert [datasets.load(tmp_path / "data" / name).up for name in ("modelnet_resampled", "any")] == [None, "y"]


@pytest.mark.filterwarnings("ignore:.*left out 271 rows")  # one shape is padded
def test_real_hdf5():
    pytest.importorskip("h5py")
    data = datasets.load(shared_data("modelnet10"), splits=["test"])
    assert len(data.test) == 908 and data.classes[2] == "chair" and set(np.diff(data.test.ptr)) == {1024}
    data = datasets.load(shared_data("shapenet_parts"), per_point="parts")
    assert (len(data.train), len(data.test), set(data.train.parts)) == (285, 73, set(range(8, 16)))
    assert (data.published, data.up, data.label) == ("ShapeNetPart", "y", "pid")


def test_real_text_releases_load_as_far_as_their_files_go():
    pytest.importorskip("pyarrow")
    data = datasets.load(shared_data("raw_layouts/modelnet40_normal_resampled"), per_point="normals")
    assert (data.classes, data.up, data.train.normals.shape) == (("airplane", "sofa"), "y", (4096, 3))
    folder = shared_data("raw_layouts/shapenet_part_normal")
    with pytest.warns(UserWarning, match="missing"):
        data = datasets.load(folder, per_point="parts")
    assert labels(data) == [[14, 14, 15], None, [15]] and data.train.parts.min() >= 44
    path = next(folder.glob("04379243/*.txt"))
    assert np.array_equal(np.hstack([io.read(path).points, io.read(path).normals]), np.loadtxt(path)[:, :6])


@pytest.fixture
def cached(tree, monkeypatch):
    """A folder that is cached however small it is, and the names of the files read so far."""
    reads, read = [], io.read
    monkeypatch.setattr(loading, "_CACHED_FROM_FILES", 1)
    monkeypatch.setattr(io, "read", lambda path, columns: reads.append(path.name) or read(path))
    return tree("a/1.ply", "b/2.ply"), reads


def test_the_cache_follows_files_and_options(cached, tree, cache_folder):
    folder, reads = cached
    first, second = datasets.load(folder).train, datasets.load(folder).train
    assert len(reads) == 2 and np.array_equal(first.points, second.points) and second.points.flags.writeable
    tree("b/2.ply", content=np.vstack([POINTS[:9], [[np.nan] * 3]]))
    for _ in range(2):
        with pytest.warns(UserWarning, match="left out 1 rows"):
            assert datasets.load(folder).train.ptr.tolist() == [0, 40, 49]
    assert len(reads) == 4 and len(os.listdir(cache_folder)) == 1
    (folder / "b" / "2.ply").unlink()
    assert datasets.load(folder, max_points=5).train.ptr.tolist() == [0, 5]
    assert sorted(path.name for path in folder.rglob("*")) == ["1.ply", "a", "b"]


@pytest.mark.parametrize("damage", [lambda data: data[:500], lambda data: data[:400] + b"flip" + data[404:]])
def test_a_damaged_cache_is_rebuilt(cached, cache_folder, damage):
    folder, reads = cached
    expected = datasets.load(folder).train.points
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert all(np.array_equal(datasets.load(folder).train.points, expected) for _ in range(2)) and len(reads) == 4


def test_loads_at_once_agree(cached, cache_folder):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(datasets.load, [cached[0]] * 8))
    assert len({data.train.points.tobytes() for data in results}) == 1 and len(os.listdir(cache_folder)) == 1


def test_only_old_entries_are_removed(cached, cache_folder):
    for name in ("0" * 32 + "-shapes.npz", "my-shapes.npz"):
        (cache_folder / name).touch()
        os.utime(cache_folder / name, (0, 0))
    datasets.load(cached[0])
    assert (cache_folder / "my-shapes.npz").exists() and not (cache_folder / ("0" * 32 + "-shapes.npz")).exists()


def test_a_cache_that_cannot_be_written_is_a_warning(cached, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(cached[0] / "a" / "1.ply"))
    with pytest.warns(UserWarning, match=cache.VARIABLE):
        assert len(datasets.load(cached[0]).train) == 2


def test_the_cache_follows_the_labels_beside_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_CACHED_FROM_BYTES", 0)
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    np.random.default_rng(0).random((64, 4), np.float32).tofile(tmp_path / "velodyne" / "0.bin")
    for part in (3, 5):
        np.full(64, part, "<u4").tofile(tmp_path / "labels" / "0.label")
        assert set(datasets.load(tmp_path / "velodyne", per_point="parts", label="label").train.parts) == {part}
