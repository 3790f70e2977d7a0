"""The spectral envelope of a mel: each band's mean over one harmonic's worth of hertz."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.dsp.mel import exact_edges_hz
from melisma.io.devices import double

UNVOICED_HZ = 120.0  # the width that stands in for the pitch where there is none
NARROWEST_HZ, OCTAVES, STEPS_PER_OCTAVE = 40.0, 7, 72  # of the widths, which are looked up in a table


class Envelope(nn.Module):
    """A stretch as wide as the pitch holds one harmonic wherever it lies, so its mean shows no trace of them."""

    widths: Tensor  # [M] Hz
    ends: Tensor  # [steps, 2 * M] where each stretch starts and stops, counted in bands
    spans: Tensor  # [steps, M] Hz between the two

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        edges = exact_edges_hz(config)
        centres, borders = edges[1:-1], (edges[1:] + edges[:-1]) / 2
        stretches = NARROWEST_HZ * 2 ** (np.arange(OCTAVES * STEPS_PER_OCTAVE + 1)[:, None] / STEPS_PER_OCTAVE)
        low = np.minimum(centres - stretches / 2, borders[:-1]).clip(min=borders[0])
        high = np.maximum(centres + stretches / 2, borders[1:]).clip(max=borders[-1])
        ends = np.interp(np.concatenate([low, high], 1), borders, np.arange(len(borders))).clip(max=len(centres) - 1e-4)
        for name, value in {"widths": np.diff(borders), "ends": ends, "spans": high - low}.items():
            self.register_buffer(name, torch.from_numpy(value.astype(np.float32)), persistent=False)

    def forward(self, mel: Tensor, pitch: Tensor, voiced: Tensor) -> Tensor:
        """A log-mel [..., T, M] to its envelope, in the same units. `pitch` and `voiced` are [..., T]."""
        return self.mean_around(mel.float().exp(), torch.where(voiced, pitch, UNVOICED_HZ)).log()

    def mean_around(self, values: Tensor, width_hz: Tensor) -> Tensor:
        """Positive [..., T, M] to their mean over the stretch of `width_hz` [..., T] around each band."""
        step = ((width_hz / NARROWEST_HZ).log2().clamp(0, OCTAVES) * STEPS_PER_OCTAVE + 0.5).long()
        amount, ends = values * self.widths, F.embedding(step, self.ends)
        whole = ends.floor()
        amount = double(amount)  # or the sum's rounding would lose the faint bands
        band, part = whole.long().to(amount.device).expand(*amount.shape[:-1], -1), (ends - whole - 1).to(amount.device)
        low, high = (amount.cumsum(-1).gather(-1, band) + part * amount.gather(-1, band)).chunk(2, -1)
        within = (high - low).maximum(amount / 2).float().to(ends.device)
        return (within + 1e-30) / F.embedding(step, self.spans)
