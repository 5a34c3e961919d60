"""Extension: from values at points to a function over space."""

from torch import Tensor

from pcnn_triton import reference
from pcnn_triton._common import checks
from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.field import Field
from pcnn_triton.ops import solve
from pcnn_triton.ops.divide import divide_rows

EXTENSIONS = ("density", "uniform", "interpolate")


def extend(features: Tensor, cloud: Cloud, extension: str | Tensor = "density", *, ridge: float = 1e-3) -> Field:
    """The function `E[f](y) = Σ_i a_i G_σ(y - x_i)`, where `G_σ(v) = exp(-|v|²/2σ²)`.

    Args:
        features: the f_i, `[..., C]` in the cloud's layout. Get gradients.
        cloud: the x_i and σ.
        extension: how the a_i are found.
            `"density"`: `f_i / Σ_j G_σ(x_i - x_j)`, which cancels uneven sampling.
            `"uniform"`: `f_i`.
            `"interpolate"`: the best fit, `(AᵀA + ridge·I) a = Aᵀf` with `A_ij = G_σ(x_i - x_j)`.
            A tensor with one w_i per point: `w_i f_i`. It gets gradients.
        ridge: used by `"interpolate"`.

    Example:
        >>> cloud = Cloud(torch.rand(500, 2), sigma=0.05)
        >>> field = extend(torch.ones(500, 1), cloud)
        >>> restrict(field.gradient(), torch.rand(7, 2)).shape
        torch.Size([7, 1, 2])
    """
    require_cloud("cloud", cloud)
    values = cloud.rows("features", features)
    values = values if values.element_size() >= 4 else values.float()
    if isinstance(extension, Tensor):
        checks.float_tensor("extension", extension, values.device)
        if extension.shape not in (cloud.layout.shape, (*cloud.layout.shape, 1)):
            raise ValueError(
                f"extension must have one weight per point, {list(cloud.layout.shape)}, but got {list(extension.shape)}"
            )
        return Field(values * extension.flatten()[:, None].to(values.dtype), cloud, features.dtype)

    checks.choice("extension", extension, EXTENSIONS)
    if extension == "density":
        values = divide_rows(values, cloud.density(values.dtype))
    elif extension == "interpolate":
        checks.number("ridge", ridge)
        fit = reference.ridge_fit if cloud.backend == "reference" else solve.ridge_fit
        values = fit(values, ridge, cloud.geometry(values.dtype))
    return Field(values, cloud, features.dtype, cancels=extension == "interpolate")
