"""Triangles from polygons, and points from triangles."""

from typing import NamedTuple

import numpy as np

from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.failures import FormatError


class SurfaceSample(NamedTuple):
    points: np.ndarray  # [count,3] float64
    normals: np.ndarray  # [count,3], of the faces, by the right-hand rule
    vertices: np.ndarray  # [count], the corner that weighs most in each point


def triangulate(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fans over the polygons `values[start : start + size]`. Points and lines give no triangles."""
    if (sizes == 3).all():
        return np.lib.stride_tricks.sliding_window_view(values, 3)[starts] if len(starts) else np.empty((0, 3))
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(starts, counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.stack([values.take(corner) for corner in (first, second, second + 1)], 1)


def fans(polygons: np.ndarray) -> np.ndarray:
    """`triangulate`, for [F,K] polygons of one size."""
    count, size = polygons.shape
    return polygons if size == 3 else triangulate(polygons.ravel(), size * np.arange(count), np.full(count, size))


def unfolded(points: np.ndarray, triangles: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The fans of polygons of these sizes, cut anew wherever a concave one's fan folds over itself."""
    if not len(triangles) or sizes.max() <= 3:
        return triangles
    faces = np.array(checked_faces(triangles, len(points)))
    counts = sizes[sizes > 2] - 2
    starts = np.cumsum(counts) - counts
    origins = points.take(faces[:, 0], 0)
    normals = np.cross(points.take(faces[:, 1], 0) - origins, points.take(faces[:, 2], 0) - origins)
    totals = np.add.reduceat(normals, starts)
    shares = np.einsum("ij,ij->i", normals, np.repeat(totals, counts, 0))
    for polygon in np.flatnonzero(np.minimum.reduceat(shares, starts) < -1e-9 * np.einsum("ij,ij->i", totals, totals)):
        fan = faces[starts[polygon] : starts[polygon] + counts[polygon]]
        corners = np.concatenate([fan[0, :2], fan[:, 2]])
        fan[:] = corners[_ears(points[corners] - points[corners[0]], totals[polygon])]
    return faces


def _ears(corners: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangles that cover a polygon, by cutting off convex corners that hold no other corner."""
    axis = int(abs(normal).argmax())
    flat = [complex(corner[axis - 2], corner[axis - 1] * np.sign(normal[axis])) for corner in corners.tolist()]

    def turn(a: int, b: int, c: int) -> float:
        return ((flat[b] - flat[a]).conjugate() * (flat[c] - flat[a])).imag

    def is_ear(a: int, b: int, c: int) -> bool:
        others = (other for other in left if flat[other] not in (flat[a], flat[b], flat[c]))
        return turn(a, b, c) > 0 and all(min(turn(a, b, p), turn(b, c, p), turn(c, a, p)) < 0 for p in others)

    left, triangles = list(range(len(flat))), []
    while len(left) > 2:
        candidates = [(left[index - 2], left[index - 1], left[index]) for index in range(len(left))]
        triangles.append(next((ear for ear in candidates if is_ear(*ear)), candidates[0]))  # none if it crosses itself
        left.remove(triangles[-1][1])
    return np.array(triangles)


def uncut(sizes: np.ndarray) -> tuple[str, ...]:
    """In words, what `triangulate` loses of polygons of these sizes."""
    return ("polygons (cut into triangles)",) if (sizes != 3).any() else ()


def checked_faces(faces: np.ndarray, vertex_count: int) -> np.ndarray | None:
    if not len(faces):
        return None
    faces = cast_if_exact(faces, np.int64) if faces.dtype.kind == "f" else faces.astype(np.int64, copy=False)
    if faces.dtype != np.int64 or faces.min() < 0 or faces.max() >= vertex_count:
        raise FormatError(f"a face refers to a vertex that is not among its {vertex_count:,}")
    return faces


def sample_surface(points: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator) -> SurfaceSample | None:
    """Points spread evenly by area, or None if there is none. Faces with a non-finite corner have no area."""
    with np.errstate(invalid="ignore", over="ignore"):
        origins = points.take(faces[:, 0], 0)
        sides = [points.take(faces[:, corner], 0) - origins for corner in (1, 2)]
        normals = np.cross(*sides)
        areas = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    areas[~np.isfinite(areas)] = 0
    totals = np.cumsum(areas)
    if not totals[-1] > 0:
        return None
    chosen = np.searchsorted(totals / totals[-1], rng.random(count), side="right")
    weights = rng.dirichlet(np.ones(3), count)
    sampled = origins[chosen] + (weights[:, 1:2] * sides[0][chosen] + weights[:, 2:] * sides[1][chosen])
    return SurfaceSample(sampled, normals[chosen] / areas[chosen, None], faces[chosen, weights.argmax(1)])
