"""What the scene task is made of: its plan, its crops, labelling tile by tile, its scores and its pictures."""
