"""The shipped estimator of oriented normals, from points or faces. `estimator.estimate` shows its steps."""
