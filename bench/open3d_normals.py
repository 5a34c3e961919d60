"""The peer for normals: Open3D's plane fits, oriented along a spanning tree.

python -m bench.open3d_normals SCAN OUT
"""

import gc
import sys

if __name__ == "__main__":  # as `pcnn` does while it imports
    gc.disable()

import numpy as np
import open3d

NEIGHBOURS = 10


def add_normals(cloud, fitted=NEIGHBOURS, linked=NEIGHBOURS):
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(fitted))
    if linked:
        cloud.orient_normals_consistent_tangent_plane(linked)
    return cloud


def estimate_normals(points, fitted=NEIGHBOURS, linked=NEIGHBOURS):
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    return np.array(add_normals(cloud, fitted, linked).normals)


if __name__ == "__main__":
    gc.freeze()
    open3d.io.write_point_cloud(sys.argv[2], add_normals(open3d.io.read_point_cloud(sys.argv[1])))
