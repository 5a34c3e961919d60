"""A mesh's normals, which its faces give exactly."""

import numpy as np

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton._common.groups import group_sums
from pcnn_triton.backends.normal_kernels import Links
from pcnn_triton.normals.rooms import find_hosts, inward_signs
from pcnn_triton.normals.signs import signed_regions

_CERTAIN = 10.0  # log-odds
_CLOSED = 0.1  # the most that a closed shell's holes may show of its area, from any side
_CANCELLED = 1e-6


def vertex_normals(
    points: np.ndarray, faces: np.ndarray, up: np.ndarray | None = None, inside: bool = False
) -> np.ndarray:
    """`[N,3]` float32 means of the faces at each vertex, by area and angle. NaN where a vertex has no such mean."""
    faces = faces[np.isfinite(points).all(1)[faces].all(1)]
    corners = points[faces] - points[faces[:1, 0]]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])  # vectors, of twice the length
    has_area = areas.any(1)
    faces, corners, areas = faces[has_area], corners[has_area], areas[has_area]
    normals = np.full(points.shape, np.nan, np.float32)
    if not len(faces):
        return normals

    areas *= _face_signs(group_rows(points)[1][faces], corners, areas, up, inside)[:, None]
    sizes = np.linalg.norm(areas, axis=1, keepdims=True)
    angles = np.arctan2(sizes, np.vecdot(np.roll(corners, 1, 1) - corners, np.roll(corners, 2, 1) - corners))
    shares = (angles[:, :, None] * np.hstack([areas, sizes])[:, None]).reshape(-1, 4)
    sums, most = np.split(group_sums(shares, faces.ravel(), len(points)), [3], 1)
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return np.divide(sums, lengths, out=normals, where=lengths > _CANCELLED * most)


def _face_signs(
    faces: np.ndarray, corners: np.ndarray, areas: np.ndarray, up: np.ndarray | None, inside: bool
) -> np.ndarray:
    """±1 for each face. In `faces`, vertices at one place have one number."""
    # A two-sided surface lists each face twice, and the two would cancel.
    first, copies = group_rows(np.sort(faces, 1))
    signs = _shell_signs(faces[first], corners[first].mean(1), areas[first], up, inside)
    return signs[copies] * np.sign(np.vecdot(areas, areas[first[copies]]))


def _shell_signs(
    faces: np.ndarray, centres: np.ndarray, areas: np.ndarray, up: np.ndarray | None, inside: bool
) -> np.ndarray:
    """Faces that share edges form a shell with one side: the one most are wound to, unless that is its inside."""
    signs, shells = signed_regions(_agreements(faces), np.zeros(len(faces)))
    sizes = np.linalg.norm(areas, axis=1)
    signs = np.where(group_sums(signs * sizes, shells)[shells] < 0, -signs, signs)
    areas = areas * signs[:, None]
    if inside:
        return signs * inward_signs(centres, areas, shells)[shells]
    holes, shell_sizes = group_sums(areas, shells), group_sums(sizes, shells)
    is_closed = np.linalg.norm(holes, axis=1) < _CLOSED * shell_sizes
    middles = group_sums(centres * sizes[:, None], shells) / shell_sizes[:, None]
    volumes = np.where(is_closed, group_sums(np.vecdot(centres - middles[shells], areas), shells), 0)

    # A closed shell within one of the opposite volume is a cavity, and turns only if that one does.
    hosts = volumes[find_hosts(centres, shells, np.abs(volumes))]
    is_turned = np.where(volumes * hosts < 0, hosts, volumes) < 0
    if up is not None and holes[~is_closed].sum(0) @ up < 0:
        is_turned |= ~is_closed
    return np.where(is_turned[shells], -signs, signs)


def _agreements(faces: np.ndarray) -> Links:
    """Links across the edges that have two faces, which are wound alike if they run along it opposite ways."""
    starts, ends = faces.ravel(), np.roll(faces, -1, 1).ravel()
    edges = np.minimum(starts, ends) * (faces.max() + 1) + np.maximum(starts, ends)
    order = np.argsort(edges)
    runs = np.flatnonzero(np.diff(edges[order], prepend=-1, append=-1))
    pairs = runs[:-1][np.diff(runs) == 2]
    one, other = order[pairs], order[pairs + 1]
    odds = np.where(starts[one] == ends[other], _CERTAIN, -_CERTAIN)
    return Links(one // 3, other // 3, odds)
