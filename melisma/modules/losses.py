"""What a module's loss returns to the trainer."""

from typing import NamedTuple

import torch
from torch import Tensor


class Loss(NamedTuple):
    """A sum over a batch, never a mean: the trainer divides by the weight of the whole step."""

    total: Tensor
    factor: float = 1.0  # how much it counts in the objective


Losses = dict[str, Loss]


def masked_frame_sum(error: Tensor, mask: Tensor, bands: Tensor) -> Tensor:
    """Average `error` [B, T, M] over each frame's live `bands`, and sum that over the frames in `mask`."""
    error = torch.where(mask & bands, error.float(), 0)
    return (error.sum((1, 2)) / bands.sum((1, 2))).sum()
