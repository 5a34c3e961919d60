"""The paper's three networks, smaller residual ones that are more accurate, and PointNet as a baseline."""

from pcnn_triton.models.classifier import Classifier
from pcnn_triton.models.pointnet import PointNet
from pcnn_triton.models.residual import ResidualClassifier, ResidualSegmenter
from pcnn_triton.models.segmenter import NormalEstimator, Segmenter

__all__ = ["Classifier", "NormalEstimator", "PointNet", "ResidualClassifier", "ResidualSegmenter", "Segmenter"]
