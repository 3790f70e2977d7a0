"""Smoothing over frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.dsp.streaming import filtered, is_streaming, recent

REACH = 3  # of the Gaussian, in standard deviations


def smoothed(values: Tensor, frames: float) -> Tensor:
    """[T, M], by a Gaussian whose standard deviation is `frames`."""
    reach = round(REACH * frames)
    weights = (-(torch.arange(-reach, reach + 1, device=values.device) / frames).square() / 2).softmax(0)
    if is_streaming():
        known = weights.cumsum(0)[(reach + torch.arange(len(values)).flip(0)).clamp(max=2 * reach), None]
        return filtered(values, weights[:, None], reach) * known.reciprocal()
    padded = torch.cat([values[:1].expand(reach, -1), values, values[-1:].expand(reach, -1)])
    image, bands = padded[None, None].permute(0, 3, 1, 2), values.shape[1]  # channels last, which needs no copy
    return F.conv2d(image, weights.expand(bands, 1, 1, -1).contiguous(), groups=bands)[0, :, 0].T


def without_peaks(values: Tensor, reach: int) -> Tensor:
    """[T] without the peaks that are shorter than twice `reach`. A stream waits for a peak to have lasted so long."""
    if is_streaming():
        return recent(values, 2 * reach + 1).amin(-1)
    window = ((1, 2 * reach + 1), 1, (0, reach))
    return F.max_pool2d(-F.max_pool2d(-values[None, None, None], *window), *window)[0, 0, 0]


def moving_mean(values: Tensor, reach: int) -> Tensor:
    """[T]: the mean of twice `reach` frames around each, or in a stream before it."""
    if is_streaming():
        return recent(values, 2 * reach + 1).mean(-1)
    return F.avg_pool2d(values[None, None, None], (1, 2 * reach + 1), 1, (0, reach))[0, 0, 0]
