"""Score `resample`, `curvatures` and `denoise`, and print the tables of docs/surfaces.md.

python -m bench.surface_accuracy resample | smooth | real DATA
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree

import pcnn_triton as pcnn
from bench.curved_shapes import SHAPES, TUNING_SHAPES, curved
from bench.report import markdown

NOISE = 0.005
POINTS = 16_384
FILTER_SCALES = (2, 3, 5)  # PyMeshLab's default first
MESHES = (
    "pmp-library_fandisk_quads.off",
    "pmp-library_suzanne.obj",
    "stein_spot_low_resolution.obj",
    "trimesh_angle_block.STL",
    "trimesh_fuze_ascii.ply",
)
MESHLAB_MESHES = ("airplane.obj", "bone.ply", "bunny.obj", "cow.obj")
COLUMNS = ("error", "at creases", "at thin parts", "crease shift", "thin shift", "rounding", "shrinking")


def wave(points):
    return ((3 * points[:, 0]).sin() * (2 * points[:, 1]).cos() + points[:, 2] ** 2 / 2)[:, None]


def relative(found, truth):
    return float((found - truth).norm() / truth.norm())


def sampled(name, count, ratio):
    """`count` points whose density falls by `ratio` along x, and as many queries spread evenly."""
    points = curved(name, 3 * count).thinned(ratio).points[:count]
    return torch.tensor(points).float(), torch.tensor(curved(name, count, seed=5).points).float()


def resample_table():
    rows = []
    for name, ratio in (("sphere", 1), ("sphere", 10), ("torus", 10), ("peanut", 10), ("open hills", 10)):
        points, query = sampled(name, 8000, ratio)
        cloud = pcnn.Cloud(points, 2 * pcnn.suggest_sigma(points))
        found = [pcnn.upsample(wave(points), cloud, query)]
        found += [pcnn.resample(wave(points), cloud, query, degree) for degree in range(3)]
        title = name if ratio == 1 else f"{name}, density varying tenfold"
        rows.append([title, *(f"{relative(values, wave(query)):.2%}" for values in found)])
    return markdown(["surface", "`upsample`", "degree 0", "degree 1", "degree 2"], rows)


def smooth_table():
    rows = []
    for name in SHAPES:
        shape, up = curved(name), "z" if name == "open hills" else None
        clean, noisy = (
            pcnn.curvatures(at, pcnn.estimate_normals(at, up=up)) for at in (shape.points, shape.noisy(NOISE))
        )
        points, exact = torch.tensor(shape.points).float(), torch.tensor(shape.curvatures.mean(1)).abs()
        mean = pcnn.mean_curvature(pcnn.Cloud(points, pcnn.suggest_sigma(points)))
        errors = shape.curvature_error(clean), shape.curvature_error(noisy)
        left = shape.height(pcnn.denoise(shape.noisy(NOISE))) / NOISE
        title = f"{name} (tuned on)" if name in TUNING_SHAPES else name
        rows.append([title, *(f"{error:.1%}" for error in errors), f"{left:.2f}", f"{relative(mean, exact):.1%}"])
    return markdown(["shape", "`curvatures`", "with noise", "noise left by `denoise`", "`mean_curvature`"], rows)


class Truth:
    """Points on a real shape in the unit sphere. Their neighbours' normals show its creases and thin parts."""

    def __init__(self, points, normals, mesh=None):
        self.points, self.normals, self.mesh = points, normals, mesh
        near = KDTree(points).query(points, 16)[1]
        cosines = np.vecdot(normals[near], normals[:, None])
        other = near[np.arange(len(near)), cosines.argmin(1)]
        is_convex = np.vecdot(points[other] - points, normals[other] - normals) > 0
        self.is_thin = (cosines.min(1) < -0.5) & is_convex
        self.is_crease = (cosines.min(1) >= -0.5) & (cosines.min(1) < 0.7)
        self.rounding_side = np.where(is_convex, -1, 1)

    def scores(self, found):
        """Sums and counts, in units of the noise, for each of `COLUMNS`."""
        shifts = np.vecdot(found - self.points, self.normals) / NOISE
        heights = shifts if self.mesh is None else self.mesh.heights(found) / NOISE
        parts = [heights**2, heights[self.is_crease] ** 2, heights[self.is_thin] ** 2]
        for outward in (shifts, heights):
            parts += [(outward * self.rounding_side)[self.is_crease], -outward[self.is_thin]]
        return np.array([[part.sum(), len(part)] for part in parts])


class Mesh:
    def __init__(self, vertices, faces):
        import open3d

        self._scene = open3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(vertices.astype(np.float32), faces.astype(np.uint32))

    def nearest(self, points):
        """The nearest points of the surface, and their faces' normals."""
        found = self._scene.compute_closest_points(points.astype(np.float32))
        return found["points"].numpy(), found["primitive_normals"].numpy()

    def heights(self, points):
        """Distances, which are negative inside."""
        nearest, normals = self.nearest(points)
        return np.copysign(np.linalg.norm(points - nearest, axis=1), np.vecdot(points - nearest, normals))


def mesh_truth(path):
    file = pcnn.io.read(path)
    vertices = file.points - (file.points.min(0) + file.points.max(0)) / 2
    vertices /= np.linalg.norm(vertices, axis=1).max()
    sample = pcnn.io.PointFile(vertices, faces=file.faces).sample_surface(POINTS, np.random.default_rng(0))
    return Truth(sample.points, sample.normals, Mesh(vertices, file.faces))


def method_scores(truth):
    from bench.meshlab_mls import project

    noisy = truth.points + np.random.default_rng(1).normal(0, NOISE, truth.points.shape)
    found = {"`denoise`": truth.scores(pcnn.denoise(noisy))}
    for method in ("apss", "rimls"):
        tried = [truth.scores(project(noisy, method, scale)) for scale in FILTER_SCALES]
        found[f"{method.upper()}, default"] = tried[0]
        found[f"{method.upper()}, best"] = min(tried, key=lambda scores: scores[0, 0])
    if truth.mesh:
        found["the mesh's nearest point"] = truth.scores(truth.mesh.nearest(noisy)[0])
    return found


def real_table(title, truths, columns):
    each, rows = [method_scores(truth) for truth in truths], []
    for method in each[0]:
        sums, counts = sum(scores[method] for scores in each).T
        means = sums / counts
        rows.append([method, *(f"{cell:z.2f}" for cell in [*means[:3] ** 0.5, *means[3 : len(columns)]])])
    return markdown([f"{len(truths)} {title}", *columns], rows)


def real_tables(data):
    import pymeshlab

    samples = Path(pymeshlab.__file__).parent / "tests" / "sample_meshes"
    paths = [data / "formats" / name for name in MESHES] + [samples / name for name in MESHLAB_MESHES]
    stored = np.load(data / "normals_eval.npz")
    pairs = zip(stored["points"].astype(float), stored["normals"].astype(float), strict=True)
    meshes = real_table("meshes", [mesh_truth(path) for path in paths], COLUMNS)
    return f"{meshes}\n\n{real_table('shapes', [Truth(*pair) for pair in pairs], COLUMNS[:5])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("resample", "smooth", "real"))
    parser.add_argument("data", type=Path, nargs="?", help="the folder with normals_eval.npz and formats/")
    options = parser.parse_args()
    if options.table == "real" and options.data is None:
        parser.error("the real shapes need DATA")
    tables = {"resample": resample_table, "smooth": smooth_table, "real": lambda: real_tables(options.data)}
    print(tables[options.table]())


if __name__ == "__main__":
    main()
