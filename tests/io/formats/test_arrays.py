"""NumPy's .npy and .npz."""

import zipfile

import numpy as np

from pcnn_triton import io
from tests.io.samples import HUGE, assert_same, draw, grow, refusal, seeded, some, survey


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


def test_an_npz_header_that_promises_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("points.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (HUGE, 3)})
    assert "truncated" in refusal(io.read, tmp_path / "a.npz")


@seeded
def test_npz_keeps_all_it_had(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, kind = rng.integers(4, 9), rng.choice(["f4", "f8", "i4"])
    clouds = [
        {"xyz": draw(rng, kind, count, 3)},
        {"pos": draw(rng, kind, 1, count, 3).astype(f">{kind}")},
        {"points": np.hstack([draw(rng, "f4", count, 3), np.ones((count, 1), "f4")])},
        {axis: draw(rng, kind, count) for axis in "xyz"},
        {"vertices": np.rec.fromarrays(draw(rng, kind, 4, count), names="t,x,y,z")},
    ]
    others = {"pose": np.eye(4), "scale": np.array(2.5), "frames": draw(rng, "f4", count, 3, 3), "name": np.array("a")}
    others |= {"colors": rng.random((count, 3)), "label": draw(rng, "u8", count, 1), "seen": rng.random(count) < 0.5}
    others |= {"faces": rng.integers(count, size=(5, 3 + seed % 2), dtype="u2"), "kind": np.array(["wall"] * count)}
    arrays = clouds[seed % 5] | dict(some(rng, others.items()))
    np.savez(tmp_path / "a.npz", **arrays)
    with np.load(grow(tmp_path / "a.npz")) as after:
        assert after.files == [*arrays, "added"]
        for name, array in arrays.items():
            assert_same(after[name], np.asarray(array))
