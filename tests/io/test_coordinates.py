"""Which columns are the point."""

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError
from tests.io.samples import BYTES, COUNT, LABELS, LEADING, LOCAL, SURVEY, UNIT, table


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


def test_clocks_and_scattered_ids_are_not_taken_for_x(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(60)
    local = rng.random((60, 3)) * 20
    for numbers in (
        np.c_[1.7e9 + rows // 4 / 10, local],
        np.c_[rows / 10, local[:, :2], local[:, 2].round()],
        np.c_[rng.permutation(5000)[:60], (local + np.array([612e3, 5234e3, 400])).round()],
    ):
        np.save(tmp_path / "a.npy", numbers)
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "a.npy")
    geocentric = local + np.array([4075e3, 931e3, 4801e3])
    np.save(tmp_path / "a.npy", np.c_[geocentric, rows % 3])
    assert np.array_equal(io.read(tmp_path / "a.npy").points, geocentric)
