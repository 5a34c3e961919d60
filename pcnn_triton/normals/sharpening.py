"""Improve on the network's directions where the points allow it: on a smooth surface, and on a mesh's flat faces."""

import numpy as np

from pcnn_triton.backends.normal_kernels import Facets
from pcnn_triton.normals.pieces import PIECE, pieces
from pcnn_triton.operators.surface.fit import fit_surface

_DENSE = 8192  # points; with fewer, a surface is seldom smooth over more of them than the network sees
_PIECE = 4 * PIECE  # points, for which the fit needs as much memory as the network does for one of its pieces
_DISPUTED = 0.15  # radians between the network and the fit, at which each counts by half
_LATTICE = 0.1  # the share of points with equally far neighbours; at random it is 0.03
_CHANCE = 0.05  # the share of points on facets that proves nothing
_ALIKE = 0.96  # the cosine between a facet's normal and the network's
_MOSTLY = 0.8  # the share of facets that must be so alike
_FACETED = 0.9  # the share of points on facets that leaves the fit nothing to do


def sharpen(points: np.ndarray, normals: np.ndarray, facets: Facets) -> np.ndarray:
    """For distinct points in spatial order, whose normals have their final signs."""
    is_exact = _on_true_facets(normals, facets)
    sharper = normals
    if len(points) >= _DENSE and is_exact.mean() < _FACETED:
        sharper = _towards(normals, _fitted_normals(points, normals))
    if not is_exact.any():
        return sharper
    sides = np.copysign(1, _dot(facets.normals, normals.take(facets.leaders, 0)))
    return np.where(is_exact[:, None], facets.normals * sides[:, None], sharper)


def _fitted_normals(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    fitted = np.empty_like(normals)
    for own, around in pieces(points, _PIECE):
        seen = np.r_[own, around]
        fit = fit_surface(points.take(seen, 0), normals.take(seen, 0), finds_strays=False)
        fitted[own] = fit.normals[: own.stop - own.start]
    return fitted


def _on_true_facets(normals: np.ndarray, facets: Facets) -> np.ndarray:
    """Scans have exact planes too, which are no surface: a lattice's layers, and fans of rays across the surface."""
    is_exact = _dot(facets.normals, facets.normals) > 0
    is_alike = np.abs(_dot(facets.normals, normals)) > _ALIKE
    is_from_mesh = is_exact.mean() > _CHANCE and is_alike.sum() > _MOSTLY * is_exact.sum()
    return is_exact & (is_from_mesh and facets.has_tie.mean() < _LATTICE)


def _towards(normals: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The fit averages more noise away, and the network knows creases and thin parts, where the two differ most."""
    steps = np.nan_to_num(fitted - normals)
    blend = normals + steps / (1 + _dot(steps, steps) / _DISPUTED**2)[:, None]
    return blend / np.sqrt(_dot(blend, blend))[:, None]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)  # faster than `np.vecdot` on rows of three
