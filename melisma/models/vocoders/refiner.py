"""The GAN's generator: it corrects the weightless vocoder's STFT, frame by frame and band by band."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config import MelConfig, RefinerConfig
from melisma.dsp.mel import LOG_FLOOR, MEL_FLOOR
from melisma.models.vocoders.interface import NeuralVocoder, Position
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.blocks import BlockList, zeroed
from melisma.modules.parts import CENTRE_HZ

FEATURES = 10
FEATURE_LIMIT = 3.0
MOST_NATS = 3.0  # that a bin is turned up or down


class RefinerInputs(NamedTuple):
    """What the weightless vocoder made of a batch. Nothing in it is learnt."""

    spectrum: Tensor  # [B, T, bins] complex
    onward: Tensor  # [B, T, bins] complex: what one more round would add
    comb: Tensor  # [B, T, bins]: 1 on a harmonic, -1 between two, and 0 where unvoiced
    features: Tensor  # [B, T, M, FEATURES]


class PlaneBlock(nn.Module):
    """A residual convolution over frames and bands, on [B, width, T, M]."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.mix(F.silu(hidden))


class Refiner(NeuralVocoder):
    """A small 2D network over frames and bands. Its last layer starts at zero, where it is the weightless vocoder.

    The same small filters serve every band. They need little data, and carry over to notes and voices not trained on.
    """

    kind = "gan"

    def __init__(self, mel: MelConfig, config: RefinerConfig) -> None:
        super().__init__(mel, config)
        self.base = WeightlessVocoder(mel, config.rounds + 1)
        dilations = [1 + index % 2 for index in range(config.blocks)]
        self.context_frames = self.base.context_frames + sum(dilations)
        self.input = nn.Linear(FEATURES, config.width)
        self.band = nn.Parameter(torch.zeros(mel.bands * config.width))
        self.blocks = BlockList(PlaneBlock(config.width, dilation) for dilation in dilations)
        self.output = zeroed(nn.Linear(config.width, 4))

    def sources(self, pitch: Tensor, position: Position) -> Tensor:
        return self.base.sources(pitch, position)

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor) -> Tensor:
        return self.refine(self.prepare(mel[None], melody[None], sources[None]))[0]

    @torch.no_grad()
    def prepare(self, mel: Tensor, melody: Melody, sources: Tensor) -> RefinerInputs:
        """From a log-mel [B, T, M], its melody [B, T], and the pulses and noise [B, 2, T * hop]."""
        spectrum, consistent, following = self.base.spectra(mel, melody, sources)
        pitch, voiced, spread = melody.pitch[..., None], melody.voiced[..., None].float(), self.base.spread
        hz = torch.linspace(0, self.mel.sample_rate / 2, spectrum.shape[-1], device=mel.device)
        comb = torch.cos(2 * torch.pi * hz / pitch) * voiced
        around = F.pad(mel, (1, 1, 1, 1), "replicate")
        features = [
            1 - 2 * mel / LOG_FLOOR,
            (mel - mel.amax(-1, keepdim=True)) / 3 + 1,
            4 * (mel - self.base.transform.bands(consistent).clamp(min=MEL_FLOOR).log()),
            2 * (around[:, :-2, 1:-1] - mel),
            2 * (around[:, 2:, 1:-1] - mel),
            around[:, 1:-1, :-2] + around[:, 1:-1, 2:] - 2 * mel,
            comb @ (spread / spread.sum(1, keepdim=True).clamp(min=1e-12)).T,
            voiced,
            (pitch / CENTRE_HZ).log2(),
            torch.linspace(-1, 1, mel.shape[-1], device=mel.device),
        ]
        stacked = torch.stack(torch.broadcast_tensors(*features), -1).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)
        return RefinerInputs(spectrum, following - spectrum, comb, stacked)

    def refine(self, inputs: RefinerInputs) -> Tensor:
        """[B, T * hop] samples."""
        hidden = self.input(inputs.features) + self.band.view(self.mel.bands, -1)
        hidden = self.blocks(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        by_band = self.output(F.silu(hidden)).float().movedim(-1, 0)
        with torch.autocast(self.device.type, enabled=False):
            push, gain, depth, angle = by_band.contiguous() @ self.base.spread
        size = torch.addcmul(gain, depth, inputs.comb).clamp(-MOST_NATS, MOST_NATS).exp()
        change = torch.complex(size * angle.cos(), size * angle.sin())
        return self.base.transform.istft((inputs.spectrum + push * inputs.onward) * change)
