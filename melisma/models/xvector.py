"""A small x-vector network (Snyder and others, 2018), which tells who is singing."""

import numpy as np
import torch
from torch import Tensor, nn

from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.levels import active_rms, frame_levels
from melisma.dsp.mel import MelTransform

MEL = MelConfig(sample_rate=16_000, fft_size=512, hop=160, bands=64, low_hz=60.0, high_hz=7200.0)
WIDTH, DIMENSIONS = 192, 128
ACTIVE_SHARE = 0.15  # of the singing's level, that a frame needs in order to count


def active_frames(speech: np.ndarray, transform: MelTransform) -> Tensor:
    """Audio at 16 kHz to the log-mel [T, M] of its frames that are no rests."""
    levels = frame_levels(speech, MEL)
    gain = (FeatureConfig.level or 1) / ((singing := active_rms(levels)) + 1e-12)
    return transform(torch.from_numpy(speech * np.float32(gain)))[torch.from_numpy(levels >= ACTIVE_SHARE * singing)]


class XVector(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> nn.Module:
            convolution = nn.Conv1d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation)
            return nn.Sequential(convolution, nn.ReLU(), nn.BatchNorm1d(outputs))

        self.frames = nn.Sequential(
            layer(MEL.bands, WIDTH, 5, stride=2),
            layer(WIDTH, WIDTH, 3, stride=2),
            layer(WIDTH, WIDTH, 3, dilation=2),
            layer(WIDTH, 2 * WIDTH, 1),
        )
        self.output = nn.Sequential(nn.BatchNorm1d(4 * WIDTH), nn.Linear(4 * WIDTH, DIMENSIONS))

    def forward(self, mel: Tensor) -> Tensor:
        """[B, T, M] to unit vectors. The mean spectrum is taken out first, so an equaliser cannot pass for a voice."""
        hidden = self.frames((mel - mel.mean(1, keepdim=True)).transpose(1, 2))
        spread = (hidden.var(2, correction=0) + 1e-5).sqrt()
        return nn.functional.normalize(self.output(torch.cat([hidden.mean(2), spread], 1)))
