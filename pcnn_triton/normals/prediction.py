"""Run the network over a cloud, a piece at a time: on the kernels, or in torch where its weights are not on the CPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.backends import normal_kernels as kernels
from pcnn_triton.backends.normal_kernels import LANES, Facets, Verdicts
from pcnn_triton.normals import fused
from pcnn_triton.normals.levels import View, build_view
from pcnn_triton.normals.network import PyramidNetwork
from pcnn_triton.normals.pieces import pieces
from pcnn_triton.normals.pyramid import join_views


def predict(network: PyramidNetwork, points: np.ndarray, report: Callable[[float], None]) -> tuple[Verdicts, Facets]:
    """Arrays with a row for each of the distinct points, which are in spatial order."""
    verdicts, facets = kernels.verdicts.empty_verdicts(len(points)), kernels.facets.empty_facets(len(points))
    weight = network.own_plane.weight
    forward = fused.forward if weight.is_cpu and weight.dtype == torch.float32 else forward_in_torch
    runs = []
    for own, around in pieces(points):
        runs.append(own)
        seen = np.concatenate([np.arange(own.start, own.stop), around])
        view = build_view(points.take(seen, 0))
        answers, links = forward(network, view)
        piece = kernels.verdicts.Piece(
            torch.from_numpy(seen)[view.tree.order], len(seen), view.tree.tiles, own.start, own.stop
        )
        kernels.verdicts.verdicts_kernel(piece.tiles, answers, links, view.patches, piece, verdicts)
        kernels.facets.facets_kernel(piece.tiles, answers, view.patches, piece, facets)
        report(own.stop / len(points))
    found = Verdicts(*map(Tensor.numpy, verdicts))
    if len(runs) > 1:
        for own in runs:
            _mend_border(found, own)
    return found, Facets(*map(Tensor.numpy, facets))


def _mend_border(found: Verdicts, own: slice) -> None:
    """A piece may have given its neighbours' normals another sign than their own piece did."""
    neighbours = found.neighbours[own]
    rows, ranks = np.nonzero((neighbours < own.start) | (own.stop <= neighbours))
    found.cosines[own][rows, ranks] = np.vecdot(found.normals[own][rows], found.normals[neighbours[rows, ranks]])


def forward_in_torch(network: PyramidNetwork, view: View) -> tuple[Tensor, Tensor]:
    """What `fused.forward` gives, from the network's own device."""
    device, order = network.own_plane.weight.device, view.tree.order
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        best = network(join_views([view], device))[-1]
    assert best.links is not None
    padded = torch.cat([order, order[-1].expand(view.tree.tiles * LANES - len(order))])
    answers, links = torch.cat([best.normals, best.outward[None]]).cpu(), best.links.cpu()
    return answers[:, padded].contiguous(), links[:, padded].unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()
