"""Class folders of any readable files: class/split/*, split/class/*, or class/*."""

import warnings
from pathlib import Path
from typing import NamedTuple

from pcnn_triton import io
from pcnn_triton.datasets.files import files_under, is_shape, read_shape, without_results
from pcnn_triton.datasets.listing import SPLIT_NAMES, DataFile, Listing, Reading, visible
from pcnn_triton.errors import InputError


class _Place(NamedTuple):
    path: Path
    name: str | None  # of the class
    split: str | None


def recognise(folder: Path, options: Reading) -> Listing:
    places = _places(folder)
    if not places:
        suffixes = " ".join(io.READABLE)
        raise InputError(f"{folder}: is not a data set: it has no .h5 files, and none that end in {suffixes}")
    if 0 < len(unsplit := [place for place in places if not place.split]) < len(places):
        raise InputError(f"{unsplit[0].path}: is in no train, val or test folder, though other shapes are")
    if unnamed := [place for place in places if not place.name]:
        if len(unnamed) < len(places):
            raise InputError(f"{unnamed[0].path}: is in no class folder, though other shapes are")
        if not options.per_point:
            raise InputError(f"{folder}: has no class folders; put the files of each class in a folder of its name")

    default = folder.resolve().name
    names = [place.name or default for place in places]
    # train/Chair and test/chair are one class.
    spellings = {name.casefold(): name for name in sorted(set(names), reverse=True)}
    labels = {folded: label for label, folded in enumerate(sorted(spellings))}
    splits: dict[str, list[DataFile]] = {}
    for place, name in zip(places, names, strict=True):
        splits.setdefault(place.split or "train", []).append(DataFile(place.path, labels[name.casefold()]))
    layout = "a folder of files" if unnamed else "class folders"
    return Listing(layout, tuple(spellings[folded] for folded in labels), splits, read_shape)


def _places(folder: Path) -> list[_Place]:
    loose, subfolders = _contents(folder)
    split_folders = [name for name in subfolders if name.lower() in SPLIT_NAMES]
    if not subfolders:
        return [_Place(path, None, None) for path in loose]
    if shapes := _without_tables(loose):
        raise InputError(f"{shapes[0]}: is beside the folders of shapes, not in one; move it")
    if len(split_folders) == len(subfolders):
        places = []
        for split in split_folders:
            files, classes = _contents(folder / split)
            files = _without_tables(files) if classes else files
            places += [_Place(path, None, SPLIT_NAMES[split.lower()]) for path in files]
            places += [_Place(path, name, SPLIT_NAMES[split.lower()]) for name in classes for path in classes[name]]
        return places

    depth = len(folder.parts) + 1
    for name in split_folders:  # one of them alone may be a class: trains are things too
        below = {path.parts[depth].lower() for path in subfolders[name] if len(path.parts) > depth + 1}
        if len(split_folders) > 1 or below - SPLIT_NAMES.keys():
            other = next(name for name in subfolders if name not in split_folders)
            raise InputError(f"{folder / other}: is beside {' and '.join(split_folders)}, but is not a split; move it")
    return [
        _Place(path, name, SPLIT_NAMES.get(path.parts[depth].lower()))
        for name, paths in subfolders.items()
        for path in paths
    ]


def _contents(folder: Path) -> tuple[list[Path], dict[str, list[Path]]]:
    """The folder's own shapes, and those under each subfolder that has any."""
    loose, subfolders = [], {}
    for entry in visible(folder):
        path = folder / entry.name
        if not entry.is_dir():
            loose += [path] if is_shape(entry.name) else []
        elif any(path.glob("*.safetensors")):  # a training run, whose metrics are no shape
            continue
        elif files := without_results([file for file in files_under(path) if is_shape(file.name)]):
            subfolders[entry.name] = files
        elif visible(path):
            warnings.warn(f"{path}: is left out, since it has no files that can be read", stacklevel=6)
    return without_results(loose), subfolders


def _without_tables(paths: list[Path]) -> list[Path]:
    """Beside class folders, a text file is an index or a description."""
    return [path for path in paths if path.suffix.lower() not in (".txt", ".csv", ".tsv")]
