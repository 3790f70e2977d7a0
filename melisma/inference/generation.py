"""Drawing a mel's noise from a seed, outside the model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from melisma.dsp.seeds import SeedUse, derive, noise_at
from melisma.io.devices import upload
from melisma.models.svc.generator import MelGenerator
from melisma.modules.inputs import ModelInputs


@torch.no_grad()
def generate_mel(generator: MelGenerator, inputs: ModelInputs, seeds: Sequence[int], first_frame: int = 0) -> Tensor:
    """The log-mel [B, T, M]. The noise goes by each item's seed and by its frames' place in the song."""
    mel = inputs.features.mel
    _, frames, bands = mel.shape
    rows = [torch.from_numpy(noise_at(seed, SeedUse.SAMPLING, first_frame * bands, frames * bands)) for seed in seeds]
    on_the_way = torch.Generator().manual_seed(derive(seeds[0], SeedUse.SAMPLING, first_frame))
    return generator(inputs, upload(torch.stack(rows).view_as(mel), mel.device), on_the_way)
