"""The spectral envelope of a mel: each band's mean over one harmonic's worth of hertz."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.dsp.mel import exact_edges_hz
from melisma.dsp.streaming import is_streaming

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
        if is_streaming():  # one sum in double precision takes fewer operations, but not every GPU has that
            whole = ends.floor()
            band, amount = whole.long().expand(*amount.shape[:-1], -1), amount.double()
            low, high = (amount.cumsum(-1).gather(-1, band) + (ends - whole - 1) * amount.gather(-1, band)).chunk(2, -1)
            return ((high - low).maximum(amount / 2).float() + 1e-30) / F.embedding(step, self.spans)
        band = ends.long().expand(*amount.shape[:-1], -1)
        part = (ends - ends.floor()) * amount.gather(-1, band)
        # Summed from whichever end holds less, or rounding would lose the faint bands.
        below = F.pad(amount.cumsum(-1), (1, 0)).gather(-1, band) + part
        above = amount.flip(-1).cumsum(-1).flip(-1).gather(-1, band) - part
        (below_low, below_high), (above_low, above_high) = below.chunk(2, -1), above.chunk(2, -1)
        within = torch.where(below_high < above_low, below_high - below_low, above_low - above_high)
        return (within.maximum(amount / 2) + 1e-30) / F.embedding(step, self.spans)
