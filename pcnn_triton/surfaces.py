"""`curvatures` and `denoise`: the surface fit, with the normal estimator to tell a surface's sides apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton._common.conversions import like, real_array
from pcnn_triton._common.frames import choose_frame
from pcnn_triton.errors import InputError
from pcnn_triton.operators.surface.fit import fit_surface
from pcnn_triton.training.estimation import estimate_normals

Points = Tensor | np.ndarray | Sequence[Any]


def curvatures(points: Points, normals: Points | None = None, scale: float | None = None) -> Any:
    """The principal curvatures `k1 ≥ k2` of the surface that the points sample. There is no gradient.

    They are positive where the surface bends away from its normals, as on a ball. The mean curvature is their mean,
    and the Gaussian curvature their product.

    Args:
        points: `[N,3]`, or `[B,N,3]` for separate clouds, in any one unit. A row that is not finite gets NaN.
        normals: with the points' shape. They may be rough, but must keep to one side of the surface. By default
            `estimate_normals` finds outward ones, which takes most of the time.
        scale: the width of the fit, as a Gaussian's σ in the points' units. By default each point takes the widest
            that the shape allows and the noise calls for.

    Returns:
        `[..., 2]` in the inverse of the points' units: a tensor for a tensor and otherwise an array.

    Example:
        >>> ball = 2 * torch.nn.functional.normalize(torch.randn(2000, 3))
        >>> curvatures(ball)[0].round(decimals=2)
        tensor([0.5000, 0.5000])
    """
    scale = _read_scale(scale)

    def find(cloud: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
        return fit_surface(cloud, _outward(points, cloud) if sides is None else sides, scale).curvatures

    return like(points, _each_cloud(points, normals, 2, find))


def denoise(points: Points, scale: float | None = None, *, normals: Points | None = None) -> Any:
    """The points moved onto the surface that they sample, along its normal. There is no gradient.

    A point moves no farther than the noise around it explains, so a clean cloud, a crease and a stray all stay put.

    Args:
        points: `[N,3]`, or `[B,N,3]` for separate clouds, in any one unit. A row that is not finite stays as it is.
        scale: the width of the fit, as a Gaussian's σ in the points' units. Detail below it is then removed, noise or
            not. By default each point takes the widest that the shape allows and the noise calls for.
        normals: rough ones with the points' shape, which keep the two faces of a thin part apart. By default
            `estimate_normals` finds them if the cloud has thin parts or creases, and that takes most of the time.

    Returns:
        The same rows: a tensor for a tensor and otherwise an array, with the points' device and floating-point type.

    Example:
        >>> ball = torch.nn.functional.normalize(torch.randn(5000, 3))
        >>> smooth = denoise(ball + 0.01 * torch.randn(5000, 3))
        >>> bool(smooth.norm(dim=1).std() < 0.002)
        True
    """
    scale = _read_scale(scale)

    def find(cloud: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
        return fit_surface(cloud, sides, scale, find_normals=lambda: _outward(points, cloud)).points

    return like(points, _each_cloud(points, normals, 3, find))


def _read_scale(scale: float | Tensor | None) -> float | None:
    """A scalar tensor will do, such as a multiple of `suggest_sigma`."""
    number = scale.item() if isinstance(scale, Tensor) and not scale.ndim else scale
    if number is None:
        return None
    checks.number("scale", number)
    return float(number)


def _each_cloud(
    points: Points, normals: Points | None, columns: int, find: Callable[[np.ndarray, np.ndarray | None], np.ndarray]
) -> np.ndarray:
    coordinates = real_array("points", points)
    if coordinates.ndim not in (2, 3) or coordinates.shape[-1] != 3:
        raise ValueError(f"points must have shape [N,3] or [B,N,3], but got {list(coordinates.shape)}")
    sides = None if normals is None else real_array("normals", normals)
    if sides is not None and sides.shape != coordinates.shape:
        raise ValueError(f"normals must have the points' shape, {list(coordinates.shape)}, but got {list(sides.shape)}")
    if sides is not None and sides.size and not np.nan_to_num(sides).any():
        raise ValueError("normals are all 0 or NaN; leave them out to have them estimated")
    out = np.empty((*coordinates.shape[:-1], columns))
    for cloud in np.ndindex(coordinates.shape[:-2]):
        _refuse_degrees(coordinates[cloud])
        out[cloud] = find(coordinates[cloud], None if sides is None else sides[cloud])
    return out


def _refuse_degrees(cloud: np.ndarray) -> None:
    try:
        choose_frame(cloud)
    except InputError:
        raise InputError(
            "x and y could be longitude and latitude: project them to z's unit if they are, or subtract their mean if "
            "they are lengths like z"
        ) from None


def _outward(given: Points, cloud: np.ndarray) -> np.ndarray:
    """On the given tensor's GPU, if it has one. The unit is named only to say that all three axes share it."""
    device = given.device if isinstance(given, Tensor) and given.is_cuda else None
    return estimate_normals(cloud, units="m", device=device)
