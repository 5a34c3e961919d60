"""Generated shapes, whose classes and normals are known exactly."""
