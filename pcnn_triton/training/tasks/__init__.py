"""The table of tasks. Those with one name differ in their presets, and the first is the default."""

import json

from pcnn_triton.errors import InputError
from pcnn_triton.training.config import FORMAT
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.task import Task
from pcnn_triton.training.tasks.classify import Classify
from pcnn_triton.training.tasks.normals import PaperNormals, PyramidNormals
from pcnn_triton.training.tasks.scene import Scene
from pcnn_triton.training.tasks.segment import Segment

TASKS: tuple[type[Task], ...] = (Classify, Segment, PyramidNormals, PaperNormals, Scene)


def find_task(name: str, preset: str | None) -> tuple[type[Task], str]:
    kinds = {each: kind for kind in TASKS if kind.name == name for each in kind.presets}
    preset = preset or next(iter(kinds))
    if preset not in kinds:
        raise InputError(f"{name} has no preset {preset!r}; choose from {', '.join(kinds)}")
    return kinds[preset], preset


def read_task(folder: RunFolder) -> Task:
    if not folder.config.is_file():
        raise InputError(f"{folder.path} is not a run folder: it has no {folder.config.name}")
    try:
        fields = json.loads(folder.config.read_text(encoding="utf-8"))
        if (found := fields["format"]) not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {found!r} and this version reads up to {FORMAT}; upgrade pcnn-triton")
        for kind in TASKS:
            if kind.name == fields["task"] and fields["network"] in kind.networks():
                return kind(kind.config_type.from_fields(fields), folder)
        raise ValueError(f"this version has no {fields['task']} network {fields['network']!r}")
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot use {folder.config}: {cause}") from error
