"""The text releases of ModelNet (`modelnet40_normal_resampled`) and of ShapeNetPart, whole or in part."""

import json
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from pcnn_triton.datasets import published
from pcnn_triton.datasets.files import is_shape, read_release
from pcnn_triton.datasets.listing import SPLIT_NAMES, DataFile, Listing, lines, synsets, visible
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming


def recognise_modelnet(folder: Path) -> Listing | None:
    # The release holds the lists of both ModelNet40 and its subset.
    prefix = next((f"modelnet{size}" for size in (40, 10) if (folder / f"modelnet{size}_shape_names.txt").exists()), "")
    classes = tuple(lines(folder / f"{prefix}_shape_names.txt")) if prefix else _classes_of_an_excerpt(folder)
    if not (files := _files(folder, classes)):
        return None
    paths = {split: folder / f"{prefix or 'modelnet40'}_{split}.txt" for split in ("train", "test")}
    lists = {
        split: [f"{name.rpartition('_')[0]}/{name}" for name in lines(path)]
        for split, path in paths.items()
        if path.exists()
    }
    splits = _split(folder, files, lists)
    known = published.with_classes(classes) if prefix else published.MODELNET
    return Listing("resampled ModelNet", classes, splits, read_release, known)


def _classes_of_an_excerpt(folder: Path) -> tuple[str, ...]:
    """Without its lists, the release is known by holding nothing but files such as `sofa/sofa_0034.txt`."""
    classes = tuple(entry.name for entry in visible(folder) if entry.is_dir())
    is_excerpt = set(classes) <= published.MODELNET40 and all(
        re.fullmatch(rf"{name}_\d{{4}}\.txt", entry.name) for name in classes for entry in visible(folder / name)
    )
    return classes if is_excerpt else ()


def recognise_shapenet(folder: Path) -> Listing | None:
    if not (table := folder / "synsetoffset2category.txt").exists():
        return None
    categories = synsets(table)
    if not (files := _files(folder, categories)):
        raise InputError(f"{folder}: has no .txt shapes in its category folders; use ShapeNetPart's _normal release")
    lists = {}
    for name in ("train", "val", "test"):
        if (path := folder / "train_test_split" / f"shuffled_{name}_file_list.json").exists():
            with blaming(path):
                lists[SPLIT_NAMES[name]] = ["/".join(entry.split("/")[-2:]) for entry in json.loads(path.read_bytes())]
    classes, splits = tuple(categories.values()), _split(folder, files, lists)
    return Listing("ShapeNetPart", classes, splits, read_release, published.with_classes(classes))


def _files(folder: Path, subfolders: Iterable[str]) -> dict[str, DataFile]:
    """By "subfolder/stem"."""
    return {
        f"{subfolder}/{entry.name[:-4]}": DataFile(Path(entry.path), label)
        for label, subfolder in enumerate(subfolders)
        if (folder / subfolder).is_dir()
        for entry in visible(folder / subfolder)
        if entry.name.lower().endswith(".txt") and is_shape(entry.name)
    }


def _split(folder: Path, files: dict[str, DataFile], lists: dict[str, list[str]]) -> dict[str, list[DataFile]]:
    """Without a list of training shapes, they are all those that no other list names."""
    listed = {name for names in lists.values() for name in names}
    if missing := len(listed - files.keys()):
        message = f"{folder}: {missing:,} of the {len(listed):,} shapes that its lists name are missing"
        warnings.warn(message, stacklevel=5)
    lists.setdefault("train", [name for name in files if name not in listed])
    return {split: [files[name] for name in names if name in files] for split, names in lists.items()}
