"""Quicker copies of a network for inference on x86 processors, with its weights in fewer bits."""

import copy
import math
import platform
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from melisma.modules.patches import patches

Module = TypeVar("Module", bound=nn.Module)
Kind = Callable[[Tensor, Tensor | None], nn.Module]  # a linear layer, from its weight and bias

WEIGHT_LEVELS = 127  # either way from zero
INPUT_LEVELS = 127  # in all; with 8 bits, the sums of two products would overflow on processors without VNNI


class PackedLinear(nn.Module):
    """Weights in half precision, which Whisper's were published in, laid out for FBGEMM. The sums stay in float32.

    For a few frames at a time, where reading the weights takes longer than multiplying by them.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.clone(), bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(hidden, self.packed)


class QuantisedLinear(nn.Module):
    """In 8-bit integers, laid out for oneDNN. Each output has its own scale, and each input is scaled as it comes."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.scales = weight.abs().amax(1) / WEIGHT_LEVELS + 1e-30
        self.zeros, self.bias = torch.zeros(len(weight), dtype=torch.long), bias
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round_().to(torch.int8), None)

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


class PackedConv1d(nn.Module):
    """A convolution as a linear layer of this `kind` on its patches."""

    def __init__(self, layer: nn.Conv1d, kind: Kind = PackedLinear) -> None:
        super().__init__()
        self.linear = kind(layer.weight.flatten(1), layer.bias)
        self.kernel, self.stride, self.padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])

    def forward(self, hidden: Tensor) -> Tensor:
        return self.linear(patches(hidden, self.kernel, self.stride, self.padding)).mT


def packed(network: Module, kind: Kind = PackedLinear) -> Module:
    """A copy whose linear layers and plain convolutions are of this `kind`. On other hardware, `network` itself."""
    if not next(network.parameters()).is_cpu or not _has_kernels():
        return network
    copies: dict[int, nn.Module] = {}
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            copies[id(layer)] = kind(layer.weight, layer.bias)
        elif isinstance(layer, nn.Conv1d) and (layer.dilation, layer.groups) == ((1,), 1):
            copies[id(layer)] = PackedConv1d(layer, kind)
    return copy.deepcopy(network, copies)


def _has_kernels() -> bool:
    """Some builds of torch for ARM name x86 as their engine, and then fail in its kernels."""
    is_x86 = platform.machine().lower() in {"x86_64", "amd64"}
    return is_x86 and torch.backends.quantized.engine in {"x86", "fbgemm"} and torch.backends.mkldnn.is_available()
