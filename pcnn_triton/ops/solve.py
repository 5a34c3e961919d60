"""The ridge fit `(A² + λI) a = A f` for the symmetric Gaussian matrix A of a cloud.

Its solution is the real part of `z = (A - i√λ I)⁻¹ f`. That system has the square root of the normal
equations' condition number, and iterating on it costs one Gaussian sum per step.
"""

import math

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import unsort
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.ops.gaussian_sum import geometry_gradients
from pcnn_triton.ops.geometry import Geometry
from pcnn_triton.ops.operator import Call, Gradients, Operator
from pcnn_triton.ops.segments import segment_sum

DIRECT_POINTS = 512
MAX_STEPS = 5000
_DIRECT_ENTRIES = 1 << 22
_RESIDUAL = {torch.float32: 1e-6, torch.float64: 1e-13}
_STEPS_PER_TEST = 4


def ridge_fit(features: Tensor, ridge: float, geometry: Geometry) -> Tensor:
    """`[N,C] → [N,C]`, where `geometry` has the cloud on both sides and one centred tap."""
    return _solve(features, math.sqrt(ridge), geometry)[:, 0]


def _run(values: Tensor, shift: float, geometry: Geometry) -> Tensor:
    """`(A - i·shift·I)⁻¹ values` as `[N,2,C]`: real parts, then imaginary ones."""
    if not len(values):
        return values.new_empty(0, 2, values.shape[1])
    tiling = geometry.source_tiling
    largest = int(tiling.ptr.diff().max())
    # Padding every cloud to the largest must not multiply the work.
    is_even = largest * (len(tiling.ptr) - 1) <= max(4 * len(values), 8 * DIRECT_POINTS)
    if largest <= DIRECT_POINTS and is_even:
        solution = _direct(values, shift, tiling, geometry.taps.sigma, largest)
    else:
        solution = _iterate(values, shift, geometry)
    return torch.stack([solution.real, solution.imag], 1).to(values.dtype)


def _direct(values: Tensor, shift: float, tiling: Tiling, sigma: Tensor, size: int) -> Tensor:
    # float64 is slow on most GPUs, and absent from some.
    dtype = torch.float64 if values.is_cpu else values.dtype
    solution = values.new_empty(values.shape, dtype=dtype.to_complex())
    steps = torch.arange(size, device=values.device)
    for clouds in torch.arange(len(sigma), device=values.device).split(_DIRECT_ENTRIES // size**2):
        positions = tiling.ptr[clouds, None] + steps
        real = positions < tiling.ptr[clouds + 1, None]
        positions = positions.where(real, 0)
        points = tiling.coords.T[positions].to(torch.promote_types(tiling.coords.dtype, dtype))
        rows = tiling.order[positions]
        gaps = (points[:, :, None] - points[:, None]).to(dtype).div_(sigma[clouds, None, None, None])
        gaussians = gaps.square_().sum(3).div_(-2).exp_()
        matrix = gaussians.where(real[:, :, None] & real[:, None], 0).to(solution.dtype)
        matrix.diagonal(dim1=1, dim2=2).sub_(1j * shift)
        right = values[rows].where(real[..., None], 0).to(solution.dtype)
        solution[rows[real]] = torch.linalg.solve_ex(matrix, right).result[real]
    return solution


def _iterate(values: Tensor, shift: float, geometry: Geometry) -> Tensor:
    """Conjugate gradients for a complex symmetric matrix, on each cloud and channel separately."""
    tiling, channels = geometry.source_tiling, values.shape[1]
    cloud = unsort(tiling.cloud, tiling.order)
    # The inverse magnifies what the sum drops, as a derivative does.
    pairs = geometry.pairs(extra_order=1)

    def multiply(vector: Tensor) -> Tensor:
        sums = pairs.gather(torch.view_as_real(vector).flatten(1))
        return torch.view_as_complex(sums.view(-1, channels, 2)).sub_(vector, alpha=1j * shift)

    clouds, places = len(geometry.taps.sigma), torch.arange(len(values), device=cloud.device)
    is_dense = not len(values) % clouds and torch.equal(cloud, places // (len(values) // clouds))

    def per_cloud(terms: Tensor) -> Tensor:
        return terms.unflatten(0, (clouds, -1)).sum(1) if is_dense else segment_sum(terms, cloud, clouds)

    def per_point(numbers: Tensor) -> Tensor:
        return numbers if clouds == 1 else numbers.index_select(0, cloud)

    scale = per_cloud(values.abs()).clamp_min_(torch.finfo(values.dtype).tiny)
    residual = (values / per_point(scale)).to(values.dtype.to_complex()).contiguous()
    solution, direction = torch.zeros_like(residual), residual.clone()
    product = per_cloud(residual * residual)
    start, goal = product.real.sqrt(), _RESIDUAL[values.dtype]
    for step in range(MAX_STEPS):
        size = per_cloud(residual.real.square().addcmul_(residual.imag, residual.imag)).sqrt()
        active = size > goal * start
        if step % _STEPS_PER_TEST == 0 and not active.any():
            return solution.mul_(per_point(scale))
        image = multiply(direction)
        length = per_point((product / per_cloud(direction * image)).where(active, 0))
        solution.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        product, previous = per_cloud(residual * residual), product
        direction = torch.addcmul(residual, direction, per_point((product / previous).where(active, 0)))
    raise RuntimeError(
        f'extension="interpolate" did not converge in {MAX_STEPS} steps: the relative residual is '
        f"{float((size / start)[active].max()):.1e}, and {goal:.0e} is needed. Too many points lie within "
        f"sigma of each other for ridge={shift**2:.1e}. Raise ridge, or lower sigma."
    )


def _backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    """With `w = (A - i·shift·I)⁻¹ conj(grad)`, the gradients are `Re w` to the values and `-Re w zᵀ` to A."""
    (solution,), (shift,) = call.saved, call.options
    both = _solve(grad.flatten(1), shift, call.geometry).unflatten(2, grad.shape[1:])
    real, imaginary = both[:, 0, 0] + both[:, 1, 1], both[:, 1, 0] - both[:, 0, 1]
    left = torch.cat([-real, imaginary], 1)[:, None]
    return (real, None), geometry_gradients(left, None, solution.flatten(1), call.geometry, call.to_geometry)


_solve = Operator(
    "shifted_solve",
    "Tensor values, float shift -> Tensor",
    _run,
    lambda values, shift, geometry: values.new_empty(values.shape[0], 2, values.shape[1]),
    _backward,
    save=lambda inputs, output: (output,),
)
