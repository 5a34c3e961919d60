"""Holding shapes out by their content, so that neither names nor copies decide what a run is scored on."""

import hashlib
import math
import warnings
from typing import NamedTuple

import numpy as np
import torch

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.datasets import fingerprints
from pcnn_triton.datasets.fingerprints import Known
from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.datasets.strays import linked_groups
from pcnn_triton.errors import InputError
from pcnn_triton.training.run_folder import RunFolder, read_tensors, write_tensors

_NONE = np.empty((0, fingerprints.WIDTH), np.float32)


class History(NamedTuple):
    """The fingerprints of the shapes that a run, and those it was started from, trained on; and of those held out."""

    trained: np.ndarray = _NONE
    held_out: np.ndarray = _NONE
    is_complete: bool = True  # false if some training shapes are not known

    def after(self, training: Shapes, validation: Shapes | None) -> "History":
        trained = np.concatenate([self.trained, _fingerprints(training)])
        trained = trained[group_rows(trained.astype(np.float64))[0]]
        return History(trained, _NONE if validation is None else _fingerprints(validation), self.is_complete)

    def write(self, folder: RunFolder) -> None:
        tensors = {"trained": torch.from_numpy(self.trained), "held_out": torch.from_numpy(self.held_out)}
        write_tensors(folder.history, tensors, {"is_complete": self.is_complete})

    @staticmethod
    def read(folder: RunFolder) -> "History | None":
        if not folder.history.exists():
            return None
        tensors, notes = read_tensors(folder.history)
        try:
            return History(tensors["trained"].numpy(), tensors["held_out"].numpy(), notes["is_complete"])
        except KeyError as error:
            raise InputError(f"{folder.history} is damaged: it has no entry {error}") from error


def split(data: Dataset, path: str, share: float, earlier: History) -> tuple[Shapes, Shapes | None]:
    """The data's own validation split, or a share of each class. It is the same for every seed, so runs compare.

    No shape is on both sides, and none that was trained on `earlier` is held out.
    """
    if data.train is None:
        raise InputError(f"{path} has no training shapes")
    shapes, order = data.train, _by_content(data.train)
    if data.validation is not None:
        training, others = shapes.select(order), _by_content(data.validation)
        is_seen = Known(earlier.after(training, None).trained).has(_fingerprints(data.validation)[others])
        if is_seen.any():
            warnings.warn(
                f"{path}: {is_seen.sum():,} validation shapes are training shapes too, and are not scored", stacklevel=2
            )
        return training, None if is_seen.all() else data.validation.select(others[~is_seen])
    is_held_out = np.zeros(len(shapes), bool)
    if earlier.is_complete:
        is_trained = Known(earlier.trained).has(_fingerprints(shapes))
        is_held_out = _held_out(_copies(shapes)[order], shapes.labels[order], is_trained[order], share)
    return shapes.select(order[~is_held_out]), shapes.select(order[is_held_out]) if is_held_out.any() else None


def digest(*splits: Shapes | None) -> str:
    """Normals count in half precision, so that another machine's rounding does not change it."""
    total = hashlib.sha256()
    for shapes in filter(None, splits):
        normals = None if shapes.normals is None else shapes.normals.astype(np.float16)
        for column in (shapes.hashes, shapes.ptr, shapes.labels, shapes.parts, normals):
            total.update(b"" if column is None else np.ascontiguousarray(column).data)
    return total.hexdigest()[:16]


def _by_content(shapes: Shapes) -> np.ndarray:
    """An order that is as good as random, and depends on no name."""
    assert shapes.hashes is not None
    return np.lexsort((shapes.labels, shapes.hashes))


def _fingerprints(shapes: Shapes) -> np.ndarray:
    assert shapes.fingerprints is not None
    return shapes.fingerprints


def _copies(shapes: Shapes) -> np.ndarray:
    """A group number for each shape. `a.off` and `a.xyz` share one even if the cloud was sampled from the mesh."""
    groups = fingerprints.same_shapes(_fingerprints(shapes))
    if shapes.stems is None:
        return groups
    count = groups.max() + 1
    return linked_groups(count + shapes.stems.max() + 1, np.stack([groups, count + shapes.stems], 1))[groups]


def _held_out(groups: np.ndarray, labels: np.ndarray, is_trained: np.ndarray, share: float) -> np.ndarray:
    """The first shapes of each class that are free, with their copies. One is always left for training."""
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    is_free = ~np.isin(groups, groups[is_trained])
    chosen = []
    for label in np.unique(labels[firsts]):
        members = firsts[labels[firsts] == label]
        count = min(math.ceil(len(members) * share - 1e-9), len(members) - 1)
        chosen += groups[members[is_free[members]][:count]].tolist()
    return np.isin(groups, chosen)
