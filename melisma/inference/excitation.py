"""What is filtered into the voice: the song's own waveform moved to the wanted pitch, or else pulses and noise."""

import numpy as np
import torch
from torch import Tensor

from melisma.audio.bandwidth import RESAMPLER_PASSBAND
from melisma.audio.blocks import Blocks, Tape
from melisma.audio.psola import PitchShifter
from melisma.config import WEIGHTLESS
from melisma.errors import MelismaError
from melisma.inference.controls import ExcitationChoice
from melisma.inference.pipeline import Song
from melisma.io.console import log
from melisma.models.vocoders.interface import SONG_START, Position, Vocoder
from melisma.models.vocoders.source_filter import Excitation, SourceFilter
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.inputs import Melody

# Past these the source has lost its lead over pulses. See docs/figures.md.
MAX_SOURCE_SHIFT = 24.0  # semitones, either way
MAX_BACKGROUND_DB = -25.0  # against the singing
SHIFTER_FRAMES = 128  # at a time; more fall out of the processor's cache


def check_excitation(choice: ExcitationChoice, vocoder: Vocoder) -> None:
    if choice == "source" and not isinstance(vocoder, WeightlessVocoder):
        raise MelismaError(f"A neural vocoder makes its own excitation. For the source's, add --vocoder {WEIGHTLESS}.")


def automatic_excitation(song: Song, shift: float) -> ExcitationChoice:
    if abs(shift) > MAX_SOURCE_SHIFT:
        reason = f"a shift of {shift:+g} is too large for its own waveform"
    elif song.profile and song.profile.background_db > MAX_BACKGROUND_DB:
        reason = f"its background is only {-song.profile.background_db:.0f} dB below the singing"
    elif song.profile and song.profile.is_reverberant:
        reason = "its notes ring on, as in reverb"
    else:
        return "source"
    log.info(f"Synthesising {song.survey.source.name} from pulses, since {reason}.")
    return "pulses"


class SourceVocoder(Vocoder):
    """The vocoder of one song, for one pass over it: each block filters that stretch of the song's waveform."""

    def __init__(self, song: Song, shifted: Blocks, pulses: WeightlessVocoder, singer_bandwidth_hz: float) -> None:
        """`pulses` fill what lies between the song's bandwidth and the singer's."""
        super().__init__(pulses.mel)
        self.pulses, self.filter, self.rest = pulses, SourceFilter(pulses), torch.from_numpy(song.rest)
        self.context_frames, self.tape, self.pitch = self.filter.context_frames, Tape(shifted), song.melody.pitch
        rate = min(song.survey.source.sample_rate, self.mel.sample_rate)
        self.bandwidth_hz = song.profile.bandwidth_hz if song.profile else rate / 2
        self.fill = self.bandwidth_hz < min(singer_bandwidth_hz, RESAMPLER_PASSBAND * rate / 2)

    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        start, stop = position.frame, position.frame + len(mel)
        audio = torch.from_numpy(self.tape.read(start * self.mel.hop, stop * self.mel.hop)).to(self.device)
        ratio = melody.pitch.to(self.device) / self.pitch[start:stop].to(self.device)
        source = Excitation(audio, self.rest[start:stop].to(self.device), self.bandwidth_hz, self.fill, ratio)
        return self.filter(mel, melody, position, source)


def shifted_audio(blocks: Blocks, song: Song, melody: Melody) -> Blocks:
    """The song's levelled `blocks`, moved to the pitch of `melody`, and in time with it."""
    mel = song.config.mel
    if melody.pitch.equal(song.melody.pitch):
        yield from blocks
        return
    pitch, voiced, ratio = (
        each.numpy() for each in (song.melody.pitch, song.melody.voiced, melody.pitch / song.melody.pitch)
    )
    tape, shifter = Tape(blocks), PitchShifter(mel, song.config.pitch.low_hz)
    for start in range(0, len(pitch) + shifter.latency // mel.hop + 1, SHIFTER_FRAMES):
        frames = np.arange(start, start + SHIFTER_FRAMES).clip(max=len(pitch) - 1)
        audio = tape.read(start * mel.hop, (start + SHIFTER_FRAMES) * mel.hop)
        shifted = shifter(audio, pitch[frames], voiced[frames], ratio[frames])
        yield shifted[max(shifter.latency - start * mel.hop, 0) :]
