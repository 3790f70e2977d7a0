"""Gaussian smoothing over frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 3  # of the Gaussian, in standard deviations


def smoothed(values: Tensor, frames: float) -> Tensor:
    """[T, M], by a Gaussian whose standard deviation is `frames`."""
    reach = round(REACH * frames)
    weights = (-(torch.arange(-reach, reach + 1, device=values.device) / frames).square() / 2).softmax(0)
    return F.pad(values.T, (reach, reach), "replicate").unfold(1, len(weights), 1).matmul(weights).T
