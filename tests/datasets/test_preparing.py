"""Stray and placeholder rows, knowing a shape again, and the choice of the label column."""

import numpy as np
import pytest

from pcnn_triton import datasets, io
from pcnn_triton.datasets.fingerprints import Known, same_shapes
from pcnn_triton.datasets.preparing import Shape, prepare
from pcnn_triton.datasets.strays import shape_rows
from pcnn_triton.errors import InputError
from pcnn_triton.training.synthetic.shapes import random_shapes

RANDOM = np.random.default_rng(0)
CLOUDS = random_shapes(40, 400)[0].double().numpy()
UTM = np.array([612345.0, 5234567.0, 410.0])
DIRECTIONS = RANDOM.standard_normal((400, 3))
DIRECTIONS /= np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)

FOREIGN_ROWS = {  # where the shape stands, and the rows among its own
    "one stray 10 radii away": (0, [[10, 0, 0]]),
    "one stray 4 radii away": (0, [[0, 0, -4]]),
    "scattered strays": (0, DIRECTIONS[:25] * RANDOM.uniform(4, 30, (25, 1))),
    "a far cluster": (0, 0.1 * DIRECTIONS[:15] + 8),
    "a depth camera's zeros": ([0, 0, 1.5], np.zeros((900, 3))),
    "zeros of both signs inside the shape": (0, [[0.0, 0, 0], [-0.0, 0, -0.0]]),
    "a moved depth camera's misses": (0, np.full((100, 3), 1.2)),
    "one zero among surveyed rows": (UTM, [[0, 0, 0]]),
    "heights that stand for no data": (UTM, (DIRECTIONS[:300] + UTM) * [1, 1, 0] - [0, 0, 9999]),
    "the largest floats": (0, [[0, 0, -3.4e38], [1.7e308, 0, 0], [np.inf, 0, 0], [0, np.nan, 0]]),
}


@pytest.mark.parametrize("name", FOREIGN_ROWS)
def test_a_shape_is_prepared_as_if_foreign_rows_were_not_there(name):
    place, rows = FOREIGN_ROWS[name]
    for cloud in CLOUDS[:10] + place:
        clean, spoiled = (Shape.of(io.PointFile(points)) for points in (cloud, np.insert(cloud, 7, rows, 0)))
        assert (clean.left_out, spoiled.left_out) == (0, len(rows))
        np.testing.assert_equal(prepare(spoiled, 256, None).arrays(), prepare(clean, 256, None).arrays())


def test_padding_with_a_real_point_leaves_that_point():
    assert shape_rows(np.pad(CLOUDS[0], ((0, 600), (0, 0)), "edge")).tolist() == list(range(400))


REAL_SHAPES = {
    "a long aerial": np.r_[DIRECTIONS, np.outer(np.linspace(1, 8, 20), [0, 0, 1])],
    "a small detached piece": np.r_[DIRECTIONS, 0.2 * DIRECTIONS[:30] + [4, 0, 0]],
    "two objects far apart": np.r_[DIRECTIONS, DIRECTIONS[:200] + 7],
    "a sweep that thins with distance": DIRECTIONS * np.geomspace(1, 60, 400)[:, None] * [1, 1, 0.05],
    "every point many times": np.repeat(np.r_[DIRECTIONS[:30], [[0, 0, 0]]], 20, 0),
    "a grid through the origin": np.argwhere(np.ones((5, 5, 5))) - 2.0,
    "one point": np.ones((30, 3)),
}


@pytest.mark.parametrize("name", REAL_SHAPES)
def test_real_points_stay(name):
    assert len(shape_rows(REAL_SHAPES[name])) == len(REAL_SHAPES[name])


def test_a_mesh_s_stray_face_is_not_sampled():
    corners = np.r_[np.eye(3), 0.1 * np.eye(3) + 9]
    shape = Shape.of(io.PointFile(corners, faces=np.arange(6).reshape(2, 3)))
    points = shape.sample(2000).points
    assert 1900 < len(points) < 2000 and points.max() <= 1


@pytest.mark.parametrize(
    ("header", "scales", "origin"),
    [("lon,lat,height", [1 / 55_800, 1 / 111_412, 1], [10, 60, 0]), ("x (m),y (m),z (ft)", [1, 1, 1 / 0.3048], 0)],
)
def test_degrees_and_mixed_units_are_prepared_as_lengths(tmp_path, header, scales, origin):
    rows = np.r_[20 * CLOUDS[0] * scales + origin, np.zeros((500, 3))]
    np.savetxt(tmp_path / "a.csv", rows, "%.10f", ",", header=header, comments="")
    found, expected = (
        prepare(Shape.of(file), 400, None) for file in (io.read(tmp_path / "a.csv"), io.PointFile(CLOUDS[0]))
    )
    np.testing.assert_allclose(found.points, expected.points, atol=1e-3)


def fingerprints(clouds):
    return np.stack([Shape.of(io.PointFile(cloud)).fingerprint() for cloud in clouds])


def test_copies_are_known_and_other_samples_of_the_same_surface_are_not():
    known = Known(fingerprints(CLOUDS))
    for copies in (CLOUDS.round(3), CLOUDS[:, ::-1], 1000 * CLOUDS + UTM, np.insert(CLOUDS, 0, 99, 1)):
        assert known.has(fingerprints(copies)).all()
    for others in (CLOUDS * [1, 1, 1.05], CLOUDS[..., ::-1], CLOUDS[:, 50:]):
        assert not known.has(fingerprints(others)).any()
    for count in (16, 20_000):
        squares = fingerprints(RANDOM.random((20, count, 3)) * [1, 1, 0])
        assert same_shapes(np.r_[squares, squares]).max() == 19


def test_a_mesh_is_known_however_its_vertices_are_shared():
    faces = RANDOM.permutation(np.arange(300) % 50).reshape(100, 3)
    shared, apart = (CLOUDS[0], faces), (CLOUDS[0][faces.ravel()], np.arange(300).reshape(100, 3))
    prints = [Shape.of(io.PointFile(points, faces=faces)).fingerprint() for points, faces in (shared, apart)]
    assert same_shapes(np.stack([*prints, *fingerprints([CLOUDS[0, :50]])])).tolist() == [0, 0, 0]


LABELS = (CLOUDS[0, :, 2] > 0) + 1
IDS, BYTES, ZEROS = np.arange(400), RANDOM.integers(256, size=(3, 400)), np.zeros(400, np.uint8)


def write(folder, suffix, *tables):
    """A file for each table of columns. A list of them has no header."""
    for index, columns in enumerate(tables):
        if isinstance(columns, list):
            np.savetxt(folder / f"{index}{suffix}", np.c_[CLOUDS[index], *columns], "%g")
        else:
            io.write(folder / f"{index}{suffix}", io.PointFile(CLOUDS[index].round(4), columns))
    return folder


@pytest.mark.parametrize(
    ("suffix", "columns", "expected"),
    [
        (".las", {"classification": ZEROS, "label": LABELS}, "label"),
        (".las", {"species": LABELS, "return_number": 1 + IDS % 2, "intensity": IDS % 9}, "species"),
        (".las", {"classification": LABELS, "intensity": IDS % 9}, "classification"),
        (".csv", {"pid": IDS, "label": LABELS}, "label"),
        (".ply", {"pid": LABELS, "predicted_part": IDS % 2, "quality": IDS % 2 / 2}, "pid"),
        (".txt", [*BYTES, LABELS], "column_7"),
        (".txt", [BYTES[0], LABELS], "column_5"),
    ],
)
def test_the_only_plausible_column_is_the_label(tmp_path, suffix, columns, expected):
    data = datasets.load(write(tmp_path, suffix, columns, columns), per_point="parts")
    assert data.label == expected and np.bincount(data.train.parts).tolist() == (2 * np.bincount(LABELS)).tolist()


@pytest.mark.parametrize(
    ("suffix", "tables", "cause"),
    [
        (
            ".las",
            [{"classification": LABELS, "species": IDS % 3}],
            "columns classification, species: name one with --label",
        ),
        (".ply", [{"label": LABELS}, {"part": LABELS}], "any of the columns (label, part|part, label)"),
        (".ply", [{"label": LABELS}, {"class": ZEROS}], r"1\.ply: has no column label"),
        (".csv", [{"intensity": IDS % 9}], "none of the columns x, y, z, intensity looks like labels; --label"),
        (".txt", [[BYTES[0]]], "column_4 looks like labels; --label"),
        (".txt", [[IDS % 3 / 4]], "column_4 looks like labels; --label"),
    ],
)
def test_a_doubtful_label_column_is_refused(tmp_path, suffix, tables, cause):
    with pytest.raises(InputError, match=cause):
        datasets.load(write(tmp_path, suffix, *tables), per_point="parts")


def test_a_label_is_named_in_any_spelling_or_by_number_and_may_be_missing(tmp_path):
    write(tmp_path, ".txt", [IDS % 3, np.where(IDS < 100, -1, np.where(IDS < 150, np.nan, 100_000))])
    for label in ("5", "Column_5"):
        parts = datasets.load(tmp_path, per_point="parts", label=label).train.parts
        assert sorted(parts) == [-1] * 150 + [100_000] * 250


def test_stacked_files_choose_their_label_likewise(tmp_path):
    np.savez(tmp_path / "a.npz", points=CLOUDS[:2], label=[LABELS] * 2, seg=[IDS % 3] * 2)
    with pytest.raises(InputError, match="any of the columns label, seg"):
        datasets.load(tmp_path / "a.npz", per_point="parts")
    assert set(datasets.load(tmp_path / "a.npz", per_point="parts", label="label").train.parts) == {1, 2}


@pytest.mark.parametrize("name", ["laser_id", "confidence", "scan"])
def test_a_sensor_s_few_values_are_no_labels(tmp_path, name):
    io.write(tmp_path / "a.ply", io.PointFile(CLOUDS[0], {name: np.arange(len(CLOUDS[0])) % 3}))
    with pytest.raises(InputError, match="has no parts"):
        datasets.load(tmp_path, per_point="parts")
