"""What turns a mel into audio in a conversion, and what it may make that of."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.dsp.clarity import Clarity
from melisma.dsp.mel import MelTransform
from melisma.dsp.timeline import Timeline
from melisma.models.vocoders.interface import Position, Vocoder
from melisma.models.vocoders.weightless import WeightlessVocoder

HISS_HZ = (3000.0, 5000.0)
CROSSOVER = 0.05  # of the bandwidth, over which the recording gives way to pulses and noise


class Excitation(NamedTuple):
    """T frames. The spectra are complex [T, bins]."""

    melody: Melody  # to sing
    pulses: Tensor  # at that pitch
    hiss: Tensor  # white noise
    draws: Tensor  # [T, hop] standard normal
    original: Tensor  # the recording, dried and at the voice's level
    recording: Tensor  # the same at the pitch to sing, if the synthesiser `takes_recording`
    bandwidth_hz: Tensor  # the recording's
    ratio: Tensor  # [T] by which its pitch was moved
    rest: Tensor  # [T] from 0 to 1
    dry: Tensor  # [T] the singer's share of its amplitude, beside the room's
    gain: Tensor  # [T] that brought it to the voice's level, and that the synthesiser takes off again
    position: Position
    clarity_db: Tensor | None = None  # [1, B] the singer's, unless the song is sung as itself

    def beyond_bandwidth(self, hz: Tensor) -> Tensor:
        """From 0 where the recording has sound to 1 where it has none."""
        return ramp(hz / self.bandwidth_hz, 1 - CROSSOVER, 1)


class Synthesiser(nn.Module, ABC):
    takes_recording = False
    context_frames: int  # how far into a window its edge changes the audio

    @abstractmethod
    def forward(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""

    def with_own_breath(self, excitation: Excitation) -> Excitation:
        """With other noise in the recording's breaths and consonants, if it takes those."""
        return excitation


class VocoderSynthesiser(Synthesiser):
    """A neural vocoder, which makes its own excitation and takes only whole clips."""

    def __init__(self, vocoder: Vocoder) -> None:
        super().__init__()
        self.vocoder, self.context_frames = vocoder, vocoder.context_frames

    def forward(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        audio = self.vocoder(mel, excitation.melody, excitation.position)
        return (audio.view(len(mel), -1) / excitation.gain[:, None]).flatten()


class PlainPulses(Synthesiser):
    """The weightless vocoder's pulses and noise. A subclass puts another `spectrum` in their place."""

    def __init__(self, vocoder: WeightlessVocoder) -> None:
        super().__init__()
        self.vocoder, self.context_frames, self.frame_rate = vocoder, vocoder.context_frames, vocoder.mel.frame_rate
        self.clarity = Clarity(vocoder.mel, self.transform.window)
        # White noise of unit power has Rayleigh magnitudes, and this brings the mel of their mean to 1.
        mean = (math.pi / 4 * self.transform.window.square().sum()).sqrt()
        self.noise_scale = float(1 / (mean * self.transform.filters.sum(0).median()))

    @property
    def transform(self) -> MelTransform:
        return self.vocoder.transform

    @property
    def hz(self) -> Tensor:
        """[bins]"""
        return self.clarity.hz

    def forward(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        spectrum = self.spectrum(mel, excitation, time) * excitation.gain.reciprocal()[:, None]
        return time.at("overlap").overlap_added(spectrum, self.transform)

    def spectrum(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """Complex [T, bins]."""
        mixed = self.vocoder.mixed(excitation.melody, excitation.pulses, excitation.hiss)
        return self.vocoder.shaped(mixed, mel, excitation.melody).last

    def with_own_breath(self, excitation: Excitation) -> Excitation:
        """In a note that is the top, where a voiced consonant hisses."""
        level = self.vocoder.to_bins(self.transform.bands(excitation.recording)) * self.noise_scale
        share = ramp(self.hz, *HISS_HZ).maximum((~excitation.melody.voiced)[:, None].float())
        recording = excitation.recording * (1 - share).sqrt() + excitation.hiss * (level * share.sqrt())
        return excitation._replace(recording=recording)


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """0 up to `low`, and 1 from `high`."""
    return ((values - low) / (high - low)).clamp(0, 1)
