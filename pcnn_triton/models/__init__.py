"""The paper's three networks, smaller residual ones that are more accurate, one for scenes, and PointNet."""

from pcnn_triton.models.classifier import Classifier
from pcnn_triton.models.pointnet import PointNet
from pcnn_triton.models.residual import ResidualClassifier, ResidualSegmenter
from pcnn_triton.models.scene import SceneSegmenter
from pcnn_triton.models.segmenter import NormalEstimator, Segmenter

__all__ = [
    "Classifier",
    "NormalEstimator",
    "PointNet",
    "ResidualClassifier",
    "ResidualSegmenter",
    "SceneSegmenter",
    "Segmenter",
]
