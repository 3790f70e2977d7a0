"""Cutting a long signal into overlapping folds that can be generated side by side, and joining them again."""

import torch
import torch.nn.functional as F
from torch import Tensor


def fold(signal: Tensor, target: int, overlap: int) -> Tensor:
    """[samples] to [folds, overlap + target], a fold starting every `target` samples. The last value fills the end."""
    count = max(-(-(len(signal) - overlap) // target), 1)
    places = target * torch.arange(count)[:, None] + torch.arange(overlap + target)
    return signal[places.clamp(max=len(signal) - 1).to(signal.device)]


def unfold(folds: Tensor, overlap: int, length: int) -> Tensor:
    """The inverse of `fold`. A fold warms up unheard in the first half of an overlap, and fades in over the second."""
    target, fade = folds.shape[1] - overlap, overlap // 2
    rise = F.pad((torch.arange(fade, device=folds.device) + 0.5) / fade, (overlap - fade, 0))
    joined = folds[:, :target].clone()
    joined[1:, :overlap] = torch.lerp(folds[:-1, target:], folds[1:, :overlap], rise)
    return torch.cat([joined.flatten(), folds[-1, target:]])[:length]
