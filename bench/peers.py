"""The other ways to compute the same layer, with the same σ and tolerance.

Each takes `[B,N,3]` points and returns `[B,N,C_out]`, and uses the tricks that a skilled user would: those in torch sum
on the side with fewer channels, use `exp2` with a clamped argument, and work in cache-sized chunks.
"""

import functools
import math

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.spatial import KDTree

import pcnn_triton as pcnn
from bench.inputs import DEVICE

TOLERANCE = 1e-6
LOG2E = math.log2(math.e)
REACH = math.sqrt(-4 * math.log(TOLERANCE)) + 2 * math.sqrt(3)  # in σ, from a query to any source of any tap
OFFSETS = pcnn.Grid().offsets(3, device=DEVICE)
LINE = OFFSETS[:3, 2:].clone()
TAPS = torch.cat([-2 * OFFSETS, torch.ones_like(OFFSETS[:, :1]), OFFSETS.square().sum(1, keepdim=True)], 1)
TABLE_ROWS = {"cpu": 512, "cuda": 1 << 15}
DENSE_ENTRIES = {"cpu": 1 << 23, "cuda": 1 << 30}


def ours(points, sigma, features, weight):
    return pcnn.conv(features, pcnn.Cloud(points, sigma), weight)


def _gaussian(squared, variance):
    return squared.mul_(-LOG2E / (2 * variance)).clamp_min_(-40).exp2_()


def _taps(gaps):
    """`[3, ..., K]` differences in units of σ to `[..., 27, K]` Gaussians, as products along the axes."""
    x, y, z = _gaussian((gaps[..., None, :] - LINE).square_(), 2)
    return ((x[..., :, None, :] * y[..., None, :, :])[..., None, :] * z[..., None, None, :, :]).flatten(-4, -2)


def _each_tap(gaps):
    """The same, with one exponential for each tap. `|d - t|²` is expanded, so that a matrix product does the work."""
    pairs = torch.cat([gaps, gaps.square().sum(0, keepdim=True), torch.ones_like(gaps[:1])]).transpose(0, 1)
    return _gaussian(torch.bmm(TAPS.expand(len(pairs), -1, -1), pairs), 2)


def _dense_chunk(points, sigma, features):
    """`[b,N,27,C_in]` sums, or `[b,N,C_out]` if the features are already `[b,N,27,C_out]`."""
    axes = points.permute(2, 0, 1).contiguous()
    gaps = (axes[..., None] - axes[..., None, :]).div_(sigma)
    density = _gaussian(gaps.square().sum(0), 1).sum(2, keepdim=True)
    if features.ndim == 3:
        return (_taps(gaps).flatten(1, 2) @ (features / density)).unflatten(1, (-1, 27))
    return _taps(-gaps).flatten(1, 2).mT @ (features / density[..., None]).flatten(1, 2)


def dense(points, sigma, features, weight, chunk=_dense_chunk):
    step = max(DENSE_ENTRIES[points.device.type] // (27 * points.shape[1] ** 2), 1)
    is_narrowing = weight.shape[1] > weight.shape[2]
    if is_narrowing:
        features = (features @ weight.transpose(0, 1).flatten(1)).unflatten(2, (27, -1))
    out = torch.cat([chunk(x, sigma, f) for x, f in zip(points.split(step), features.split(step), strict=True)])
    return out if is_narrowing else out.flatten(2) @ weight.flatten(0, 1)


@functools.cache
def _compiled_chunk():
    return torch.compile(_dense_chunk, dynamic=False)


def dense_compiled(points, sigma, features, weight):
    return dense(points, sigma, features, weight, _compiled_chunk())


def _tables_by_tree(points, radius):
    """Rows and their padded neighbours, in chunks of similar length. Padding points one past the last point."""
    clouds, size, _ = points.shape
    count = clouds * size
    pairs = [
        KDTree(cloud).query_pairs(radius, output_type="ndarray") + b * size for b, cloud in enumerate(points.numpy())
    ]
    (i, j), own = np.concatenate(pairs, dtype=np.int32).T, np.arange(count, dtype=np.int32)
    rows, columns = np.concatenate([i, j, own]), np.concatenate([j, i, own])
    matrix = coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(count, count))
    matrix.has_canonical_format = True  # there are no duplicates, so skip sorting each row
    matrix = matrix.tocsr()
    starts, flat = torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).long()
    lengths = starts.diff()
    for chunk in lengths.argsort().split(TABLE_ROWS["cpu"]):
        steps = torch.arange(lengths[chunk[-1]])
        table = flat.take((starts[chunk, None] + steps).clamp_max_(len(flat) - 1))
        yield chunk, table.masked_fill_(steps >= lengths[chunk, None], count)


def _tables_on_device(points, radius):
    """A GPU user has no tree without building an extension, and takes the nearest points by brute force."""
    clouds, size, _ = points.shape
    rows = max(min(DENSE_ENTRIES["cuda"] // 4 // (clouds * size), TABLE_ROWS["cuda"] // clouds), 1)
    first = torch.arange(clouds, device=points.device)[:, None] * size
    for chunk in torch.arange(size, device=points.device).split(rows):
        distances = torch.cdist(points[:, chunk], points)
        nearest, index = distances.topk(int((distances < radius).sum(2).max()), largest=False, sorted=False)
        yield (first + chunk).flatten(), (index + first[..., None]).where(nearest < radius, clouds * size).flatten(0, 1)


def neighbour_table(points, sigma, features, weight, taps=_each_tap):
    """KPConv's method on this formula: search, padded neighbour rows, gather, 27 Gaussians a pair, `bmm`, autograd."""
    search = _tables_by_tree if points.is_cpu else _tables_on_device
    tables = list(search(points, REACH * sigma))
    axes = torch.nn.functional.pad(points.flatten(0, 1).T, (0, 1), value=1e3).contiguous()
    gaps = [
        (axes[:, rows, None] - axes.index_select(1, table.flatten()).view(3, *table.shape)).div_(sigma)
        for rows, table in tables
    ]
    order = torch.cat([rows for rows, _ in tables]).argsort()
    density = torch.cat([_gaussian(gap.square().sum(0), 1).sum(1) for gap in gaps])[order]
    values = features.flatten(0, 1) / density[:, None]
    sizes = [len(rows) for rows, _ in tables]

    if weight.shape[1] > weight.shape[2]:
        spread = values.index_select(0, order.argsort()) @ weight.transpose(0, 1).flatten(1)
        out = values.new_zeros(len(values) + 1, weight.shape[2])
        for (_, table), gap, part in zip(tables, gaps, spread.split(sizes), strict=True):
            out.index_add_(0, table.flatten(), (taps(-gap).mT @ part.unflatten(1, (27, -1))).flatten(0, 1))
        return out[:-1].view(*points.shape[:2], -1)

    values = torch.nn.functional.pad(values, (0, 0, 0, 1))
    outs = []
    for (_, table), gap in zip(tables, gaps, strict=True):
        near = values.index_select(0, table.flatten()).view(*table.shape, -1)
        outs.append((taps(gap) @ near).flatten(1))
    # A large weight is read once, and a small one meets each chunk while that is in cache.
    matrix = weight.flatten(0, 1)
    out = torch.cat(outs) @ matrix if matrix.numel() > 1 << 20 else torch.cat([sums @ matrix for sums in outs])
    return out.index_select(0, order).view(*points.shape[:2], -1)


def separable_table(points, sigma, features, weight):
    """The neighbour table with this library's own shortcut: 9 exponentials a pair, multiplied out along the axes."""
    return neighbour_table(points, sigma, features, weight, _taps)


def keops(points, sigma, features, weight):
    from pykeops.torch import LazyTensor

    x = points / sigma
    y = (x[:, :, None] - OFFSETS).flatten(1, 2)
    sources = LazyTensor(x[:, None])
    density = (-LazyTensor(x[:, :, None]).sqdist(sources) / 2).exp().sum(2)
    phi = (-LazyTensor(y[:, :, None]).sqdist(sources) / 4).exp()
    sums = (phi * LazyTensor((features / density)[:, None])).sum(2)
    return sums.view(*points.shape[:2], -1) @ weight.flatten(0, 1)


LAYERS = {
    "ours": ours,
    "dense": dense,
    "dense compiled": dense_compiled,
    "neighbour table": neighbour_table,
    "separable table": separable_table,
    "KeOps": keops,
}


def farthest_points(points, count):
    """`[B,count]` centres and `[B,N]` cells: by fpsample on the CPU, and by a torch loop on a GPU."""
    if points.is_cpu:
        import fpsample

        centres = torch.stack(
            [torch.from_numpy(fpsample.fps_sampling(cloud, count, 0).astype(np.int64)) for cloud in points.numpy()]
        )
    else:
        nearest, chosen = (
            torch.full_like(points[..., 0], torch.inf),
            [points.new_zeros(len(points), 1, dtype=torch.int64)],
        )
        for _ in range(count - 1):
            nearest = nearest.minimum((points - points.take_along_dim(chosen[-1][..., None], 1)).square().sum(2))
            chosen.append(nearest.argmax(1, keepdim=True))
        centres = torch.cat(chosen, 1)
    return centres, torch.cdist(points, points.take_along_dim(centres[..., None], 1)).argmin(2)


class Classifier(torch.nn.Module):
    """The parameters of a `pcnn.models.Classifier`, computed with the given peer for each convolution."""

    def __init__(self, model, layers):
        super().__init__()
        self.model, self.layers = model, layers

    def forward(self, points, start=0):
        encoder = self.model.encoder
        features = torch.nn.functional.pad(points, (0, 1), value=1.0)
        for index, (block, layer) in enumerate(zip(encoder.blocks, self.layers, strict=True)):
            features = layer(points, points.shape[1] ** -0.5, features, block.conv.weight)
            features = block.norm(features.flatten(0, 1)).relu().view_as(features)
            if index < len(encoder.pools):
                centres, cells = farthest_points(points, encoder.pools[index].count)
                pooled = features.new_full((*centres.shape, features.shape[2]), -torch.inf)
                features = pooled.scatter_reduce(1, cells[..., None].expand_as(features), features, "amax")
                points = points.take_along_dim(centres[..., None], 1)
        return self.model.head(self.model.hidden(features.amax(1)))
