"""The tasks by name."""

from pcnn_triton.training.tasks.classify import Classify
from pcnn_triton.training.tasks.normals import Normals
from pcnn_triton.training.tasks.segment import Segment
from pcnn_triton.training.tasks.task import Task

TASKS: dict[str, type[Task]] = {Classify.name: Classify, Segment.name: Segment, Normals.name: Normals}
