"""Giving a converted spectrum back its words.

Leaning on a singer's memory moves each frame towards a sound that they made, be it the right one or not. This compares
the result with the source, and takes from the source what a listener needs to tell the sounds apart.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import DictionConfig, MelConfig
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import LOG_FLOOR, above_floor, band_gaussians, crossover, exact_edges_hz
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.modules.blocks import BlockList, GatedBlock, zeroed
from melisma.modules.inputs import Features
from melisma.modules.memory import CURVES, curves_of

TOP_HZ = 8000.0  # above which Whisper, its teacher, hears nothing
# Finer detail above this range tells of the throat and not of the word, and would bring the source's voice along.
DETAIL_HZ, BROAD_MELS = (1750.0, 3250.0), 4.0
# Voices an octave apart have formants about 15% apart. Compared as they are, the source's would pass for its words.
FORMANTS_WITH_PITCH = 0.2  # the exponent, up to an octave either way
PAST_FRAMES = 24  # a difference that has lasted so long may be one of timbre
CENTRE_NATS, SPREAD_NATS = -3.0, 2.0  # of an envelope, less the loudness


class Diction(nn.Module):
    """It takes only the two spectra and looks only back, so one serves any voice with its mel, in a stream too."""

    basis: Tensor  # [K, M] from the bands that it hears to the change in each of the mel's
    past_mean: Tensor  # [K, PAST_FRAMES]
    formant_slope: Tensor  # [K] the bands by which a formant moves, for each nat of the pitch

    def __init__(self, config: DictionConfig, mel: MelConfig) -> None:
        super().__init__()
        self.bands = bands = max(int((exact_edges_hz(mel)[1:-1] < TOP_HZ).sum()), 1)
        self.envelope, self.input = Envelope(mel), nn.Linear(3 * bands + CURVES, config.width)
        self.blocks = BlockList(GatedBlock(config.width, config.kernel, causal=True) for _ in range(config.blocks))
        self.output = zeroed(nn.Linear(config.width, 3 * bands))
        broad = torch.from_numpy(band_gaussians(mel, BROAD_MELS))
        basis = torch.eye(mel.bands, device="cpu").lerp(broad / broad.sum(0), crossover(mel, *DETAIL_HZ))
        self.register_buffer("basis", basis[:bands], persistent=False)
        past_mean = torch.full((bands, PAST_FRAMES), 1 / PAST_FRAMES, device="cpu")
        self.register_buffer("past_mean", past_mean, persistent=False)
        edges = exact_edges_hz(mel)
        slope = FORMANTS_WITH_PITCH * edges[1:-1] / ((edges[2:] - edges[:-2]) / 2)
        self.register_buffer("formant_slope", torch.from_numpy(slope[:bands]).float(), persistent=False)

    def forward(self, sung: Tensor, features: Features, source_pitch: Tensor, time: Timeline = WHOLE) -> Tensor:
        """The change [B, T, M] to a converted log-mel. The `features` have the source's mel and the pitch as sung."""
        both, pitches = torch.stack([sung, features.mel]), torch.stack([features.pitch, source_pitch])
        is_live = above_floor(both.amin(0))
        envelopes = self.envelope(both.where(is_live, LOG_FLOOR), pitches, features.voiced)
        own, source = ((envelopes - features.loudness[..., None] - CENTRE_NATS) * is_live)[..., : self.bands].unbind()
        gap = self._scale_formants(source, features.pitch / source_pitch, is_live) - own
        new_gap = gap - time.at("gap").convolved(gap, self.past_mean, torch.zeros_like(self.past_mean[:, 0]), 0)
        curves = curves_of(features.pitch, features.voiced, features.loudness)
        hidden = self.input(torch.cat([own / SPREAD_NATS, gap, new_gap, curves], -1))
        hidden = self.blocks(hidden, torch.zeros_like(hidden[:, 0]), torch.ones_like(hidden[..., :1]), time=time)
        offset, share, new_share = self.output(F.layer_norm(hidden, hidden.shape[-1:])).float().chunk(3, -1)
        return ((offset + share * gap + new_share * new_gap) @ self.basis).float() * is_live

    def _scale_formants(self, envelope: Tensor, pitch_ratio: Tensor, is_live: Tensor) -> Tensor:
        """[B, T, K] as a throat that suits the shifted pitch would have sung it. Empty bands move nowhere."""
        moved = pitch_ratio.clamp(1 / 2, 2).log()[..., None] * self.formant_slope
        places = (torch.arange(self.bands, device=moved.device) - moved).clamp(0, self.bands - 1)
        below = places.long()
        above = (below + 1).clamp(max=self.bands - 1)
        scaled = envelope.gather(-1, below).lerp(envelope.gather(-1, above), places - below)
        return scaled.where(is_live[..., : self.bands] & is_live.gather(-1, above), envelope)
