"""A quicker copy of a network for inference on x86 processors, in 8-bit integers."""

import copy
import math
import platform
from typing import TypeVar

import torch
from torch import Tensor, nn

from melisma.modules.patches import patches

Module = TypeVar("Module", bound=nn.Module)

WEIGHT_LEVELS = 127  # either way from zero
INPUT_LEVELS = 127  # in all; with 8 bits, the sums of two products would overflow on processors without VNNI


def round_weights(weight: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] to 8-bit integers within `levels` of zero, and each output's scale. A stream's graph too."""
    scales = weight.abs().amax(1) / levels + 1e-30
    return (weight / scales[:, None]).round_().to(torch.int8), scales


class QuantisedLinear(nn.Module):
    """In 8-bit integers, laid out for oneDNN. Each output has its own scale, and each input is scaled as it comes."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        rounded, self.scales = round_weights(weight, WEIGHT_LEVELS)
        self.zeros, self.bias = torch.zeros(len(weight), dtype=torch.long), bias
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)

    def forward(self, hidden: Tensor) -> Tensor:
        low, high = map(float, hidden.aminmax())
        scale = (max(high, 0) - min(low, 0)) / INPUT_LEVELS + 1e-30
        if not math.isfinite(scale):  # pass it on, as floats would, for the caller to report
            return hidden.new_full((*hidden.shape[:-1], len(self.scales)), math.nan)
        zero = round(-min(low, 0) / scale)
        levels = torch.add(zero + 0.5, hidden, alpha=1 / scale).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            levels, scale, zero, self.packed, self.scales, self.zeros, self.bias, 1.0, 0, torch.float32, "none", [], ""
        )


class QuantisedConv1d(nn.Module):
    """A convolution as a linear layer on its patches."""

    def __init__(self, layer: nn.Conv1d) -> None:
        super().__init__()
        self.linear = QuantisedLinear(layer.weight.flatten(1), layer.bias)
        self.kernel, self.stride, self.padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])

    def forward(self, hidden: Tensor) -> Tensor:
        return self.linear(patches(hidden, self.kernel, self.stride, self.padding)).mT


def quantised(network: Module) -> Module:
    """A copy whose linear layers and plain convolutions are quantised. On other hardware, `network` itself."""
    if not next(network.parameters()).is_cpu or not _has_kernels():
        return network
    copies: dict[int, nn.Module] = {}
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            copies[id(layer)] = QuantisedLinear(layer.weight, layer.bias)
        elif isinstance(layer, nn.Conv1d) and (layer.dilation, layer.groups) == ((1,), 1):
            copies[id(layer)] = QuantisedConv1d(layer)
    return copy.deepcopy(network, copies)


def _has_kernels() -> bool:
    """Some builds of torch for ARM name x86 as their engine, and then fail in its kernels."""
    is_x86 = platform.machine().lower() in {"x86_64", "amd64"}
    return is_x86 and torch.backends.quantized.engine in {"x86", "fbgemm"} and torch.backends.mkldnn.is_available()
