"""PCNN point-cloud convolution (Atzmon, Maron and Lipman, 2018): exact, sparse and deterministic."""

from pcnn_triton import models, nn
from pcnn_triton.cloud import Cloud
from pcnn_triton.convolution import conv
from pcnn_triton.curvature import mean_curvature
from pcnn_triton.extension import extend
from pcnn_triton.field import Field
from pcnn_triton.grid import Grid
from pcnn_triton.normals import estimate_normals
from pcnn_triton.pooling import farthest_points, pool, upsample
from pcnn_triton.prediction import Predictor, predict
from pcnn_triton.restriction import restrict
from pcnn_triton.spacing import suggest_sigma

__all__ = [
    "Cloud",
    "Field",
    "Grid",
    "Predictor",
    "conv",
    "estimate_normals",
    "extend",
    "farthest_points",
    "mean_curvature",
    "models",
    "nn",
    "pool",
    "predict",
    "restrict",
    "suggest_sigma",
    "upsample",
]
