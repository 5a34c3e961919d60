"""The shape classifier."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.models.blocks import Encoder, RowNorm
from pcnn_triton.models.inputs import Inputs


class Classifier(nn.Module):
    """Convolutions with pooling between them, a global maximum, and dense layers. Defaults are the paper's.

    Args:
        num_classes: logits for each cloud.
        levels: what each pooling keeps: an integer is a count, a float a ratio.
        widths: each convolution's channels; one more than there are levels.
        head_widths: the hidden dense layers.
        dropout: after each of those.
        **inputs: `extra_features`, `dim`, `normalize`, `backend`, `tolerance` and `check`; see `Inputs`.

    Example:
        >>> Classifier(40).eval()(torch.randn(2, 300, 3)).shape
        torch.Size([2, 40])
    """

    def __init__(
        self,
        num_classes: int,
        *,
        levels: Sequence[int | float] = (256, 64),
        widths: Sequence[int] = (64, 256, 1024),
        head_widths: Sequence[int] = (512, 256),
        dropout: float = 0.5,
        **inputs: Any,
    ) -> None:
        super().__init__()
        checks.whole_number("num_classes", num_classes)
        if len(widths) != len(levels) + 1:
            raise ValueError(f"widths must have one more entry than levels, but got {widths} and {levels}")
        self.inputs = Inputs(**inputs)
        self.encoder = Encoder(self.inputs.channels, widths, levels, self.inputs.dim)
        sizes = [widths[-1], *head_widths]
        self.hidden = nn.Sequential(
            *(
                nn.Sequential(nn.Linear(before, after, bias=False), RowNorm(after), nn.ReLU(), nn.Dropout(dropout))
                for before, after in zip(sizes, head_widths, strict=False)
            )
        )
        self.head = nn.Linear(sizes[-1], num_classes)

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
        """Logits: `[B, num_classes]`, or `[num_classes]` for a single `[N,D]` cloud.

        Pooling begins at point `start`. By default that is random in training, and outermost in eval mode.
        """
        values, cloud = self.inputs(points, batch, ptr, batch_size, features, self.head.weight.dtype)
        values, cloud, _ = self.encoder(values, cloud, start)
        # The values are past a ReLU, so another changes only the -inf of an empty cloud.
        summary = cloud.layout.maximum(cloud.layout.pack(values)).relu()
        return cloud.layout.unbatch(self.head(self.hidden(summary)))
