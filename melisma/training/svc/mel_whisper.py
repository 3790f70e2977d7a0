"""Whisper's whole encoder on Melisma's mel, so that gradients pass through it and need no waveform."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import ContentConfig, MelConfig
from melisma.dsp.mel import MelTransform, band_edges_hz
from melisma.dsp.scales import mel_edges_hz
from melisma.errors import MelismaError
from melisma.features.encoders import WhisperSpeechEncoder, load_encoder
from melisma.io.devices import has_bfloat16
from melisma.io.hub import locate_model
from melisma.modules.whisper import FFT_SIZE, HOP, MAX_SAMPLES, RANGE_DECADES, SAMPLE_RATE, encode


class MelWhisper(nn.Module):
    to_whisper: Tensor  # [M, Whisper's bands] from squared magnitudes to its powers

    def __init__(self, name: str, mel: MelConfig, device: torch.device) -> None:
        super().__init__()
        whisper = load_encoder(ContentConfig(name, layer=None), locate_model(name).folder)
        if not isinstance(whisper, WhisperSpeechEncoder):
            raise MelismaError(f"train.conversion.whisper must name a Whisper, and {name} is none.")
        self.dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self.encoder, self.hops_per_row = whisper.encoder.to(self.dtype), mel.frame_rate * HOP / 2 / SAMPLE_RATE
        transform, filters = MelTransform(mel), whisper.log_mel.filters
        edges, own = torch.from_numpy(mel_edges_hz(len(filters), 0, SAMPLE_RATE / 2)), band_edges_hz(mel)
        weights = _interpolation(own[1:-1], edges[1:-1].float()) * (edges[1:-1] < own[-1])
        # Both are a mean over their band, and these are what white noise gives in each.
        ours = torch.pi / 4 * transform.window.square().sum() * transform.filters.sum(0).square()
        theirs = torch.hann_window(FFT_SIZE).square().sum() * filters.sum(1) * SAMPLE_RATE / mel.sample_rate
        self.register_buffer("to_whisper", weights * theirs / ours[:, None].clamp(min=1e-12), persistent=False)
        self.to(device)

    def distance(self, mel: Tensor, wanted: Tensor, mask: Tensor) -> Tensor:
        """[B]: 1 less the cosine between what it hears in two log-mels [B, T, M], once they are equally loud."""
        power, own, is_real = self.power(mel), self.power(wanted), self._frames_of(mask)
        with torch.no_grad():
            heard = self(own, is_real)
        power = power * (own.sum(2, keepdim=True) / power.sum(2, keepdim=True))
        return 1 - (F.cosine_similarity(self(power, is_real), heard, dim=-1) * is_real).sum(1) / is_real.sum(1)

    def power(self, mel: Tensor) -> Tensor:
        """A log-mel [B, T, M] to the power in Whisper's bands, at its rate: two rows for each of its frames."""
        with torch.autocast(mel.device.type, enabled=False):
            return self._at_rows(mel.shape[1], mel.device).T @ ((2 * mel.float()).exp() @ self.to_whisper)

    def _frames_of(self, mask: Tensor) -> Tensor:
        """Real mel frames [B, T, 1] to the encoder's frames [B, F] that lie wholly on them, and at least the first."""
        is_padding = (~mask[..., 0]).float() @ self._at_rows(mask.shape[1], mask.device) > 0
        return ~is_padding.unflatten(1, (-1, 2)).any(2).index_fill(1, mask.new_zeros(1).long(), False)

    def forward(self, power: Tensor, is_real: Tensor) -> Tensor:
        """[B, F, width], less each item's mean, which tells of the singer and not of the words."""
        rows = is_real.repeat_interleave(2, 1)[..., None]
        decades = (power * rows + 1e-10).log10()
        decades = decades.maximum(decades.detach().amax((1, 2), keepdim=True) - RANGE_DECADES)
        with torch.autocast(power.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            hidden = self.encoder.layer_norm(encode(self.encoder, (decades + 4) / 4 * rows, is_real)).float()
        weights = is_real[..., None] / is_real.sum(1)[:, None, None]
        return hidden - (hidden * weights).sum(1, keepdim=True)

    def _at_rows(self, frames: int, device: torch.device) -> Tensor:
        """[T, 2 * F]"""
        rows = int((frames - 0.5) / self.hops_per_row) + 1  # up to the last frame's middle
        count = 2 * min(max(rows // 2, 1), MAX_SAMPLES // HOP)
        middles = torch.arange(frames, device=device) + 0.5
        return _interpolation(middles, torch.arange(count, device=device) * self.hops_per_row)


def _interpolation(known: Tensor, wanted: Tensor) -> Tensor:
    """[K, W]: values at the rising places `known` to those at the `wanted` ones. Past either end the last holds."""
    if len(known) == 1:
        return known.new_ones(1, len(wanted))
    after = torch.searchsorted(known.contiguous(), wanted.contiguous()).clamp(1, len(known) - 1)
    share = ((wanted - known[after - 1]) / (known[after] - known[after - 1])).clamp(0, 1)
    return F.one_hot(after - 1, len(known)).T * (1 - share) + F.one_hot(after, len(known)).T * share
