"""From features, a singer and noise to a mel: centring, the guided prior, and diffusion on what it misses."""

import itertools
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import SamplingConfig
from melisma.dsp.mel import LOG_FLOOR, crossover
from melisma.io.devices import upload
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Condition, ModelInputs
from melisma.modules.singers import SingerRecord

FOCUS = 1.5  # by which each unit of guidance sharpens the reading of a memory
# What a unit of guidance adds. The first alone keeps some of the source's voice, and the second alone is rough.
GAINED, OFFERED = 0.55, 0.36
# Words lie mostly below the first of these, where only a share of the guidance applies, and likeness above the second.
WORDS_HZ, AMONG_WORDS = (1500.0, 3000.0), 0.3
FINE_BANDS = 13  # a formant that is narrower is a fine one
MOST_NATS = 1.0  # by which guidance moves a band. A rare sound's narrow peak would otherwise become a whistle.


class MelGenerator(nn.Module):
    """A model with its sampling settings. It takes only tensors, and traces under `torch.export` at any length."""

    band_shares: Tensor  # [M] of the guidance

    def __init__(self, model: SVCModel, sampling: SamplingConfig) -> None:
        super().__init__()
        self.model, self.sampling = model, sampling
        self.sampler = model.diffusion.objective.sampler(sampling) if sampling.steps else None
        shares = AMONG_WORDS + (1 - AMONG_WORDS) * crossover(model.mel, *WORDS_HZ)
        self.register_buffer("band_shares", upload(shares, next(model.parameters()).device), persistent=False)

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
        It applies to consonants and breaths too, which would otherwise keep much of the source's voice.
        """
        model, guidance = self.model, self.sampling.guidance
        if model.encoder.head is None:
            return model.encoder(inputs)
        condition = model.encoder(replace(inputs, singer=self._set_apart(inputs.singer)), 1 + FOCUS * guidance)
        recalled = condition.recalled
        gained = (GAINED * recalled.gained + OFFERED * recalled.offered) * inputs.singer.remembered
        fine = gained - F.avg_pool1d(gained, FINE_BANDS, 1, FINE_BANDS // 2, count_include_pad=False)
        change = guidance * self.band_shares * (gained + fine)
        return replace(condition, prior=condition.prior + MOST_NATS * (change / MOST_NATS).tanh())

    def _set_apart(self, singer: SingerRecord) -> SingerRecord:
        """A singer whose memory is empty is moved away from the average one instead."""
        model, head, share = self.model, self.model.encoder.head, self.sampling.guidance * (singer.remembered[:, 0] - 1)
        assert head is not None
        # A base's average singer was trained on each reference's own mean spectrum.
        spectrum = singer.mean_spectrum if model.reference else head.mean.mean(0, keepdim=True)
        embedding = singer.embedding.lerp(model.average_embedding(), share)
        return replace(singer, embedding=embedding, mean_spectrum=singer.mean_spectrum.lerp(spectrum, share))


def _as_part(inputs: ModelInputs, name: str) -> ModelInputs:
    """For one of several passes through the same layers, each of which has its own past in a stream."""
    return replace(inputs, timeline=inputs.time(name)) if inputs.timeline else inputs
