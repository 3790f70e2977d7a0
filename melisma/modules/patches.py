"""Plain convolutions as matrix products on their patches."""

import torch.nn.functional as F
from torch import Tensor, nn


def patches(hidden: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """[B, channels, T] to what each output frame sees, [B, frames, channels * kernel]."""
    return F.pad(hidden, [padding] * 2).unfold(2, kernel, stride).transpose(1, 2).flatten(2)


class PatchConv1d(nn.Conv1d):
    """For inputs of many lengths. oneDNN's convolution would keep a kernel in memory for each length that it meets."""

    def forward(self, hidden: Tensor) -> Tensor:
        seen = patches(hidden, self.kernel_size[0], self.stride[0], int(self.padding[0]))
        return F.linear(seen, self.weight.flatten(1), self.bias).mT
