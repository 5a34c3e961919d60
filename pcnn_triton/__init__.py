"""PCNN point-cloud convolution (Atzmon, Maron and Lipman, 2018): exact, sparse and deterministic."""

import importlib
import sys
from typing import TYPE_CHECKING

from pcnn_triton import models, nn
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.convolution import conv
from pcnn_triton.operators.curvature import mean_curvature
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.field import Field
from pcnn_triton.operators.fitting import resample
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.pooling import farthest_points, pool, upsample
from pcnn_triton.operators.restriction import restrict
from pcnn_triton.operators.spacing import suggest_sigma
from pcnn_triton.operators.voxels import voxel_pool

if TYPE_CHECKING:
    from pcnn_triton.surfaces import curvatures, denoise
    from pcnn_triton.training.estimation import estimate_normals
    from pcnn_triton.training.prediction import Predictor, predict

__all__ = [
    "Cloud",
    "Field",
    "Grid",
    "Predictor",
    "conv",
    "curvatures",
    "denoise",
    "estimate_normals",
    "extend",
    "farthest_points",
    "mean_curvature",
    "models",
    "nn",
    "pool",
    "predict",
    "resample",
    "restrict",
    "suggest_sigma",
    "upsample",
    "voxel_pool",
]

# Files, training and the estimator load on first use.
_LAZY_NAMES = {
    "curvatures": "surfaces",
    "denoise": "surfaces",
    "estimate_normals": "training.estimation",
    "Predictor": "training.prediction",
    "predict": "training.prediction",
}
_LAZY_MODULES = ("datasets", "errors", "io")

# Clouds and layers that version 0.2 pickled name their classes under these paths.
for _name in ("cloud", "grid", "layout"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[f"{__name__}.operators.{_name}"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _LAZY_NAMES:
            return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_NAMES, *_LAZY_MODULES})
