"""`estimate_normals`: its arguments, and the way from arrays or tensors to the estimator and back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcnn_triton._common.axes import axis_vector
from pcnn_triton._common.conversions import like, real_array
from pcnn_triton.io import PointFile
from pcnn_triton.normals.estimator import Side
from pcnn_triton.normals.weights import shipped_network
from pcnn_triton.training.file_normals import file_normals

Vector = Sequence[float] | np.ndarray | Tensor


def estimate_normals(
    points: Tensor | np.ndarray | Sequence[Any] | PointFile,
    *,
    viewpoint: Vector | None = None,
    up: str | Vector | None = None,
    inside: bool = False,
    units: str | None = None,
    return_confidence: bool = False,
    device: torch.device | str | None = None,
    progress: Callable[[float], object] | None = None,
) -> Any:
    """Unit normals that point out of a closed shape, and to one side of an open surface. There is no gradient.

    Args:
        points: `[N,3]`, or `[B,N,3]` for separate clouds, in any one unit. A row that is not finite gets NaN.
            Or a file from `io.read`, whose faces, coordinate system and viewpoints are used.
        viewpoint: where the scanner stood, `[3]` or one for each point. Every normal then faces it.
        up: `"z"`, `"-y"` and so on, or a vector. The ground then faces up, and what stands on it follows.
        inside: whether this is a room, cave or tunnel. Its walls then face in, and the objects in it out.
        units: of x and y and then of z, where they differ: `"degree,m"` for longitude and latitude, or `"m,ft"`.
        return_confidence: also give a number from 0 to 1 for each point, which is low for foliage and strays.
        device: where the network runs. By default, on a tensor's own CUDA device, or else on the CPU.
        progress: is called with the fraction that is done.

    Returns:
        A tensor for a tensor and otherwise an array, with the points' shape, device and floating-point type. With
        `return_confidence`, that and the `[N]` or `[B,N]` confidence.

    Example:
        >>> sphere = torch.nn.functional.normalize(torch.randn(500, 3))
        >>> bool(((estimate_normals(sphere) * sphere).sum(1) > 0.99).all())
        True
    """
    coordinates = real_array("points", points.points if isinstance(points, PointFile) else points)
    if coordinates.ndim not in (2, 3) or coordinates.shape[-1] != 3:
        raise ValueError(f"points must have shape [N,3] or [B,N,3], but got {list(coordinates.shape)}")
    if viewpoint is not None and (up is not None or inside):
        raise ValueError(f"give either viewpoint or {'inside' if inside else 'up'}, not both")
    upward = None if up is None else _direction(up)
    eyes = None if viewpoint is None else _viewpoints(viewpoint, coordinates.shape)
    if device is None:
        device = points.device if isinstance(points, Tensor) and points.is_cuda else "cpu"

    network = shipped_network(torch.device(device))
    normals = np.full(coordinates.shape, np.nan, np.float32)
    confidence = np.zeros(coordinates.shape[:-1], np.float32)
    clouds = list(np.ndindex(coordinates.shape[:-2]))
    for done, cloud in enumerate(clouds):

        def report(fraction: float, done: int = done) -> None:
            if progress:
                progress((done + fraction) / len(clouds))

        file = points if isinstance(points, PointFile) else PointFile(coordinates[cloud])
        side = Side(None if eyes is None else eyes[cloud], upward, inside)
        normals[cloud], confidence[cloud] = file_normals(file, network, side, report, units)
    return (like(points, normals), like(points, confidence)) if return_confidence else like(points, normals)


def _direction(up: str | Vector) -> np.ndarray:
    if isinstance(up, str):
        return axis_vector(up)
    vector = real_array("up", up)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise ValueError(f"up must name an axis or be three finite numbers that are not all 0, but got {up}")
    return vector / np.linalg.norm(vector)


def _viewpoints(viewpoint: Vector, shape: tuple[int, ...]) -> np.ndarray:
    eyes = real_array("viewpoint", viewpoint)
    if eyes.shape not in ((3,), shape):
        raise ValueError(f"viewpoint must have shape [3] or {list(shape)}, but got {list(eyes.shape)}")
    if not np.isfinite(eyes).all():
        raise ValueError("viewpoint must be finite")
    return np.broadcast_to(eyes, shape)
