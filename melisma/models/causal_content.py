"""A content encoder that hears only the past, and gives what Whisper would. It also tells the singer from the room."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.dsp.mel import power_of
from melisma.dsp.scales import mel_edges_hz, mel_filters
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.modules.blocks import GatedBlock
from melisma.modules.whisper import FFT_SIZE, RANGE_DECADES, SAMPLE_RATE

BANDS, WIDTH, CONTENT_WIDTH = 80, 192, 512
STEM_FRAMES, KERNELS = 4, (5, 7, 9, 11, 13)
CONTEXT_BLOCK, CONTEXT_FRAMES = 2, 400  # where the mean of the past comes in, which stands for Whisper's attention
LOUDEST_DECADES = 1.5  # about the loudest band of levelled singing, below which Whisper's log-mel has its floor


class SpeechSpectrum(nn.Module):
    """Whisper's log-mel, straight from audio at any sample rate."""

    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int, hop: int, bands: int = BANDS) -> None:
        super().__init__()
        self.hop, size = hop, round(FFT_SIZE * sample_rate / SAMPLE_RATE)
        self.fft_size = 2 ** math.ceil(math.log2(size))
        filters = mel_filters(sample_rate, self.fft_size, mel_edges_hz(bands, 0, SAMPLE_RATE / 2)).T
        filters = filters[: math.ceil(self.fft_size * SAMPLE_RATE / 2 / sample_rate)] * (size / self.fft_size)
        self.register_buffer("window", torch.hann_window(size) * (FFT_SIZE / size), persistent=False)
        self.register_buffer("filters", torch.from_numpy(filters).contiguous(), persistent=False)

    def power(self, audio: Tensor, time: Timeline = WHOLE) -> Tensor:
        """[..., T * hop] to [..., T, bands], of the window that ends with each hop."""
        size = len(self.window)
        return self.power_of_frames(time.with_past(audio, size - self.hop, -1).unfold(-1, size, self.hop))

    def power_of_frames(self, frames: Tensor) -> Tensor:
        return power_of(torch.fft.rfft(frames * self.window, self.fft_size)[..., : len(self.filters)]) @ self.filters

    def forward(self, power: Tensor) -> Tensor:
        """Of levelled audio."""
        return power.clamp(min=10 ** (LOUDEST_DECADES - RANGE_DECADES)).log() / (4 * math.log(10)) + 1


class CausalContent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.context = nn.Linear(STEM_FRAMES * BANDS, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(GatedBlock(WIDTH, kernel, causal=True, style_width=1) for kernel in KERNELS)
        self.output = nn.Linear(WIDTH, CONTENT_WIDTH + 1)

    def forward(self, spectrum: Tensor, time: Timeline = WHOLE) -> tuple[Tensor, Tensor]:
        """A `SpeechSpectrum` [B, T, bands] to the content [B, T, C], and a `RoomEstimate`'s wetness [B, T].

        Both are those of a mel frame whose window ends where the spectrum's does.
        """
        hidden = self.stem(2 * time.at("stem").recent(spectrum.mT, STEM_FRAMES).transpose(1, 2).flatten(2))
        style, every = torch.zeros(len(hidden), 1), torch.ones(*hidden.shape[:2], 1)
        for index, block in enumerate(self.blocks):
            if index == CONTEXT_BLOCK:
                hidden = hidden + self.context(
                    time.at("context").running_mean(F.relu(hidden), every, CONTEXT_FRAMES)[0]
                )
            hidden = block(hidden, style, every, time.at(index))
        output = self.output(F.layer_norm(hidden, hidden.shape[-1:]))
        return output[..., :-1], output[..., -1]
