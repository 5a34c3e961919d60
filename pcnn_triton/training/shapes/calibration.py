"""What a finished classifier learns from its held-out shapes: how sure to be, and which shapes are new to it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.errors import InputError
from pcnn_triton.training.run_folder import RunFolder, checksum, read_tensors, write_tensors

ENOUGH_HELD_OUT = 50
_FLAGGED = 0.08  # at most about this share of familiar shapes lies beyond the limit
# A few held-out shapes may all be right by luck. So the training shapes count as this many more, with doubted labels.
_PRIOR_SHAPES, _DOUBT = 50, 0.025
_POWERS = np.geomspace(1 / 8, 8, 201)
_LEAST_SHARE = 1e-30  # whose highest power float64 still holds


class Verdict(NamedTuple):
    """A network's view of one shape."""

    shares: np.ndarray  # [K], its softmax
    features: Tensor  # [samples,C], pooled over the points


Judged = list[tuple[Verdict, int]]  # with the true classes


@dataclass(frozen=True)
class Calibration:
    power: float  # of the shares; one over a temperature
    references: Tensor  # [R,C], the directions of training shapes' features
    limit: float  # of a familiar shape's distance to the nearest of those

    @classmethod
    def fit(cls, training: Judged, held_out: Judged) -> Self:
        references = _directions(*(verdict for verdict, _ in training)).half().float()  # as they are stored
        limit, losses = 0.0, _PRIOR_SHAPES * _losses(training, _DOUBT)
        if held_out:
            limit = _upper_end(_distances(_directions(*(verdict for verdict, _ in held_out)), references))
            losses += len(held_out) * _losses(held_out, 0)
        if len(held_out) < ENOUGH_HELD_OUT:
            # A training shape's nearest is itself, and the next is a copy or was drawn close by the training.
            limit = max(limit, _upper_end(_distances(references, references, neighbour=3)))
        return cls(float(_POWERS[losses.argmin()]), references, limit)

    def probabilities(self, verdict: Verdict) -> np.ndarray:
        return _raised(verdict.shares, self.power)

    def is_unfamiliar(self, verdict: Verdict) -> bool:
        return bool(_distances(_directions(verdict), self.references).mean() > self.limit)

    def write(self, folder: RunFolder, model: nn.Module) -> None:
        notes = {"power": self.power, "limit": self.limit, "weights": checksum(model.state_dict())}
        write_tensors(folder.calibration, {"references": self.references.half()}, notes)

    @classmethod
    def read(cls, folder: RunFolder, model: nn.Module) -> Self | None:
        """None unless the folder has one for these very weights."""
        if not folder.calibration.exists():
            return None
        try:
            tensors, notes = read_tensors(folder.calibration)
            stored = cls(notes["power"], tensors["references"].float(), notes["limit"])
            return stored if notes["weights"] == checksum(model.state_dict()) else None
        except (InputError, KeyError) as error:
            advice = "delete it, and pcnn train --resume writes it again"
            raise InputError(f"{folder.calibration} is damaged; {advice}") from error


def _directions(*verdicts: Verdict) -> Tensor:
    return nn.functional.normalize(torch.cat([verdict.features for verdict in verdicts]))


def _distances(directions: Tensor, references: Tensor, neighbour: int = 1) -> Tensor:
    """One minus the cosine, to each row's `neighbour`th nearest reference."""
    return 1 - (directions @ references.T).topk(min(neighbour, len(references))).values[:, -1]


def _upper_end(distances: Tensor) -> float:
    """What one more distance like these exceeds with a chance of `_FLAGGED`, or else the largest."""
    rank = min(math.ceil((1 - _FLAGGED) * (len(distances) + 1)), len(distances))
    return float(torch.kthvalue(distances, rank).values)


def _raised(shares: np.ndarray, power: float) -> np.ndarray:
    raised = shares.astype(np.float64).clip(_LEAST_SHARE) ** power
    return raised / raised.sum(-1, keepdims=True)


def _losses(judged: Judged, doubt: float) -> np.ndarray:
    """The mean cross-entropy at each of `_POWERS`."""
    shares, labels = np.stack([verdict.shares for verdict, _ in judged]), [label for _, label in judged]
    truth = (1 - doubt) * np.eye(shares.shape[1])[labels] + doubt / shares.shape[1]
    return np.array([-np.vdot(truth, np.log(_raised(shares, power))) for power in _POWERS]) / len(judged)
