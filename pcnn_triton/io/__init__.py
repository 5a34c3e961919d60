"""Reading and writing point clouds and meshes. Each format's library is imported when that format is first used."""

from pcnn_triton.io.extensions import READABLE, WRITABLE, check_writable, read, write
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import Units
from pcnn_triton.io.replacing import atomic

__all__ = ["READABLE", "WRITABLE", "PointFile", "Units", "atomic", "check_writable", "read", "write"]
