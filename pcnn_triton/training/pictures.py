"""Pictures of clouds, training curves and confusion matrices. Names from users' data are drawn as plain text."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming

SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_DRAWN_POINTS = 200_000
_NAMED_CLASSES = 100
_PALETTE = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"


class Panel(NamedTuple):
    title: str
    points: np.ndarray  # [N,3], finite
    colours: np.ndarray | None = None  # [N,3] uint8; by default, shades of depth
    dot_area: float = 1.0  # at about 50, the near side of a surface hides the far one


def part_colours(parts: np.ndarray) -> np.ndarray:
    """Ten hues, darker for each further ten ids. Negative ids are black."""
    hues = np.frombuffer(bytes.fromhex(_PALETTE), np.uint8).reshape(-1, 3)
    return (hues[parts % 10] * np.where(parts < 0, 0, 1 - 0.12 * (parts // 10 % 5))[:, None]).astype(np.uint8)


def normal_colours(normals: np.ndarray) -> np.ndarray:
    return (127.5 * (np.nan_to_num(normals) + 1)).round().clip(0, 255).astype(np.uint8)


def check_drawable(path: Path, overwrite: bool = False) -> None:
    """Refuse before a long computation what would fail after it, or would replace a file unasked."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot draw {path}: a picture's name must end in {', '.join(SUFFIXES)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot draw {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"cannot draw {path}: it is a folder")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists: add --overwrite to replace it, or choose another --picture")
    import matplotlib  # noqa: F401


def draw_clouds(
    path: Path, panels: Sequence[Panel], up: str | None = "z", columns: int = 4, inches: float = 3.0
) -> None:
    """A grid of clouds, seen from a little above. `up` is x, y or z, with or without a minus."""
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    with drawing(path, inches * columns, inches * rows) as figure:
        for index, panel in enumerate(panels):
            shown = np.random.default_rng(0).permutation(len(panel.points))[:_DRAWN_POINTS]
            across, height, nearness = as_seen(panel.points[shown] - panel.points[shown].mean(0), up or "z").T
            order = nearness.argsort()
            colours = nearness[order] if panel.colours is None else panel.colours[shown[order]] / 255
            size = np.clip(900 * panel.dot_area * inches**2 / len(shown), 0.4, 30 + 2 * (panel.dot_area - 1))
            axes = figure.add_subplot(rows, columns, index + 1, aspect="equal", adjustable="datalim")
            axes.scatter(across[order], height[order], size, colours, linewidths=0, rasterized=True)
            axes.set_title(panel.title, fontsize=10)
            axes.set_axis_off()


def draw_curves(path: Path, rows: Sequence[dict[str, float]]) -> None:
    losses = [name for name in rows[0] if name.endswith("_loss")]
    charts = [losses] + [[name] for name in rows[0] if name.startswith("validation_") and name not in losses]
    unit = "step" if "step" in rows[0] else "epoch"
    with drawing(path, 4 * len(charts), 3.2, layout=None) as figure:  # a fitted layout would double the time
        figure.subplots_adjust(0.16 / len(charts), 0.15, 0.98, 0.95, wspace=0.25)
        for index, names in enumerate(charts):
            axes = figure.add_subplot(1, len(charts), index + 1, xlabel=unit)
            for name in names:
                values = [row[name] for row in rows]
                axes.plot([row[unit] for row in rows], values, ".-", label=name.replace("_", " "))
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.legend()


def draw_confusion(path: Path, confusion: np.ndarray, classes: Sequence[str]) -> None:
    side = confusion_side(len(classes))
    with drawing(path, side + 1, side) as figure:
        plot_confusion(figure.add_subplot(), confusion, classes)


def confusion_side(classes: int) -> float:
    """In inches."""
    return 3.5 + 0.14 * min(classes, _NAMED_CLASSES)


def plot_confusion(axes: Any, confusion: np.ndarray, classes: Sequence[str], as_shares: bool = False) -> None:
    """Each cell shows its count, or else its percentage of the true class."""
    shares, size = confusion / confusion.sum(1, keepdims=True).clip(1), 10 if len(classes) <= 6 else 6
    axes.set(xlabel="predicted", ylabel="true")
    axes.figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.7)
    if len(classes) <= _NAMED_CLASSES:
        axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize=size + 2)
        axes.set_yticks(range(len(classes)), classes, fontsize=size + 2)
        for row, column in np.argwhere(confusion):
            text = f"{100 * shares[row, column]:.1f}" if as_shares else confusion[row, column]
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=size, color=colour)


@contextlib.contextmanager
def drawing(path: Path, width: float, height: float, layout: Any = "constrained") -> Iterator[Any]:
    import matplotlib.figure

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = matplotlib.figure.Figure((width, height), layout=layout)
        yield figure
        with blaming(path, "written"), io.atomic(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=100)


def as_seen(vectors: np.ndarray, up: str) -> np.ndarray:
    """Coordinates across the picture, up it, and towards the viewer."""
    x, y, z = np.roll(vectors, 2 - "xyz".index(up[-1]), 1).T
    y, z = (-y, -z) if up.startswith("-") else (y, z)
    turn, tilt = math.radians(125), math.radians(25)
    across, away = x * math.cos(turn) - y * math.sin(turn), x * math.sin(turn) + y * math.cos(turn)
    return np.stack([across, z * math.cos(tilt) + away * math.sin(tilt), z * math.sin(tilt) - away * math.cos(tilt)], 1)
