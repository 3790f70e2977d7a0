"""Random numbers as a hash of a seed and a position, so that a device draws a whole batch's at once."""

import math

import torch
from torch import Tensor

# SplitMix64 (Steele, Lea and Flood, 2014), as signed 64-bit integers.
STRIDE = 0x9E3779B97F4A7C15 - 2**64
ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
LAST_SHIFT = 31  # mixes the low bits, and leaves the top ones as they are
BITS = 23  # that are kept, from the top; float32 holds them exactly


def uniform(seeds: Tensor, count: int) -> Tensor:
    """Seeds [B] to [B, count], evenly between -1 and 1. A row's first values do not depend on `count`."""
    return _hashed(seeds, count).bitwise_right_shift_(64 - BITS).float().add_(0.5).div_(2 ** (BITS - 1))


def lots(seeds: Tensor, count: int) -> Tensor:
    """As `uniform`, but independent of it, and evenly over int16, which takes a quarter of the work."""
    return _folded(_hashed(~seeds, -(-count // 4)), LAST_SHIFT).view(torch.int16)[:, :count]


def as_normal(values: Tensor) -> Tensor:
    return values.erfinv().mul_(math.sqrt(2))


def as_index(values: Tensor, size: int) -> Tensor:
    return ((values + 1) * (size / 2)).long().clamp(max=size - 1)


def _hashed(seeds: Tensor, count: int) -> Tensor:
    state = seeds[:, None] + STRIDE * torch.arange(1, count + 1, device=seeds.device)
    for shift, factor in ROUNDS:
        _folded(state, shift).mul_(factor)
    return state


def _folded(state: Tensor, shift: int) -> Tensor:
    return state.bitwise_xor_((state >> shift).bitwise_and_(2 ** (64 - shift) - 1))
