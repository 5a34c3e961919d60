"""The peer for denoising: PyMeshLab's moving least squares, on its own plane-fit normals."""

import numpy as np
import pymeshlab

NEIGHBOURS = 16


def project(points, method="apss", filter_scale=2.0, normals=None):
    """`method` is "apss", which fits spheres, or "rimls", which keeps creases. 2 is PyMeshLab's default scale."""
    meshes = pymeshlab.MeshSet()
    meshes.add_mesh(pymeshlab.Mesh(points) if normals is None else pymeshlab.Mesh(points, v_normals_matrix=normals))
    if normals is None:
        meshes.compute_normal_for_point_clouds(k=NEIGHBOURS)
    # The projection crashes without these radii, or if the points that move are the ones that define the surface.
    meshes.compute_custom_radius_scalar_attribute_per_vertex()
    meshes.add_mesh(pymeshlab.Mesh(points))
    meshes.apply_filter(f"compute_mls_projection_{method}", controlmesh=0, proxymesh=1, filterscale=filter_scale)
    moved = meshes.current_mesh().vertex_matrix()
    return np.where(np.isfinite(moved), moved, points)  # a point whose projection fails stays where it was
