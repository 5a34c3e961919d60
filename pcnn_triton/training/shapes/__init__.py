"""What the tasks on whole shapes share: classifying, segmenting into parts, and estimating normals."""
