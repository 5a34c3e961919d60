"""The encoder-decoder networks, which answer for each point."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.models.blocks import ConvBlock, Encoder
from pcnn_triton.models.inputs import Inputs, join_category, read_category
from pcnn_triton.nn import PCNNConv
from pcnn_triton.operators.pooling import upsample


class Segmenter(nn.Module):
    """Convolve and pool down the levels, then upsample, convolve and join on the way back. Defaults are the paper's.

    Args:
        num_parts: logits for each point.
        num_categories: the length of the one-hot category that joins the coarsest level; 0 for none.
        widths: the channels before each pooling.
        dropout: after each join but the coarsest.
        levels, **inputs: as for `Classifier`.

    Example:
        >>> Segmenter(50).eval()(torch.randn(2, 300, 3), category=torch.tensor([4, 9])).shape
        torch.Size([2, 300, 50])
    """

    def __init__(
        self,
        num_parts: int,
        num_categories: int = 16,
        *,
        levels: Sequence[int | float] = (512, 128, 16),
        widths: Sequence[int] = (64, 128, 256),
        dropout: float = 0.5,
        **inputs: Any,
    ) -> None:
        super().__init__()
        checks.whole_number("num_parts", num_parts)
        checks.whole_number("num_categories", num_categories, least=0)
        if len(widths) != len(levels) or not len(widths):
            raise ValueError(f"widths must have one entry for each level, but got {widths} and {levels}")
        self.num_categories = num_categories
        self.inputs = Inputs(**inputs)
        self.encoder = Encoder(self.inputs.channels, widths, levels, self.inputs.dim)
        incoming = [*(2 * width for width in widths[1:]), widths[-1] + num_categories]
        self.decoder = nn.ModuleList(ConvBlock(*pair, self.inputs.dim) for pair in zip(incoming, widths, strict=True))
        self.dropout = nn.Dropout(dropout)
        self.head = PCNNConv(2 * widths[0], num_parts, dim=self.inputs.dim)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
        category: Tensor | None = None,
        start: int | None = None,
    ) -> Tensor:
        """Logits `[..., num_parts]` in the points' layout.

        `category` has one integer for each cloud; without it the one-hot vector is zeros. Pooling begins at point
        `start`. By default that is random in training, and outermost in eval mode.
        """
        labels = read_category(category, self.num_categories, points)
        values, cloud = self.inputs(points, batch, ptr, batch_size, features, self.head.weight.dtype, labels)

        values, cloud, skips = self.encoder(values, cloud, start)
        values = cloud.layout.unpack(join_category(cloud.layout.pack(values), cloud, labels, self.num_categories))
        for level in reversed(range(len(skips))):
            skip, fine = skips[level]
            values = torch.cat([skip, self.decoder[level](upsample(values, cloud, fine), fine)], -1)
            values, cloud = values if level == len(skips) - 1 else self.dropout(values), fine
        return self.head(values, cloud)


class NormalEstimator(nn.Module):
    """A `Segmenter` whose outputs are unit vectors. Train it on `1 - cos` against outward normals.

    Args:
        dropout, **options: as for `Segmenter`.

    Example:
        >>> NormalEstimator().eval()(torch.randn(300, 3)).shape
        torch.Size([300, 3])
    """

    def __init__(self, *, dropout: float = 0.0, **options: Any) -> None:
        super().__init__()
        self.network = Segmenter(options.get("dim", 3), 0, dropout=dropout, **options)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
        start: int | None = None,
    ) -> Tensor:
        """Unit normals in the points' layout, in float32 or float64."""
        raw = self.network(points, batch, ptr=ptr, batch_size=batch_size, features=features, start=start)
        return nn.functional.normalize(raw.to(torch.promote_types(raw.dtype, torch.float32)), dim=-1)
