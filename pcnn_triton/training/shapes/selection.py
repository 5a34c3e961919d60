"""Which of a data set's shapes a run is scored on. None that it was trained on is, unless that is asked for."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from pcnn_triton.datasets.fingerprints import Known
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.datasets.reading import Reader
from pcnn_triton.errors import InputError
from pcnn_triton.training.shapes.splitting import History

if TYPE_CHECKING:
    from pcnn_triton.training.shapes.task import ShapeTask


class Selection:
    """By default the test split, or else the validation split, or else every shape that the run has not seen."""

    def __init__(self, reader: Reader, task: "ShapeTask", history: History, split: str | None) -> None:
        self._reader, self._task = reader, task
        self._trained, self._held_out = Known(history.trained), Known(history.held_out)
        self._split = split or next((name for name in ("test", "validation") if reader.sources(name)), None)
        self._is_listed = self._split in ("test", "validation") and bool(reader.sources(self._split))
        self._sources = reader.sources(self._split if self._split and self._is_listed else "train")
        self._chosen, self._passed, self._has_new = 0, 0, False
        self.origins: list[dict[str, str | int]] = []  # of the shapes so far
        if not self._sources or (self._split == "test" and not self._is_listed):
            raise self._nothing()
        if not history.is_complete and not self._is_listed and self._split != "train":
            raise InputError(
                f"cannot tell which shapes of {reader.path} the run was trained on, since it has no record of them all "
                "and their folder has changed or moved; --split train scores every one"
            )
        labels = np.array([source.label for source in self._sources if source.label is not None], np.int64)
        task.require_trained(reader.listing.classes, labels, reader.path)

    @property
    def name(self) -> str:
        """Of the split, once its shapes have been read."""
        return self._split or ("validation" if not self._has_new else "unseen" if self._passed else "all")

    def shapes(self, progress: Callable[[int, int], object]) -> Iterator[Shape]:
        """With their classes numbered as the run's are."""
        number, left_out = functools.cache(self._class_number), 0
        for done, source in enumerate(self._sources):
            progress(done, len(self._sources))
            for index, shape in enumerate(self._reader.shapes(source)):
                if self._takes(shape):
                    left_out += shape.left_out
                    self.origins.append({"file": str(source.path)})
                    if source.label is None:  # a file of many shapes
                        self.origins[-1]["index"] = index
                    yield dataclasses.replace(shape, label=number(shape.label))
        if not self._chosen:
            raise self._nothing()
        self._reader.warn_of_rows(left_out)
        if self._passed and (self._is_listed or self.name == "unseen"):
            counted = f"{self._passed:,} of {self._passed + self._chosen:,} shapes"
            warnings.warn(f"{self._reader.path}: the run was trained on {counted}, which are not scored", stacklevel=2)

    def _takes(self, shape: Shape) -> bool:
        fingerprint = shape.fingerprint()
        is_trained, is_held_out = self._trained.has(fingerprint), self._held_out.has(fingerprint)
        if self._split == "train":
            is_taken = is_trained or not is_held_out
        elif self._split == "validation" and not self._is_listed:
            is_taken = is_held_out and not is_trained
        else:
            is_taken = not is_trained
        if is_taken:
            self._chosen, self._has_new = self._chosen + 1, self._has_new or not is_held_out
        else:
            self._passed += 1
        return bool(is_taken)

    def _class_number(self, label: int) -> int:
        classes = self._reader.listing.classes
        self._task.require_trained(classes, np.array([label]), self._reader.path)
        return int(self._task.config.class_numbers(classes)[label])

    def _nothing(self) -> InputError:
        if self._passed and self._split in (None, "test"):
            advice = "" if self._is_listed else "; --split train scores those"
            return InputError(f"{self._reader.path} has only shapes to score that the run was trained on{advice}")
        return InputError(
            f"{self._reader.path} has no {self._split or 'train'} shapes for this run; --split chooses others"
        )
