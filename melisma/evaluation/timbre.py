"""The built-in speaker model: statistics of a voice's frames, projected by linear discriminant analysis (LDA)."""

from pathlib import Path

import numpy as np
import soxr
import torch

from melisma.config import ContentConfig, FeatureConfig, MelConfig
from melisma.dsp.levels import active_rms, frame_levels
from melisma.dsp.mel import MelTransform
from melisma.features.content import ContentEncoder
from melisma.io.tensors import WEIGHTS, load_tensors

FOLDER = Path(__file__).parent / "timbre_model"
MEL = MelConfig(sample_rate=16_000, fft_size=512, hop=160, bands=40, low_hz=100.0, high_hz=7000.0)
WHISPER, REVISION, LAYERS = "openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb", (1, 2)
ACTIVE_SHARE = 0.2  # of the singing's level, that a frame needs in order to count


class FrameStatistics:
    def __init__(self, device: torch.device) -> None:
        self.transform = MelTransform(MEL)
        self.encoders = [ContentEncoder(ContentConfig(WHISPER, REVISION, layer), MEL, device) for layer in LAYERS]

    def frames(self, audio: np.ndarray, sample_rate: int) -> np.ndarray:
        """[active frames, D]: the log-mel without its level, and Whisper's early layers."""
        speech = soxr.resample(audio, sample_rate, MEL.sample_rate)
        levels = frame_levels(speech, MEL)
        speech = speech * np.float32((FeatureConfig.level or 1) / ((singing := active_rms(levels)) + 1e-12))
        mel = self.transform(torch.from_numpy(speech))
        columns = [mel - mel.mean(1, keepdim=True), *(encoder(speech).cpu() for encoder in self.encoders)]
        return torch.cat(columns, 1).numpy()[levels >= ACTIVE_SHARE * singing]


def pooled(frames: np.ndarray) -> np.ndarray:
    return np.concatenate([frames.mean(0), frames.std(0)])


class BuiltInSpeakerEncoder:
    def __init__(self, device: torch.device) -> None:
        self.statistics, weights = FrameStatistics(device), load_tensors(FOLDER / WEIGHTS)
        self.mean, self.projection = (weights[name].double().numpy() for name in ("mean", "projection"))

    def __call__(self, audio: np.ndarray, sample_rate: int) -> np.ndarray:
        """A unit vector."""
        vector = (pooled(self.statistics.frames(audio, sample_rate)) - self.mean) @ self.projection
        return vector / np.linalg.norm(vector)
