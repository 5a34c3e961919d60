"""Folders of tiles, their classes, their prepared form and the areas that are held out."""

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.datasets.scenes.areas import class_counts, hold_out
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.layouts import list_tiles
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.datasets.scenes.tiles import load_tile
from pcnn_triton.errors import InputError
from pcnn_triton.training.scenes.crops import Cropper, Cropping
from tests.support.surveys import CLASSES, survey

READING = Reading(0.25, "classification")


def listed(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return {split: [path.name for path in paths] for split, paths in list_tiles(folder).items()}


def test_layouts(tmp_path):
    loose = "a.LAZ", "a_classified.laz", "north/b.ply", "README.txt", "run/metrics.csv", "run/weights.safetensors"
    assert listed(tmp_path / "loose", *loose) == {"train": ["a.LAZ", "b.ply"]}
    split = listed(tmp_path / "split", "Train/x/a.las", "VAL/b.las", "test/c.las", "index.csv")
    assert split == {"train": ["a.las"], "validation": ["b.las"], "test": ["c.las"]}
    with pytest.raises(InputError, match=r"d\.las: is in no train, val or test folder"):
        listed(tmp_path / "split", "d.las")
    sweeps = [
        f"dataset/sequences/{n}/{file}" for n in ("00", "08") for file in (f"velodyne/{n}.bin", f"labels/{n}.label")
    ]
    others = "dataset/sequences/11/velodyne/11.bin", "dataset/sequences/00/poses.txt"
    assert listed(tmp_path / "kitti", *sweeps, *others) == {"train": ["00.bin"], "validation": ["08.bin"]}
    with pytest.raises(InputError, match="has no labels folder"):
        listed(tmp_path / "unlabelled", *others)


def test_classes_name_and_merge_codes():
    classes = Classes.parse(["low vegetation=4, 3", "ground=2"])
    assert classes.of(np.array([2, 3, 4, 1, 99, -1])).tolist() == [1, 0, 0, -1, -1, -1]
    assert classes.names == ("low vegetation", "ground") and classes.first_codes().tolist() == [4, 2]
    assert Classes.one_for_each([7, -1, 0, 7]).names == ("0", "7")


@pytest.mark.parametrize(
    ("words", "cause"),
    [("a=1 b", "names and codes"), ("a=1 b=2,1", "code 1 in two"), ("a=1 a=2", "a twice"), ("a=1", "from 2 to")],
)
def test_bad_classes(words, cause):
    with pytest.raises(InputError, match=cause):
        Classes.parse(words.split())


def test_a_tile_is_read_once_and_again_when_it_changes(tmp_path, monkeypatch):
    io.write(tmp_path / "a.las", survey(0))
    first = load_tile(tmp_path / "a.las", READING)
    with monkeypatch.context() as patch:
        patch.setattr(io, "read", None)
        assert load_tile(tmp_path / "a.las", READING).counts == first.counts
    io.write(tmp_path / "a.las", survey(1, side=30), overwrite=True)
    assert sum(load_tile(tmp_path / "a.las", READING).counts.values()) == 3600


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    io.write(tmp_path / "a.las", survey(0))
    monkeypatch.setenv("PCNN_CACHE", str(tmp_path / "a.las" / "cache"))
    with pytest.raises(InputError, match="set PCNN_CACHE"):
        load_tile(tmp_path / "a.las", READING)


@pytest.mark.parametrize("seed", range(3))
def test_one_tile_gives_validation_areas_with_every_class_and_no_crop_touches_them(tmp_path, seed):
    file = survey(seed, side=70)
    io.write(tmp_path / "a.npz", file.with_columns(row=np.arange(len(file.points)) % 2048))
    reading, classes = Reading(0.25, "classification", ("row",), {"row": (0, 512)}), Classes.parse(CLASSES)
    tile = load_tile(tmp_path / "a.npz", reading)
    areas, (scene, codes, _) = hold_out([tile], classes, 0.1, seed), tile.open()
    counts, is_held = class_counts(scene, classes.of(codes), 3), areas.holds(scene.places)
    shares = counts[is_held].sum(0) / counts.sum(0)
    assert shares.min() > 0 and shares.max() <= 0.25 and 0.09 < counts[is_held].sum() / counts.sum() < 0.15

    scene.features[np.repeat(is_held, scene.sizes)] = -1  # the map is private, so the file stays as it is
    crops = Cropper([tile], reading, classes, areas, Cropping()).draw(60, np.random.default_rng(0))
    assert crops.features.min() >= 0
    in_crops = np.bincount(crops.labels[crops.labels >= 0]) / len(crops.labels)
    assert in_crops[1:].sum() > 1.15 * counts[:, 1:].sum() / counts.sum()
