"""The tasks by name."""

from pcnn_triton.training.classify import Classify
from pcnn_triton.training.normals import Normals
from pcnn_triton.training.segment import Segment
from pcnn_triton.training.task import Task

TASKS: dict[str, type[Task]] = {Classify.name: Classify, Segment.name: Segment, Normals.name: Normals}
