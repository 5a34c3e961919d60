"""Which of a folder's files are tiles, and in which split."""

from pathlib import Path

from pcnn_triton import io
from pcnn_triton.datasets.files import files_under, inputs_under, without_results
from pcnn_triton.datasets.listing import SPLIT_NAMES, visible
from pcnn_triton.errors import InputError

RESULT_NAME = "classified"
_KITTI_VALIDATION = "08"
_TABLES = (".txt", ".csv", ".tsv")


def list_tiles(path: Path) -> dict[str, list[Path]]:
    """A file, a folder of them at any depth, one with train, val and test folders, or SemanticKITTI's sequences."""
    if path.is_file():
        return {"train": [path]}
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    splits = _semantic_kitti(path) or _by_folder(path)
    if not splits:
        raise InputError(f"{path}: has no files that end in {' '.join(io.READABLE)}")
    return splits


def _semantic_kitti(folder: Path) -> dict[str, list[Path]]:
    """The sequences that have labels. As in the benchmark, 08 is for validation."""
    splits: dict[str, list[Path]] = {}
    sweeps = [
        found
        for above in ("dataset/sequences/*", "sequences/*", "*", ".")
        for found in folder.glob(f"{above}/velodyne")
    ]
    for velodyne in sorted(sweeps):
        if (velodyne.parent / "labels").is_dir():
            split = "validation" if velodyne.parent.name == _KITTI_VALIDATION else "train"
            splits.setdefault(split, []).extend(file for file in files_under(velodyne) if file.suffix == ".bin")
    if sweeps and not splits:
        raise InputError(
            f"{sweeps[0]}: has no labels folder beside it; unpack SemanticKITTI's labels in the same place"
        )
    return splits


def _by_folder(folder: Path) -> dict[str, list[Path]]:
    files = without_results(inputs_under(folder), [RESULT_NAME])
    names = {entry.name: SPLIT_NAMES.get(entry.name.lower()) for entry in visible(folder) if entry.is_dir()}
    splits: dict[str | None, list[Path]] = {}
    for file in files:
        splits.setdefault(names.get(file.relative_to(folder).parts[0]), []).append(file)
    if set(splits) == {None}:
        return {"train": files}
    # Beside the splits, a text file is an index or a description.
    if loose := [file for file in splits.get(None, []) if file.suffix.lower() not in _TABLES]:
        raise InputError(f"{loose[0]}: is in no train, val or test folder, though other tiles are")
    return {split: paths for split, paths in splits.items() if split}
