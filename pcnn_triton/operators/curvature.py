"""Mean curvature from the extension of a constant."""

from torch import Tensor

from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.restriction import restrict


def mean_curvature(cloud: Cloud, normals: Tensor | None = None) -> Tensor:
    """`H = (k1 + k2)/2` at each point of a surface, from `∇E[1] → -H·n`.

    σ must be well above the point spacing and well below the radius of curvature. Uneven sampling and the
    surface's edges add a tangential error, which `normals` remove. On a curve in 2-D, H is half its curvature.

    Args:
        cloud: the surface. Its points and σ get gradients.
        normals: unit normals with the points' shape. H is positive where the surface bends away from them, as
            a sphere does from its outward normals. Without them the result is `|H|`.

    Returns:
        One value per point, in the inverse of the points' units.

    Example:
        >>> sphere = torch.nn.functional.normalize(torch.randn(20_000, 3), dim=1)
        >>> round(mean_curvature(Cloud(2 * sphere, sigma=0.2), sphere).mean().item(), 1)
        0.5
    """
    require_cloud("cloud", cloud)
    if normals is not None and cloud.rows("normals", normals).shape[1] != cloud.dims:
        raise ValueError(
            f"normals must have the points' shape, {list(cloud.points.shape)}, but got {list(normals.shape)}"
        )
    slope = restrict(extend(cloud.packed_points.new_ones(*cloud.layout.shape, 1), cloud).gradient())[..., 0, :]
    return slope.norm(dim=-1) if normals is None else -(slope * normals).sum(-1)
