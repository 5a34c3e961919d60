"""Count the serial steps of the farthest-point kernel for large clouds, without running it. A test holds this to it."""

import numpy as np

import pcnn_triton as pcnn
from pcnn_triton_kernels import farthest_points


def count_steps(points, count):
    """One step chooses each centre, and one more updates each `_STEP` points of every tile that it may change."""
    cloud = pcnn.Cloud(points.cpu(), 1.0, backend="torch", check=False)
    order, size = cloud.tiling.order.numpy(), farthest_points.tiled_shape(len(points), 4)[1]
    tiles = [part.numpy().T for part in points.cpu()[order].split(size)]
    low, high = (np.stack([bound(tile, 1) for tile in tiles], 1) for bound in (np.min, np.max))
    nearest, most = [np.full(tile.shape[1], np.inf, np.float32) for tile in tiles], np.full(len(tiles), np.inf)
    steps = count
    for number, centre in enumerate(points.cpu()[pcnn.farthest_points(cloud, count, 0)].numpy()[:, :, None]):
        gaps = np.maximum(np.maximum(low - centre, centre - high), 0)
        for tile in np.flatnonzero(np.square(gaps).sum(0) < most) if number else range(len(tiles)):
            np.minimum(nearest[tile], np.square(tiles[tile] - centre).sum(0), out=nearest[tile])
            most[tile] = nearest[tile].max()
            steps += -(-len(nearest[tile]) // farthest_points._STEP)
    return steps
