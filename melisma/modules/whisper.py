"""Whisper's encoder on the real length, which `transformers` refuses: padding 5 s to 30 s costs six times as much."""

from typing import Any

import torch
import torch.nn.functional as F
from librosa.filters import mel as mel_filters
from torch import Tensor, nn

SAMPLE_RATE = 16_000
HOP = 320  # of the encoder's frames; the log-mel has two in each
FFT_SIZE = 400
MAX_SAMPLES = 30 * SAMPLE_RATE


class LogMel(nn.Module):
    """[samples] to Whisper's input [2 * frames, bands], after padding to whole frames."""

    filters: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        filters = mel_filters(sr=SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=bands)
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        audio = F.pad(audio, (0, HOP * max(-(-len(audio) // HOP), 2) - len(audio)))
        window = torch.hann_window(FFT_SIZE, device=audio.device)
        power = torch.stft(audio, FFT_SIZE, HOP // 2, window=window, return_complex=True)[:, :-1].abs() ** 2
        mel = (self.filters @ power.contiguous()).clamp(min=1e-10).log10()
        return ((torch.maximum(mel, mel.max() - 8) + 4) / 4).T


def encode(encoder: Any, mel: Tensor, mask: Tensor | None = None) -> Tensor:
    """[B, 2 * frames, bands] through the layers to [B, frames, width], before the last norm.

    `mask` [B, frames] is true on real frames, and `mel` is zero beyond them.
    """
    hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.mT)))).mT
    hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
    return encoder.layers(hidden, None if mask is None else mask[:, None, None])
