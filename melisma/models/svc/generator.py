"""From features, a singer and noise to a mel: centring, the guided prior, and diffusion on what it misses."""

import itertools
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import SamplingConfig
from melisma.dsp.mel import LOG_FLOOR
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Condition, ModelInputs

FOCUS = 1.5  # by which each unit of guidance sharpens the reading of a memory
# What a unit of guidance adds. The first alone keeps some of the source's voice, and the second alone is rough.
GAINED, OFFERED = 0.55, 0.36
IN_A_ROOM = 0.8  # of the guidance is dropped
FINE_BANDS = 13  # a formant that is narrower is a fine one


class MelGenerator(nn.Module):
    """A model with its sampling settings. It takes only tensors, and traces under `torch.export` at any length."""

    def __init__(self, model: SVCModel, sampling: SamplingConfig) -> None:
        super().__init__()
        self.model, self.sampling = model, sampling
        self.sampler = model.diffusion.objective.sampler(sampling) if sampling.steps else None

    def forward(self, inputs: ModelInputs, noise: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The log-mel [B, T, M], from standard normal `noise` of that shape. Only DDPM needs a `generator`."""
        model = self.model
        if model.centring and self.sampling.centring:
            inputs = model.centring(inputs, self.sampling.centring)
        condition, signal = self._guided(inputs), torch.zeros_like(noise)
        if self.sampler:
            passes = (replace(condition, inputs=_as_part(inputs, f"step{n}")) for n in itertools.count())
            start = noise * self.sampling.temperature
            signal = self.sampler(lambda noisy, steps: model.diffusion(noisy, steps, next(passes)), start, generator)
        return torch.where(inputs.bands, model.scaling.decode(signal, condition).clamp(min=LOG_FLOOR), LOG_FLOOR)

    def _guided(self, inputs: ModelInputs) -> Condition:
        """Regression pulls every singer towards the average one. Guidance undoes some of that.

        It adds more of what the memory gave, and twice as much of the fine formants, which tell most of the singer.
        A model without a memory is pushed away from its average singer.
        """
        model, guidance, count = self.model, self.sampling.guidance, self.model.singer_count
        condition = model.encoder(inputs, 1 + FOCUS * guidance)
        if condition.prior is not None and (recalled := condition.recalled):
            gained = (GAINED * recalled.gained + OFFERED * recalled.offered) * inputs.singer.remembered
            if model.dryer:  # a sound that was heard in a room finds its slot less surely
                gained = gained * (1 - IN_A_ROOM * model.dryer.presence(inputs))
            fine = gained - F.avg_pool1d(gained, FINE_BANDS, 1, FINE_BANDS // 2, count_include_pad=False)
            return replace(condition, prior=condition.prior + guidance * (gained + fine))
        if condition.prior is None or (count == 1 and not model.reference) or not guidance:
            return condition
        everyone = model.singer(inputs.features.mel.new_full((inputs.mask.shape[0], count), 1 / count))
        if model.reference:  # its average singer was trained on each reference's own mean spectrum
            everyone = replace(inputs.singer, embedding=everyone.embedding)
        average = model.encoder(replace(_as_part(inputs, "average"), singer=everyone)).prior
        return replace(condition, prior=torch.lerp(average, condition.prior, 1 + guidance))


def _as_part(inputs: ModelInputs, name: str) -> ModelInputs:
    """For one of several passes through the same layers, each of which has its own past in a stream."""
    return replace(inputs, timeline=inputs.time(name)) if inputs.timeline else inputs
