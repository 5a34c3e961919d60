"""The baseline without convolutions."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.models.blocks import Pointwise
from pcnn_triton.models.inputs import Inputs


class PointNet(nn.Module):
    """Plain PointNet (Qi et al., 2017), without the learned transforms: pointwise layers and a global maximum.

    Args:
        num_classes, dropout, **inputs: as for `Classifier`.

    Example:
        >>> PointNet(40).eval()(torch.randn(2, 300, 3)).shape
        torch.Size([2, 40])
    """

    def __init__(self, num_classes: int, *, dropout: float = 0.3, **inputs: Any) -> None:
        super().__init__()
        checks.whole_number("num_classes", num_classes)
        self.inputs = Inputs(**inputs)
        widths = self.inputs.channels, 64, 64, 64, 128, 1024
        self.encoder = nn.Sequential(*(Pointwise(*pair) for pair in pairwise(widths)))
        self.hidden = nn.Sequential(Pointwise(1024, 512), Pointwise(512, 256), nn.Dropout(dropout))
        self.head = nn.Linear(256, num_classes)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
    ) -> Tensor:
        """As `Classifier.forward`."""
        values, cloud = self.inputs(points, batch, ptr, batch_size, features, self.head.weight.dtype)
        summary = cloud.layout.maximum(self.encoder(cloud.layout.pack(values))).relu()
        return cloud.layout.unbatch(self.head(self.hidden(summary)))
