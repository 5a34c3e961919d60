"""Which rows of a cloud are its shape, and which are placeholders or strays that would move and shrink it."""

import numpy as np

from pcnn_triton._common.equal_rows import group_rows

_PILE_ROWS, _PILE_SHARE = 16, 0.01  # copies of one position, from which it may be a placeholder
_ON_SURFACE = 0.25  # of the median distance to the other points, within which one of them must lie
_PADDING_SHARE = 0.05  # of the rows, from which copies of a real point are padding
_USUAL_COPIES = 4  # times the median, for clouds that repeat every point
_CHASM = 20  # a leap in distance, beyond which even a large share of the rows is no part of the shape
_BODY = 0.9  # the share of the rows that lie within the shape's radius
_ATTACHED, _NEAR = 1.5, 2  # in radii
_PIECE_ROWS, _PIECE_SHARE = 4, 0.01  # the share for each radius of distance, from which a group is a piece of the shape


def shape_rows(points: np.ndarray) -> np.ndarray:
    """The numbers of the rows of `[N,3]` float64 points that are finite, and neither placeholders nor strays."""
    axes, rows = np.ascontiguousarray(points.T), np.arange(len(points))  # long rows are reduced far faster
    with np.errstate(over="ignore", invalid="ignore"):
        for find in (_not_finite, _placeholders, _strays):
            if len(rows) and (is_out := find(axes)).any():
                axes, rows = axes.compress(~is_out, 1), rows[~is_out]
    return rows


def _not_finite(axes: np.ndarray) -> np.ndarray:
    return ~np.isfinite(axes).all(0)


def _placeholders(axes: np.ndarray) -> np.ndarray:
    """One position many times over, as padding and a depth camera's misses are. At the origin, twice is enough."""
    keys = axes[0] + axes[1] * 2**0.5 + axes[2] * np.pi
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return np.zeros(len(keys), bool)
    positions, counts = np.unique(ordered, return_counts=True)
    usual = np.sort(counts)[(len(counts) - 1) // 2]
    piles = positions[counts >= max(_PILE_ROWS, _PILE_SHARE * len(keys), _USUAL_COPIES * usual)]
    is_origin = ~axes.any(0)
    is_out = is_origin & (is_origin.sum() >= 2 * usual)
    others = axes.compress(~np.isin(keys, piles), 1)
    for pile in piles if others.size else ():
        copies = np.flatnonzero(keys == pile)
        distances = np.linalg.norm(others - axes[:, copies[:1]], axis=0)
        if not distances.min() < _ON_SURFACE * np.median(distances):
            is_out[copies] = True
        elif len(copies) >= _PADDING_SHARE * len(keys):
            is_out[copies[1:]] = True
    return is_out


def _strays(axes: np.ndarray) -> np.ndarray:
    middle = axes.shape[1] // 2
    offsets = axes - np.partition(axes, middle)[:, middle, None]
    distances = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
    ordered = np.sort(distances)
    # Heights of -9999 that stand for no data may be almost half of the rows.
    inner, outer = ordered[middle:-1], ordered[middle + 1 :]
    edge = inner[(outer > _CHASM * inner) & (inner > 0)].min(initial=ordered[-1])
    radius = ordered[int(_BODY * (np.searchsorted(ordered, edge, "right") - 1))]
    is_out = distances > edge
    if edge > _NEAR * radius > 0:
        outskirts = np.flatnonzero((distances > radius) & ~is_out)
        is_out[outskirts] = _detached(offsets[:, outskirts].T / radius, distances[outskirts] / radius, len(distances))
    return is_out


def _detached(offsets: np.ndarray, distances: np.ndarray, total: int) -> np.ndarray:
    """Small groups far out, which no chain of steps of up to a radius joins to the body. Lengths are in radii."""
    from scipy.spatial import KDTree  # slow to import

    # Cells stand for their points, so that the pairs stay few.
    cells = np.rint(4 * offsets) / 4
    first, members = group_rows(cells)
    groups = linked_groups(len(first), KDTree(cells[first]).query_pairs(1, output_type="ndarray"))[members]
    sizes, nearest = np.bincount(groups), np.full(groups.max() + 1, np.inf)
    np.minimum.at(nearest, groups, distances)
    is_piece = (nearest <= _ATTACHED) | (sizes >= np.maximum(_PIECE_SHARE * total * nearest, _PIECE_ROWS))
    return ~is_piece[groups] & (distances > _NEAR)


def linked_groups(count: int, pairs: np.ndarray) -> np.ndarray:
    """A group number for each of `count` things, which the `[E,2]` pairs join."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]
