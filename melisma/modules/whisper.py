"""Whisper's encoder on the real length, which `transformers` refuses: padding 5 s to 30 s costs six times as much."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.dsp.scales import mel_edges_hz, mel_filters
from melisma.modules.blocks import BlockList
from melisma.modules.patches import PatchConv1d

SAMPLE_RATE = 16_000
HOP = 320  # of the encoder's frames; the log-mel has two in each
FFT_SIZE = 400
MAX_SAMPLES = 30 * SAMPLE_RATE
RANGE_DECADES = 8  # of power, below the loudest band


class LogMel(nn.Module):
    """[samples] to Whisper's input [2 * frames, bands], after padding to whole frames."""

    filters: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        filters = mel_filters(SAMPLE_RATE, FFT_SIZE, mel_edges_hz(bands, 0, SAMPLE_RATE / 2))
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        mel = self.decades(F.pad(audio, (0, HOP * max(-(-len(audio) // HOP), 2) - len(audio))))
        return self.scaled(mel, mel.max())

    def decades(self, audio: Tensor) -> Tensor:
        """Whole frames of audio to log10 of the power, [bands, 2 * frames]."""
        window = torch.hann_window(FFT_SIZE, device=audio.device)
        power = torch.stft(audio, FFT_SIZE, HOP // 2, window=window, return_complex=True)[:, :-1].abs() ** 2
        return (self.filters @ power.contiguous()).clamp(min=1e-10).log10()

    def scaled(self, decades: Tensor, loudest: Tensor) -> Tensor:
        return ((torch.maximum(decades, loudest - RANGE_DECADES) + 4) / 4).T


@dataclass(frozen=True)
class WhisperSizes:
    """With the names and the defaults of `transformers.WhisperConfig`."""

    d_model: int = 384
    encoder_layers: int = 4
    encoder_attention_heads: int = 6
    encoder_ffn_dim: int = 1536
    num_mel_bins: int = 80
    max_source_positions: int = 1500

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "WhisperSizes":
        sizes = cls(**{field.name: settings[field.name] for field in fields(cls) if field.name in settings})
        if settings.get("activation_function", "gelu") != "gelu" or min(vars(sizes).values()) < 1:
            raise ValueError("its config is not a Whisper's")
        if sizes.d_model % sizes.encoder_attention_heads:
            raise ValueError("its heads do not divide its width")
        return sizes


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.k_proj, self.v_proj = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.q_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        projected = self.q_proj(hidden) * self.scale, self.k_proj(hidden), self.v_proj(hidden)
        queries, keys, values = (each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in projected)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, scale=1.0)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, sizes: WhisperSizes) -> None:
        super().__init__()
        width = sizes.d_model
        self.self_attn = SelfAttention(width, sizes.encoder_attention_heads)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, sizes.encoder_ffn_dim), nn.Linear(sizes.encoder_ffn_dim, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        hidden = hidden + self.self_attn(self.self_attn_layer_norm(hidden), mask)
        return hidden + self.fc2(F.gelu(self.fc1(self.final_layer_norm(hidden))))


class WhisperEncoder(nn.Module):
    """The layers that `encode` runs, under the names of the published weights.

    Those of `transformers` take seconds to import.
    """

    def __init__(self, sizes: WhisperSizes) -> None:
        super().__init__()
        width = sizes.d_model
        self.conv1 = PatchConv1d(sizes.num_mel_bins, width, 3, padding=1)
        self.conv2 = PatchConv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(torch.empty(sizes.max_source_positions, width))
        self.layers = BlockList(EncoderLayer(sizes) for _ in range(sizes.encoder_layers))
        self.layer_norm = nn.LayerNorm(width)


def encode(encoder: Any, mel: Tensor, mask: Tensor | None = None) -> Tensor:
    """[B, 2 * frames, bands] through the layers to [B, frames, width], before the last norm.

    `mask` [B, frames] is true on real frames, and `mel` is zero beyond them.
    """
    hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.mT)))).mT
    hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
    return encoder.layers(hidden, None if mask is None else mask[:, None, None])
