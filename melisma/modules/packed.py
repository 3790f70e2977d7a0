"""Layers for a few frames at a time, where reading the weights takes longer than multiplying by them."""

import copy
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class PackedLinear(nn.Module):
    """Weights in half precision, which Whisper's were published in, laid out for FBGEMM. The sums stay in float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.clone(), bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(hidden, self.packed)


class PackedConv1d(PackedLinear):
    def __init__(self, layer: nn.Conv1d) -> None:
        super().__init__(layer.weight.flatten(1), layer.bias)
        self.kernel, self.stride, self.padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])

    def forward(self, hidden: Tensor) -> Tensor:
        patches = F.pad(hidden, [self.padding] * 2).unfold(2, self.kernel, self.stride)
        return super().forward(patches.transpose(1, 2).flatten(2)).mT


def packed(network: Module) -> Module:
    """A copy for inference with its linear layers and plain convolutions packed. Only x86 processors have FBGEMM."""
    if not next(network.parameters()).is_cpu or torch.backends.quantized.engine not in {"x86", "fbgemm"}:
        return network
    copies: dict[int, nn.Module] = {}
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            copies[id(layer)] = PackedLinear(layer.weight, layer.bias)
        elif isinstance(layer, nn.Conv1d) and (layer.dilation, layer.groups) == ((1,), 1):
            copies[id(layer)] = PackedConv1d(layer)
    return copy.deepcopy(network, copies)
