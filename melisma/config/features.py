"""What is taken from audio: the mel, the content and the pitch."""

import math
from dataclasses import dataclass
from typing import Literal

from melisma.config.fields import within
from melisma.errors import MelismaError

# For each second of audio. The default mel has 86 frames and 176,400 values.
MAX_FRAME_RATE, MAX_FFT_VALUES = 1000, 2**22


@dataclass(frozen=True)
class MelConfig:
    """The defaults are BigVGAN v2's. Sizes are in samples, frequencies in Hz."""

    sample_rate: int = within(44_100, 8_000, 96_000)
    fft_size: int = within(2048, 64, 16_384)
    window_size: int | None = within(None, 64, 16_384)  # the FFT size if not given
    hop: int = within(512, 32, 4096)
    bands: int = within(128, 8, 512)
    low_hz: float = within(0.0, 0)
    high_hz: float | None = within(None, 1000)  # half the sample rate if not given

    def __post_init__(self) -> None:
        if not 2 * self.hop <= (self.window_size or self.fft_size) <= self.fft_size or (self.fft_size - self.hop) % 2:
            raise MelismaError("The mel needs 2 * hop <= window_size <= fft_size, and an even fft_size - hop.")
        if self.frame_rate > MAX_FRAME_RATE or self.frame_rate * self.fft_size > MAX_FFT_VALUES:
            least = math.ceil(self.sample_rate / min(MAX_FRAME_RATE, MAX_FFT_VALUES / self.fft_size))
            raise MelismaError(
                f"A mel with a hop of {self.hop} and an fft_size of {self.fft_size} at {self.sample_rate} Hz "
                f"would take too much memory. Its hop must be at least {least}."
            )
        if not self.low_hz < (self.high_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise MelismaError("The mel needs low_hz < high_hz <= half the sample_rate.")

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    @property
    def overlap(self) -> int:
        """The samples that a stream's frame adds after the hop that it completes. It leaves out its oldest quarter."""
        return self.fft_size - self.hop - self.fft_size // 4 // self.hop * self.hop


@dataclass(frozen=True)
class ContentConfig:
    """One pretrained speech encoder."""

    model: str = "openai/whisper-base"  # a hub id or a folder
    revision: str | None = None  # a hub commit; filled in when the model is first fetched
    layer: int | None = within(None, 1, 64)  # counted from 1; the last if not given
    projection: bool = False  # apply ContentVec's `final_proj`
    posteriors: bool = False  # take the CTC posteriors of a recogniser that Melisma trained, and no layer
    pad_to_30s: bool = False  # feed Whisper 30 s whatever the length, as its authors do
    alignment: Literal["linear", "box"] = "linear"  # how encoder frames become mel frames


@dataclass(frozen=True)
class PitchConfig:
    tracker: Literal["swift", "praat", "praat_uncentred"] = "swift"  # the last runs early, as Amphion's does
    low_hz: float = within(47.0, 20, 1000)
    high_hz: float = within(2093.0, 200, 4000)

    def __post_init__(self) -> None:
        if self.high_hz < 2 * self.low_hz:
            raise MelismaError("The pitch range, from low_hz to high_hz, must span at least an octave.")


@dataclass(frozen=True)
class FeatureConfig:
    mel: MelConfig = MelConfig()
    content: tuple[ContentConfig, ...] = (ContentConfig(layer=2),)  # later layers lose the articulation
    pitch: PitchConfig = PitchConfig()
    level: float | None = within(0.1, 1e-3, 1)  # the active RMS that audio is brought to; null leaves it alone

    def __post_init__(self) -> None:
        if not 1 <= len(self.content) <= 8:
            raise MelismaError("features.content must list from one to eight encoders.")
