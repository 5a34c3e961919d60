"""Score `estimate_normals` and Open3D on closed shapes, and print the table of docs/normals.md.

python -m bench.normals_accuracy DATA [--points N...] [--picture PNG --drawn INDEX...]
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from bench import open3d_normals
from bench.report import markdown
from pcnn_triton import estimate_normals
from pcnn_triton.datasets import load
from pcnn_triton.training import pictures
from pcnn_triton.training.tasks.normals import errors

# For each point count and noise: the neighbours that Open3D tries, for the fit and for the tree. Without a tree,
# which takes most of its time, it has no 1 - cos.
SETTINGS = {
    (1024, 0): [(6, 6), (6, 10), (8, 8), (10, 10), (16, 10)],
    (1024, 0.01): [(8, 8), (10, 10), (12, 12), (16, 10), (16, 16)],
    (16384, 0): [(6, 10), (8, 8), (10, 10), (16, 16)],
    (16384, 0.01): [(30, 10), (30, 30), (45, 15), (70, 15)],
    (100_000, 0): [(6, None), (8, None), (10, None), (16, None)],
    (100_000, 0.0001): [(6, None), (8, None), (10, None), (16, None)],
    (100_000, 0.01): [(96, None), (144, None), (216, None)],
}
_WRONG = (214, 39, 40)


def theirs(points, truth, neighbours):
    """Cosines with the truth. Open3D has no outside, so it is given the better of its two signs."""
    cosines = np.vecdot(open3d_normals.estimate_normals(points, *neighbours), truth)
    return cosines * np.sign(cosines.mean())


def informed(points, truth, noise):
    """Cosines for an estimator that is told the other points' true places and normals: what the noise alone costs."""
    noisy = points + np.random.default_rng(0).normal(0, noise, points.shape)
    distances, nearest = KDTree(points).query(noisy, 96)
    likelihoods = np.exp(-0.5 * np.square(distances / noise)) * (nearest != np.arange(len(points))[:, None])
    means = np.einsum("ij,ijk->ik", likelihoods, truth[nearest])
    return np.vecdot(means, truth) / np.linalg.norm(means, axis=1).clip(1e-300)


def compare(shapes, count, noise):
    random = np.random.default_rng(0)
    cases = [(points[:count] + random.normal(0, noise, (count, 3)), truth[:count]) for points, truth in shapes]
    ours = [np.vecdot(estimate_normals(points), truth) for points, truth in cases]
    tries = [[theirs(*case, neighbours) for case in cases] for neighbours in SETTINGS[count, noise]]
    scores = np.array([np.mean(list(map(errors, found)), 0) for found in (ours, *tries)])
    (oriented, angle), (best_oriented, best_angle) = scores[0], scores[1:].min(0)
    row = [
        f"{count:,}",
        noise,
        f"**{oriented:.3f}**",
        f"{best_oriented:.3f}" if SETTINGS[count, noise][0][1] else "",
        f"**{angle:.1f}°**",
        f"{best_angle:.1f}°",
    ]
    return row, cases, {"ours": ours, "Open3D": tries[scores[1:, 0].argmin()]}


def draw(path, drawn, cases, found):
    panels = []
    for name, cosines in found.items():
        for index in drawn:
            (points, truth), is_wrong = cases[index], cosines[index] < 0
            shades = (140 + 80 * truth[:, 1:2]).repeat(3, 1)
            colours = np.where(is_wrong[:, None], _WRONG, shades).astype(np.uint8)
            panels.append(pictures.Panel(f"{name}: {is_wrong.mean():.1%} inward", points, colours))
    pictures.draw_clouds(path, panels, "y", len(drawn), inches=2.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz file of points and normals, or a folder of closed meshes")
    counts = sorted({count for count, _ in SETTINGS})
    parser.add_argument("--points", type=int, nargs="+", choices=counts, default=counts, help="only these rows")
    parser.add_argument("--picture", type=Path, help="of the first setting, with inward normals in red")
    parser.add_argument("--drawn", type=int, nargs="+", default=[0], help="the shapes in the picture, from 0")
    parser.add_argument("--overwrite", action="store_true", help="replace the picture if it exists")
    options = parser.parse_args()
    if options.picture:
        pictures.check_drawable(options.picture, options.overwrite)
    data = load(options.data, max_points=max(SETTINGS)[0], per_point="normals").train
    shapes = list(zip(np.split(data.points, data.ptr[1:-1]), np.split(data.normals, data.ptr[1:-1]), strict=True))
    fewest = np.diff(data.ptr).min()
    settings = [(count, noise) for count, noise in SETTINGS if count in options.points and count <= fewest]
    if not settings:
        parser.error(f"a shape has only {fewest:,} points")
    rows, cases, found = zip(*(compare(shapes, *setting) for setting in settings), strict=True)
    print(markdown(["points", "noise", "1 - cos, ours", "Open3D", "angle, ours", "Open3D"], rows))
    informed_error = np.mean([errors(informed(points[:16384], truth[:16384], 0.01))[0] for points, truth in shapes])
    print(f"\nTold the true surface, 1 - cos at 16,384 points with noise is {informed_error:.3f}.")
    if options.picture:
        draw(options.picture, options.drawn, cases[0], found[0])
