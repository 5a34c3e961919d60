"""Plan and side views of classified tiles."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcnn_triton.training import pictures

DRAWN_POINTS = 1_000_000
_INCHES = 6.5
_PIXELS = 620
_SLAB = 0.12  # of the plan's shorter side, seen from the side
_GREY, _RIGHT, _WRONG = (170, 170, 170), (215, 215, 215), (215, 25, 120)
_USUAL_COLOURS = {
    "ground|terrain": (205, 170, 115),
    "vegetation|trees?": (60, 150, 70),
    "buildings?|facades?": (205, 70, 55),
    "water": (60, 125, 215),
}


class Sheet(NamedTuple):
    """One tile, in one or more colourings."""

    points: np.ndarray  # [N,3] in metres
    colourings: dict[str, np.ndarray]  # [N,3] uint8 for each title


def class_colours(names: Sequence[str]) -> np.ndarray:
    """`[classes + 1,3]`. The last is for ignored points, whose label is -1."""
    usual = dict(_USUAL_COLOURS)
    words = [next((word for word in usual if re.fullmatch(word, name.lower())), "") for name in names]
    if not any(words):
        return np.vstack([pictures.part_colours(np.arange(len(names))), _GREY]).astype(np.uint8)
    spare = [hue + 10 * shade for shade in (0, 4, 2) for hue in (0, 1, 4, 9, 6, 8, 5)]  # unlike the usual ones
    others = iter(pictures.part_colours(np.resize(spare, len(names))))
    return np.array([*(usual.pop(word) if word in usual else next(others) for word in words), _GREY], np.uint8)


def compared(name: str, points: np.ndarray, truth: np.ndarray, found: np.ndarray, names: Sequence[str]) -> Sheet:
    colours, is_wrong = class_colours(names), (truth != found) & (truth >= 0)
    errors = np.array([_RIGHT, _WRONG], np.uint8)[is_wrong.astype(int)]
    return Sheet(points, {f"{name}: truth": colours[truth], "predicted": colours[found], "errors": errors})


def draw(path: Path, sheets: Sequence[Sheet], names: Sequence[str], confusion: np.ndarray | None = None) -> None:
    """A legend, then each sheet from above with a slab of it from the side, then any confusion matrix."""
    from matplotlib.patches import Patch

    views = [_Views(sheet.points) for sheet in sheets]
    heights = [_INCHES * share + 0.7 for each in views for share in each.aspects]
    heights += [] if confusion is None else [pictures.confusion_side(len(names))]
    columns = len(sheets[0].colourings)
    legend = [*zip(names, class_colours(names), strict=False)]
    legend += [] if confusion is None else [("not scored", _GREY), ("wrong", _WRONG)]
    with pictures.drawing(path, columns * (_INCHES + 0.5), sum(heights) + 0.8) as figure:
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for row, (sheet, view) in enumerate(zip(sheets, views, strict=True)):
            for column, (title, colours) in enumerate(sheet.colourings.items()):
                view.plan(figure.add_subplot(grid[2 * row, column], title=title), colours)
                view.side(figure.add_subplot(grid[2 * row + 1, column]), colours)
        if confusion is not None:
            pictures.plot_confusion(figure.add_subplot(grid[-1, columns // 2]), confusion, names, as_shares=True)
        handles = [Patch(color=np.array(colour) / 255) for _, colour in legend]
        labels = [f" {name}" for name, _ in legend]  # a leading underscore would hide one
        figure.legend(handles, labels, loc="outside upper center", ncols=4 * columns, fontsize=13, frameon=False)


class _Views:
    """The tile's longer side runs across. Strays at the edges are left out, and each pixel shows its nearest point."""

    def __init__(self, points: np.ndarray) -> None:
        low, high = np.quantile(points, [0.001, 0.999], axis=0)
        if high[1] - low[1] > high[0] - low[0]:  # a quarter turn
            points = np.column_stack([points[:, 1], -points[:, 0], points[:, 2]])
            low, high = np.quantile(points, [0.001, 0.999], axis=0)
        self._points, self._extent = points - low, np.maximum(high - low, max((high - low).max() / 20, 1e-6))
        length, width, _ = self._extent
        middle = np.median(self._points[:, 1])
        self._slab = middle - _SLAB * width / 2, middle + _SLAB * width / 2
        self._pixel = max(self._extent.max() / _PIXELS, self._spacing())
        self.aspects = width / length, min(self._extent[2] / length, 1.0)

    def _spacing(self) -> float:
        """Of the points as seen from above, where there are any."""
        cell = self._extent[0] / 40
        _, counts = np.unique(np.floor(self._points[:, :2] / cell).clip(-1, 41) @ [1, 64], return_counts=True)
        return min(cell / np.quantile(np.repeat(counts, counts), 0.25) ** 0.5, cell / 4)

    def plan(self, axes: Any, colours: np.ndarray) -> None:
        self._show(axes, self._points, colours, 1, is_shaded=True)
        for edge in self._slab:
            axes.axhline(edge, color="black", linewidth=1, linestyle="--")

    def side(self, axes: Any, colours: np.ndarray) -> None:
        is_inside = (self._points[:, 1] >= self._slab[0]) & (self._points[:, 1] <= self._slab[1])
        self._show(axes, self._points[is_inside][:, [0, 2, 1]] * [1, 1, -1], colours[is_inside], 2, is_shaded=False)
        axes.set_xlabel("metres; the slab between the dashed lines")

    def _show(self, axes: Any, view: np.ndarray, colours: np.ndarray, upward: int, is_shaded: bool) -> None:
        """`view` has coordinates across the picture, up it, and towards the viewer."""
        width, height = (self._extent[[0, upward]] / self._pixel).astype(int) + 1
        x, y = np.floor(view[:, :2] / self._pixel).clip(-1, max(width, height)).astype(int).T
        order = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        order = order[view[order, 2].argsort()]
        image, depth = np.ones((height, width, 3)), np.full((height, width), np.nan)
        image[y[order], x[order]], depth[y[order], x[order]] = colours[order] / 255, view[order, 2]
        if is_shaded:
            for step in ((0, 1), (1, 0)):  # close the gaps between a scanner's lines
                is_gap = np.isnan(depth)
                image[is_gap], depth[is_gap] = (np.roll(each, step, (0, 1))[is_gap] for each in (image, depth))
            rise = np.nan_to_num(np.roll(depth, (-1, 1), (0, 1)) - depth) / self._pixel
            image *= (1 - 0.3 * np.tanh(rise / 2))[..., None]
        extent = 0, width * self._pixel, 0, height * self._pixel
        axes.imshow(image.clip(0, 1), origin="lower", extent=extent, interpolation="nearest")
