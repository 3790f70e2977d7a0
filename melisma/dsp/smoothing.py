"""Gaussian smoothing over frames."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 3  # of the Gaussian, in standard deviations
SHORT_FRAMES = 64  # up to which one matrix product is quicker, as in a live stream's windows


def smoothed(values: Tensor, frames: float) -> Tensor:
    """[T, M], by a Gaussian whose standard deviation is `frames`."""
    if isinstance(length := values.shape[0], int) and length <= SHORT_FRAMES and values.is_cpu:
        return torch.from_numpy(_as_matrix(length, frames)) @ values
    return _convolved(values, frames)


@functools.lru_cache(64)
def _as_matrix(length: int, frames: float) -> np.ndarray:
    return _convolved(torch.eye(length), frames).contiguous().numpy()


def _convolved(values: Tensor, frames: float) -> Tensor:
    reach = round(REACH * frames)
    weights = (-(torch.arange(-reach, reach + 1, device=values.device) / frames).square() / 2).softmax(0)
    padded = torch.cat([values[:1].expand(reach, -1), values, values[-1:].expand(reach, -1)])
    image, bands = padded[None, None].permute(0, 3, 1, 2), values.shape[1]  # channels last, which needs no copy
    return F.conv2d(image, weights.expand(bands, 1, 1, -1).contiguous(), groups=bands)[0, :, 0].T
