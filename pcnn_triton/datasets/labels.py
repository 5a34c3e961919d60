"""Which column holds the parts, and its values as part ids."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pcnn_triton.io import PointFile
from pcnn_triton.io.appearance import colour_names, normal_names
from pcnn_triton.io.columns import find_column, key
from pcnn_triton.io.failures import FormatError

UNLABELLED = -1
_LABEL_NAME = re.compile(r"(part|seg|segment)s?(id)?|.*(label|class|semantic).*")
# What scanners measure, the standard fields of LAS, and our own answers.
_MEASUREMENT = re.compile(
    r".*(intensity|reflect|amplitude|time|return|scanangle|wavepacket|flags?$).*|i|a|alpha|nir|ring|range|deviation"
    r"|.*(laser|beam|confidence|quality).*|channel|line|tag|ambient|scan"
    r"|edgeofflightline|synthetic|keypoint|withheld|overlap|scannerchannel|pointsourceid|predictedpart"
)
# A column of any other name must have few values, each many times, unlike ids, intensities and colours.
_FEW_VALUES, _LEAST_REPEATS = 64, 4


@dataclass
class _Column:
    name: str
    values: set = field(default_factory=set)  # cut off soon after they are too many
    looks_like_labels: bool = True

    def add(self, column: np.ndarray) -> None:
        values = np.unique(column[np.isfinite(column)] if column.dtype.kind == "f" else column)
        self.values.update(values[: _FEW_VALUES + 1].tolist())
        is_whole = values.dtype.kind in "biuf" and (values == np.floor(values)).all()
        is_repeated = len(values) * _LEAST_REPEATS <= len(column) or len(values) <= _LEAST_REPEATS
        self.looks_like_labels &= bool(is_whole and is_repeated and len(self.values) <= _FEW_VALUES)

    @property
    def is_named_so(self) -> bool:
        return bool(_LABEL_NAME.fullmatch(key(self.name)))


def choose_column(files: Iterable[PointFile], preferred: str | None = None, what: str = "parts") -> str:
    """The one column that may hold labels in these files. `preferred` settles a doubt, if it is among the choices."""
    names: dict[str, None] = {}
    columns: dict[str, _Column] = {}
    for file in files:
        names |= dict.fromkeys(file.columns)
        described = (*colour_names(file.columns), *normal_names(file.columns))
        for name, values in file.columns.items():
            if name not in described and not _MEASUREMENT.fullmatch(key(name)):
                columns.setdefault(key(name), _Column(name)).add(values)
    possible = [column for column in columns.values() if column.is_named_so or column.looks_like_labels]
    # One value alone is the last resort: a test set may have no more, and training refuses it in plainer words.
    best = [each for each in possible if len(each.values) > 1] or [each for each in possible if each.is_named_so]
    choices = [column.name for column in best or possible]
    if preferred and key(preferred) in map(key, choices):
        return preferred
    if len(choices) > 1:
        raise FormatError(f"the {what} may be in any of the columns {', '.join(choices)}: name one with --label")
    if not choices:
        listed = ", ".join(["x", "y", "z", *names])
        raise FormatError(f"has no {what}: none of the columns {listed} looks like labels; --label names one")
    return choices[0]


def part_ids(file: PointFile, label: str, what: str = "parts") -> np.ndarray:
    """`[N]` int64, from the column of this name in any spelling, or of this number in a table without a header."""
    name = find_column(file.columns, label) or find_column(file.columns, f"column{label}")
    if name is None:
        listed = ", ".join(["x", "y", "z", *file.columns])
        raise FormatError(f"has no column {label} for the {what} (--label), only {listed}")
    values = file.columns[name]
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), UNLABELLED, values)
    return whole_numbers(values, f"{what} (column {name})").clip(UNLABELLED)


def whole_numbers(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise FormatError(f"its {what} must be whole numbers, not text")
    wide = values.astype(np.float64)
    if not (is_valid := (abs(wide) < 2**31) & (wide == np.floor(wide))).all():
        raise FormatError(f"its {what} must be whole numbers that fit 32 bits, not {values[~is_valid][0]}")
    return values.astype(np.int64)
