"""The paper's three networks."""

from pcnn_triton.models.classifier import Classifier
from pcnn_triton.models.segmenter import NormalEstimator, Segmenter

__all__ = ["Classifier", "NormalEstimator", "Segmenter"]
