"""The sums that a local polynomial fit needs. Derivative taps are the Gaussian times Hermite polynomials, so Gaussian
sums give them all.

The polynomials are in `u = (x_i - y)/σ`, about each query y. Their terms come in the order of `term_axes`.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pcnn_triton import reference
from pcnn_triton._common import checks
from pcnn_triton.backends.arrays import inverse
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.ops import gaussian_sum
from pcnn_triton.ops.dispatch import needs_gradient
from pcnn_triton.ops.geometry import Geometry, Order, tail_margin
from pcnn_triton.ops.segments import select_rows
from pcnn_triton.ops.tile import tile

DEGREES = (0, 1, 2)
_POWERS = {
    dims: [axes for power in range(5) for axes in itertools.combinations_with_replacement(range(dims), power)]
    for dims in (2, 3)
}
_PIECE_BYTES = {"cpu": 1 << 26}
_ACCELERATOR_PIECE_BYTES = 1 << 30
_MATRICES = 4  # that a fit holds at once for each query


def term_axes(dims: int, degree: int) -> list[tuple[int, ...]]:
    """Each term as the axes that it multiplies: `(), (0,), (1,), (0,0), (0,1), (1,1)` for a quadratic in 2-D."""
    return [axes for axes in _POWERS[dims] if len(axes) <= degree]


class _Basis(NamedTuple):
    orders: tuple[Order, ...]  # of the taps, up to twice the degree
    from_taps: list[list[float]]  # [taps,taps]: each power of u as a sum of the taps' Hermite polynomials
    products: list[int]  # [terms·terms]: the power that is the product of two terms
    terms: int


def _hermite_share(power: int, order: int) -> float:
    pairs, is_odd = divmod(power - order, 2)
    if pairs < 0 or is_odd:
        return 0.0
    return math.factorial(power) / (math.factorial(order) * math.factorial(pairs) * 2**pairs)


def _basis(dims: int, degree: int) -> _Basis:
    powers, terms = term_axes(dims, 2 * degree), term_axes(dims, degree)
    orders = tuple(tuple(axes.count(axis) for axis in range(dims)) for axes in powers)
    from_taps = [[math.prod(map(_hermite_share, power, order)) for order in orders] for power in orders]
    return _Basis(orders, from_taps, [powers.index(tuple(sorted(a + b))) for a in terms for b in terms], len(terms))


_BASES = {(dims, degree): _basis(dims, degree) for dims in (2, 3) for degree in DEGREES}


def moment_dtype(device: torch.device) -> torch.dtype:
    """On a surface the terms are nearly dependent, and float32 sums lose the fit. Apple's GPUs have nothing wider."""
    return torch.float32 if device.type == "mps" else torch.float64


class Moments:
    """For some of the queries. Both sums run over the same pairs, or a fit would not be exact."""

    def __init__(self, geometry: Geometry, degree: int, rows: Tensor | None = None) -> None:
        self._geometry, self._degree, self._rows = geometry, degree, rows
        self._basis = _BASES[geometry.targets.shape[1], degree]
        self._from_taps = geometry.taps.sigma.new_tensor(self._basis.from_taps)

    def select(self, values: Tensor) -> Tensor:
        """These queries' rows of a tensor that has one for every query."""
        return values if self._rows is None else select_rows(values, self._rows)

    def matrix(self, weights: Tensor) -> Tensor:
        """`[N,1] → [Q,terms,terms]`: `Σ_i weights_i G_σ(y - x_i) term(u) term(u)ᵀ`."""
        basis = self._basis
        taps = self._gather(weights, basis.orders, 2 * self._degree)[:, :, 0]
        return torch.unflatten(taps @ self._from_taps[basis.products].T, 1, (basis.terms, basis.terms))

    def weighted_sum(self, polynomial: Tensor, values: Tensor) -> Tensor:
        """`[Q,terms], [N,C] → [Q,C]`: `Σ_i polynomial(u) G_σ(y - x_i) values_i`."""
        terms = self._basis.terms
        taps = self._gather(values, self._basis.orders[:terms], self._degree)
        return ((polynomial @ self._from_taps[:terms, :terms])[:, None] @ taps)[:, 0]

    def _gather(self, values: Tensor, orders: tuple[Order, ...], degree: int) -> Tensor:
        geometry = self._geometry
        tolerance = geometry.taps.tolerance * tail_margin(degree) / tail_margin(2 * DEGREES[-1])
        geometry = geometry._replace(taps=geometry.taps._replace(orders=orders, tolerance=tolerance))
        gather = reference.gather if geometry.backend == "reference" else gaussian_sum.gather
        return gather(values, geometry)


def fit_in_pieces(fit: Callable[[Moments], Tensor], cloud: Cloud, query: Cloud, degree: int, values: Tensor) -> Tensor:
    """The rows of `fit`, which reads the `[N,C]` values, for all the queries.

    Many queries are taken a compact piece at a time, and the backward pass sums each piece's moments again.
    """
    device = cloud.packed_points.device
    geometry, terms = cloud.geometry(moment_dtype(device), query), _BASES[cloud.dims, degree].terms
    row_bytes = terms * (_MATRICES * terms + values.shape[1]) * geometry.taps.sigma.element_size()
    size = max(_PIECE_BYTES.get(device.type, _ACCELERATOR_PIECE_BYTES) // row_bytes, 1)
    if not checks.is_certain(query.packed_points.shape[0] > size):
        return fit(Moments(geometry, degree))

    def fit_piece(rows: Tensor) -> Tensor:
        targets = select_rows(geometry.targets, rows)
        backend = "torch" if cloud.backend == "reference" else cloud.backend
        tiling = tile(targets, query.layout.batch[rows], None, query.layout.clouds, rows.shape[0], backend)
        return fit(Moments(geometry._replace(targets=targets, target_tiling=tiling), degree, rows))

    def recomputed_piece(rows: Tensor) -> Tensor:
        return checkpoint(fit_piece, rows, use_reentrant=False, preserve_rng_state=False)

    run = recomputed_piece if needs_gradient(values, *geometry.differentiable) else fit_piece
    return select_rows(torch.cat([run(rows) for rows in query.tiling.order.split(size)]), inverse(query.tiling.order))
