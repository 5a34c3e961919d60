"""From a file to columns on the ground, features and a voxel size."""

import dataclasses

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.datasets.scenes import survey as choosing
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.datasets.scenes.scene import arrange
from pcnn_triton.datasets.scenes.voxel_size import suitable_voxel_size
from pcnn_triton.errors import InputError
from tests.support.surveys import CORNER, survey

READING = Reading(0.5, "classification", ("returns", "intensity"))


def features_by_row(file, reading=READING):
    scene, sources, *_ = reading.arrange(file)
    return scene.features[sources.argsort()].astype(np.float32)


@pytest.mark.parametrize("corner", [CORNER, -CORNER, np.array([-20.0, -20, 0])])
def test_a_cut_has_exactly_the_points_of_its_columns(corner):
    points = survey(0, corner=corner).points
    scene, sources, dropped, _ = arrange(points, 0.25)
    low = scene.places.min(0) + 2
    rows, cut, _ = scene.cut(scene.columns_in(low, low + 5), low)
    across = points[:, :2] - low * 4
    assert set(sources[rows]) == set(np.flatnonzero(((across > -1e-6) & (across < 20 - 1e-6)).all(1)))
    assert not len(dropped) and np.ptp(points[sources[rows]] - cut, axis=0).max() < 1e-5


def test_a_crowded_column_is_thinned_and_every_point_has_a_stand_in_beside_it():
    random = np.random.default_rng(0)
    points = np.concatenate([random.uniform(1, 2, (40_000, 3)), random.uniform(20, 22, (500, 3))])
    scene, sources, dropped, stand_ins = arrange(points, 1.0)
    assert len(scene.points) < 700 and sorted([*sources, *dropped]) == list(range(len(points)))
    assert abs(points[dropped] - points[sources[stand_ins]]).max() < 0.25 and dropped.max() < 40_000


def test_intensity_depends_on_neither_the_sensors_scale_nor_distant_points():
    file, far = survey(0), survey(1, corner=CORNER + 200)
    expected = features_by_row(file)
    assert 0.8 < expected[:, 2].std() < 1.2
    rescaled = file.with_columns(intensity=file.columns["intensity"] / 100 - 20)
    assert abs(features_by_row(rescaled) - expected).max() < 0.01
    columns = {name: np.concatenate([file.columns[name], 9 * far.columns[name]]) for name in file.columns}
    mosaic = io.PointFile(np.concatenate([file.points, far.points]), columns)
    assert abs(features_by_row(mosaic)[: len(expected)] - expected).max() < 0.01


def test_rows_and_features_that_are_not_numbers():
    file = survey(0)
    file.points[3], intensity = np.nan, file.columns["intensity"].astype(float)
    intensity[5] = np.nan
    scene, sources, *_ = READING.arrange(file.with_columns(intensity=intensity))
    assert 3 not in sources and np.isfinite(scene.features).all() and scene.features[sources == 5, 2] == 0


def test_the_usual_features_are_those_that_every_file_measured():
    file = survey(0)
    black = file.with_colours(np.zeros((len(file.points), 3), int))
    coloured = file.with_colours(np.random.default_rng(0).integers(256, size=(len(file.points), 3)))
    assert choosing.choose_features([coloured]) == ("returns", "intensity", "colour")
    assert choosing.choose_features([coloured, black]) == ("returns", "intensity")
    unmeasured = file.with_columns(intensity=0 * file.columns["intensity"])
    assert choosing.choose_features([file, unmeasured]) == ("returns",)
    with pytest.raises(InputError, match="lacks the feature intensity: it has only zeros"):
        READING.arrange(unmeasured)


def test_another_column_is_scaled_as_in_training():
    file = survey(0)
    file = file.with_columns(NIR=1e6 + 1e3 * file.points[:, 2])
    names = choosing.named_features(["nir,Color"], "classification")
    reading = dataclasses.replace(READING, features=names[:1], scalings=choosing.scalings_of([file], names))
    found = features_by_row(file, reading)
    assert names == ("nir", "colour") and abs(found.mean()) < 0.01 and abs(found.std() - 1) < 0.01
    with pytest.raises(InputError, match="which is the answer"):
        choosing.named_features(["Classification"], "classification")


def test_the_voxel_size_follows_the_spacing_or_the_labels_but_not_copies_or_strays():
    random = np.random.default_rng(0)
    plane, mixed = random.uniform(0, 30, (20_000, 3)) * [1, 1, 0], random.integers(2, size=20_000)
    size = suitable_voxel_size(plane, mixed)
    assert 2.8 < len(plane) / len(np.unique(np.floor(plane / size), axis=0)) < 3.2
    spoiled = np.concatenate([plane, plane, plane, plane, [[1e7, 0, 0]]])
    assert suitable_voxel_size(spoiled, np.resize(mixed, len(spoiled))) == pytest.approx(size, 0.05)
    apart = plane[:, 0] > 15
    assert suitable_voxel_size(plane + np.outer(apart, [0, 0, 9]), apart.astype(int)) > 4 * size
    assert suitable_voxel_size(np.ones((99, 3)), mixed[:99]) is None


def test_points_that_cannot_be_arranged():
    with pytest.raises(InputError, match="too far out"):
        READING.arrange(io.PointFile(np.array([[0, 0, 0], [1e30, 0, 0.0]])))
    with pytest.raises(InputError, match="no finite points"):
        READING.arrange(io.PointFile(np.empty((0, 3))))
