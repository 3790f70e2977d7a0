"""Weights of earlier releases, which may have no memory, as those of today's model."""

from collections.abc import Mapping

import torch
from torch import Tensor

READERS = ("encoder.recall.", "diffusion.denoiser.recall.")  # the layers that read a memory, by their prefixes
MEMORIES, REMEMBERS = "memories.", "reference.remembers"  # a voice's table; and whether a base has learnt to read


def upgrade_weights(stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without a memory they get the `fresh` model's readers and an empty one, so each singer is sung by the prior."""
    has_memory = any(name.startswith(READERS) for name in stored)
    weights = {REMEMBERS: torch.tensor(float(has_memory))} if REMEMBERS in fresh else {}
    weights |= stored
    if has_memory:
        return weights
    for name, value in fresh.items():
        if name.startswith(MEMORIES) or (name.startswith(READERS) and value.is_meta):
            weights[name] = torch.zeros(()).expand(value.shape)
        elif name.startswith(READERS):
            weights[name] = value
        elif name.startswith("reference.output.") and name in stored:
            # A base describes a singer for the first two tables, then for the readers', and then for the denoiser's.
            width, old = fresh["encoder.recall.singer.rows"].shape[1], stored[name]
            weights[name] = torch.cat([old[: 2 * width], torch.zeros_like(old[:width]), old[2 * width :]])
    return weights
