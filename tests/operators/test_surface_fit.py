"""The fit behind `curvatures` and `denoise`."""

import functools

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bench.curved_shapes import SHAPES, Curved, curved
from pcnn_triton.errors import InputError
from pcnn_triton.operators.surface.fit import fit_surface

pytestmark = pytest.mark.usefixtures("numba_backend")  # guards the kernels' buffers
shape_of = functools.cache(curved)
NOISE = 0.005


def plate(thickness, count=12_000):
    random = np.random.default_rng(0)
    sides = random.choice([-1.0, 1.0], count)
    points = np.column_stack([random.uniform(-1, 1, (count, 2)), sides * thickness / 2])
    return Curved(points, sides[:, None] * [0, 0, 1], np.zeros((count, 2)))


def cube(count=20_000):
    random = np.random.default_rng(0)
    normals = np.eye(3)[random.integers(3, size=count)] * random.choice([-1, 1], (count, 1))
    return Curved(np.where(normals, normals, random.uniform(-1, 1, (count, 3))) * 0.7, normals, np.zeros((count, 2)))


def degrees(normals, truth):
    return np.degrees(np.arccos(np.abs((normals * truth).sum(1)).clip(0, 1)))


@pytest.mark.parametrize("name", SHAPES)
def test_clean_shapes_keep_their_points_and_give_their_curvatures(name):
    shape = shape_of(name)
    fit = fit_surface(shape.points, shape.normals)
    assert shape.curvature_error(fit.curvatures) < 0.03
    assert np.abs(fit.points - shape.points).max() < 1e-5 and degrees(fit.normals, shape.normals).mean() < 0.05
    assert (fit.curvatures[:, 0] >= fit.curvatures[:, 1]).all() and not fit.is_stray.any()


@pytest.mark.parametrize("name", SHAPES)
def test_noisy_shapes(name):
    shape = shape_of(name)
    fit = fit_surface(shape.noisy(NOISE), shape.normals)
    assert shape.curvature_error(fit.curvatures) < 0.12 and shape.height(fit.points) < 0.3 * NOISE
    assert np.median(fit.noise) == pytest.approx(NOISE, rel=0.15) and fit.is_stray.mean() < 0.002
    assert ((fit.normals * shape.normals).sum(1) > 0).all()


def test_the_scale_follows_the_density_and_the_noise():
    shape = shape_of("torus", 50_000).thinned(10)
    is_left = shape.points[:, 0] < 0
    scale = fit_surface(shape.points).scale
    assert np.median(scale[~is_left]) > 1.5 * np.median(scale[is_left])
    fit = fit_surface(np.where(is_left[:, None], shape.noisy(NOISE), shape.points))
    assert np.median(fit.scale[is_left]) > 2 * np.median(scale[is_left])
    assert np.median(fit.noise[~is_left]) < 0.05 * NOISE < 0.8 * NOISE < np.median(fit.noise[is_left])


def test_noise_far_above_the_spacing():
    shape = shape_of("sphere", 60_000)
    assert shape.height(fit_surface(shape.noisy(0.03)).points) < 0.3 * 0.03


@pytest.mark.parametrize("scale", [0.04, 0.08])
@pytest.mark.parametrize("is_oriented", [False, True])
def test_a_given_scale_is_used_everywhere(scale, is_oriented):
    shape = shape_of("torus", 50_000).thinned(4)
    fit = fit_surface(shape.noisy(NOISE), shape.normals if is_oriented else None, scale)
    assert np.quantile(fit.scale, [0, 0.99]) == pytest.approx(scale, rel=1e-3)
    assert shape.height(fit.points) < 0.35 * NOISE and degrees(fit.normals, shape.normals).mean() < 2


def test_too_small_a_scale_is_widened():
    shape = shape_of("torus")
    assert shape.curvature_error(fit_surface(shape.points, shape.normals, 1e-9).curvatures) < 0.03


def test_creases_stay_sharp():
    shape = cube()
    near_edge = np.sort(np.abs(shape.points), 1)[:, 1] > 0.7 - 0.03
    assert np.abs(fit_surface(shape.points).points - shape.points).max() < 1e-6
    fit = fit_surface(shape.noisy(0.003))
    heights = ((fit.points - shape.points) * shape.normals).sum(1)
    assert heights.std() < 0.2 * 0.003 and abs(heights[near_edge].mean()) < 0.15 * 0.003
    assert np.median(degrees(fit.normals, shape.normals)[near_edge]) < 5


@pytest.mark.parametrize("thickness", [0.015, 0.04])
def test_normals_keep_the_faces_of_a_plate_apart(thickness):
    shape = plate(thickness)
    rough = shape.normals + np.random.default_rng(3).normal(0, 0.2, shape.normals.shape)
    fit = fit_surface(shape.noisy(0.003), find_normals=lambda: 5 * rough)
    assert shape.height(fit.points) < 0.2 * 0.003
    assert 2 * (fit.points * shape.normals).sum(1).mean() == pytest.approx(thickness, rel=0.01)


def test_without_normals_a_clean_plate_is_left_alone():
    shape = plate(0.03)
    assert shape.height(fit_surface(shape.points).points) < 1e-4


def test_normals_are_sought_only_where_faces_could_mix():
    for points in (shape_of("bumpy ball").noisy(NOISE), cube().points):
        fit_surface(points, find_normals=lambda: pytest.fail("it is smooth, or clean"))
    shape = cube()
    fit = fit_surface(shape.noisy(NOISE), find_normals=lambda: shape.normals)
    assert ((fit.normals * shape.normals).sum(1) > 0).mean() > 0.99


def test_a_few_wrong_or_unknown_normals_do_no_harm():
    shape = shape_of("torus")
    normals = shape.normals.copy()
    normals[:50], normals[50:100], normals[100:150] = -normals[:50], np.nan, 0
    fit = fit_surface(shape.noisy(NOISE), normals)
    assert degrees(fit.normals, shape.normals)[:150].mean() < 5 and np.isfinite(fit.curvatures).all()
    assert shape.height(fit.points) < 0.3 * NOISE


@pytest.mark.parametrize("count", [200, 2000])
def test_strays_are_marked_stay_put_and_take_no_part(count):
    shape = shape_of("peanut")
    strays = np.random.default_rng(4).uniform(-1.4, 1.4, (count, 3))
    strays[0] = 1e30
    points = np.concatenate([shape.noisy(NOISE), strays])
    fit = fit_surface(points)
    is_far = KDTree(shape.points).query(strays)[0] > 0.1
    assert fit.is_stray[20_000:][is_far].mean() > 0.95 and fit.is_stray[:20_000].mean() < 0.001
    assert np.array_equal(fit.points[fit.is_stray], points[fit.is_stray]) and np.isfinite(fit.curvatures).all()
    assert shape.height(fit.points[:20_000]) < 0.3 * NOISE
    assert not fit_surface(points, finds_strays=False).is_stray.any()


@pytest.mark.parametrize("options", [{}, {"finds_strays": False}, {"scale": 0.08}])
@pytest.mark.parametrize(("count", "distance"), [(5, 30), (5, 5e6), (15, 1e3), (60, 1e5)])
def test_a_far_clump_does_not_spoil_the_rest(count, distance, options):
    shape = shape_of("peanut", 6000)
    clump = np.random.default_rng(0).random((count, 3)) * [1, 1, 0] * 0.02 * count**0.5 + [distance, distance, 0]
    alone = fit_surface(shape.noisy(NOISE), **options)
    fit = fit_surface(np.concatenate([shape.noisy(NOISE), clump]), **options)
    assert shape.height(fit.points[:6000]) < 1.15 * shape.height(alone.points)
    assert fit.is_stray[6000:].all() == (count == 5 and "finds_strays" not in options)


def test_a_sparse_part_of_a_surface_is_no_stray():
    shape = shape_of("open hills", 100_000).thinned(300)
    assert fit_surface(shape.points).is_stray.mean() < 0.001


def test_a_bush_on_quiet_ground_is_not_taken_for_noise():
    random = np.random.default_rng(0)
    ground = np.column_stack([random.uniform(-2, 2, (20_000, 2)), random.normal(0, 0.002, 20_000)])
    bush = random.uniform([-0.7, -0.7, 0.3], [0.7, 0.7, 0.45], (6000, 3))
    fit = fit_surface(np.concatenate([ground, bush]))
    assert np.linalg.norm(fit.points[20_000:] - bush, axis=1).mean() < 0.002
    assert fit.points[:20_000, 2].std() < 0.3 * 0.002


def test_scan_lines_far_apart_still_give_their_surface():
    random = np.random.default_rng(0)
    x, y = np.meshgrid(np.arange(1000) / 500, np.arange(20) / 25)
    points = np.stack([x.ravel(), y.ravel(), random.normal(0, 5e-4, x.size)], 1)
    fit = fit_surface(points)
    assert degrees(fit.normals, np.array([0, 0, 1])).mean() < 1 and fit.points[:, 2].std() < 0.3 * 5e-4


def test_order_threads_copies_and_bad_rows_change_nothing():
    points = shape_of("ellipsoid").noisy(NOISE)[:5000]
    expected = fit_surface(points)
    order = np.random.default_rng(0).permutation(np.arange(15_000) % 5000)
    bad = np.array([[np.nan, 0, 0], [1, np.inf, 2]])
    threads = torch.get_num_threads()
    torch.set_num_threads(threads % 3 + 1)
    try:
        fit = fit_surface(np.concatenate([bad, points[order]]))
    finally:
        torch.set_num_threads(threads)
    for actual, wanted in zip(fit, expected, strict=True):
        assert np.allclose(actual[2:], wanted[order], rtol=1e-4, atol=1e-6)
    assert np.array_equal(fit.points[:2], bad, equal_nan=True) and np.isnan(fit.curvatures[:2]).all()


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e12, 0), (10, 5e6)])
def test_any_unit_place_and_heading(unit, origin):
    shape, turn = shape_of("torus"), Rotation.from_rotvec([1, 2, 3])
    fit = fit_surface(turn.apply(shape.noisy(NOISE)) * unit + origin, turn.apply(shape.normals))
    assert shape.curvature_error(fit.curvatures * unit) < 0.04
    assert shape.height(turn.inv().apply((fit.points - origin) / unit)) < 0.2 * NOISE


@pytest.mark.parametrize("scale", [None, 0.1, 1e30])
@pytest.mark.parametrize("name", ["three", "seventeen", "line", "grid", "fog", "two clumps"])
def test_clouds_that_are_hardly_surfaces_give_finite_answers(name, scale):
    random = np.random.default_rng(0)
    points = {
        "three": np.eye(3),
        "seventeen": random.random((17, 3)),
        "line": np.arange(300.0)[:, None] * [1, 2, 3],
        "grid": np.stack(np.meshgrid(np.arange(32.0), np.arange(32.0), [0.0]), -1).reshape(-1, 3),
        "fog": random.random((3000, 3)),
        "two clumps": random.random((400, 3)) + 1e7 * (np.arange(400) % 8 == 0)[:, None],
    }[name]
    fit = fit_surface(points, scale=scale)
    assert all(np.isfinite(values).all() for values in fit)
    assert np.allclose(np.linalg.norm(fit.normals, axis=1), 1, atol=1e-4)
    if name in ("three", "line", "grid") or (name == "fog" and scale is None):
        assert np.abs(fit.points - points).max() < 1e-3


def test_too_few_points():
    with pytest.raises(InputError, match="at least 3 distinct finite points, but got 2"):
        fit_surface(np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [np.nan, 0, 0]]))
