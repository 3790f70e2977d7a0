"""The two passes over a song. The first finds its level and melody; the second makes audio block by block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from melisma.audio.blocks import Blocks, Tape, overlapped, resampled
from melisma.audio.meta import Survey, survey
from melisma.audio.pulse import start_phases
from melisma.audio.reading import Source, note_on
from melisma.config import FeatureConfig
from melisma.features.pitch import PitchTracker
from melisma.features.profile import Profile, Profiler
from melisma.features.range_check import RangeCheck, lost_glides, merged
from melisma.inference.loudness import follow_loudness
from melisma.io.console import log
from melisma.models.vocoders import Position, Vocoder
from melisma.modules.inputs import Melody

Progress = Callable[[float], None]
MelMaker = Callable[[np.ndarray, Melody, int], Tensor]  # a block's audio, melody and first frame to its mel

BLOCK_SECONDS = 12.0  # with its context, about as long as the slices that a voice is trained on
CONTEXT_SECONDS = 0.75
FADE_FRAMES = 8
MIN_FRAMES = 8
FIRST_PASS_SHARE = 0.2  # of the time, for progress
MAX_TIMES_LISTED = 8


def no_progress(share: float) -> None:
    """The `Progress` of a caller who does not ask for any."""


@dataclass(frozen=True)
class Song:
    survey: Survey
    config: FeatureConfig
    gain: float  # that brings it to the level that the voice was trained at
    melody: Melody
    profile: Profile | None = None

    @property
    def rest(self) -> np.ndarray:
        """[T], from 0 to 1."""
        return self.profile.rest if self.profile else np.zeros(len(self.melody), np.float32)

    def levelled(self) -> Blocks:
        """Read it as a voice hears it."""
        return self.survey.levelled(self.config.mel.sample_rate, self.config.level)


def listen(source: Source, config: FeatureConfig, tracker: PitchTracker, progress: Progress = no_progress) -> Song:
    found, mel = survey(source), config.mel
    if note := note_on(source):
        log.warning(f"{source.name}: {note}.")
    if found.is_duet:
        log.warning(f"{source.name} has two singers, panned apart. Both are kept, but a duet converts best in parts.")
    gain = found.gain_to(config.level)
    frames, singing_rms = max(-(-found.length_at(mel.sample_rate) // mel.hop), MIN_FRAMES), found.active_rms * gain
    check, profiler = RangeCheck(config.pitch, mel.sample_rate, singing_rms), Profiler(mel, singing_rms)
    blocks = check.listen(profiler.listen(found.mono(mel.sample_rate, gain)))
    melody = tracker.stream(blocks, frames, lambda share: progress(FIRST_PASS_SHARE * share), singing_rms)
    profile = profiler.profile(melody.voiced.numpy(), source.sample_rate)
    if spans := merged(check.spans() + lost_glides(melody, profile.level_db, config.pitch, mel.frame_rate)):
        times = ", ".join(f"{start:.1f} to {stop:.1f} s" for start, stop in spans[:MAX_TIMES_LISTED])
        more = f" and {len(spans) - MAX_TIMES_LISTED} more places" if len(spans) > MAX_TIMES_LISTED else ""
        limits = f"{config.pitch.low_hz:.0f} to {config.pitch.high_hz:.0f} Hz"
        log.warning(f"{source.name} goes beyond the pitch tracker's range ({limits}) at {times}{more}. Check there.")
    return Song(found, config, gain, melody, profile)


def render(
    song: Song,
    melody: Melody,
    make_mel: MelMaker,
    vocoder: Vocoder,
    seed: int = 0,
    gate_db: float | None = None,
    progress: Progress = no_progress,
    levelled: Blocks | None = None,
) -> Blocks:
    """Mono audio with the song's own sample rate, length and loudness. `levelled` saves reading the song again.

    Blocks of mel are cross-faded before the vocoder sees them, and its pulses and noise go by their place in the
    song. Where two of its blocks overlap they are therefore the same waveform, and the join cannot cancel or click.
    """
    mel, device = song.config.mel, vocoder.device
    frames, size = len(melody), round(BLOCK_SECONDS * mel.frame_rate)
    audio, phases = Tape(levelled or song.levelled()), start_phases(melody.pitch, mel)

    @torch.no_grad()
    def mel_block(start: int, stop: int) -> np.ndarray:
        made = make_mel(audio.read(start * mel.hop, stop * mel.hop), melody[start:stop], start)
        progress(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * stop / frames)
        return made.cpu().numpy()

    mels = Tape(overlapped(mel_block, frames, size, round(CONTEXT_SECONDS * mel.frame_rate), FADE_FRAMES))

    @torch.no_grad()
    def sound_block(start: int, stop: int) -> np.ndarray:
        wanted = torch.from_numpy(mels.read(start, stop)).to(device)
        return vocoder(wanted, melody[start:stop], Position(start, phases[start], seed)).cpu().numpy() / song.gain

    sound = overlapped(sound_block, frames, size, vocoder.context_frames + FADE_FRAMES, FADE_FRAMES, mel.hop)
    at_source_rate = resampled(sound, mel.sample_rate, song.survey.source.sample_rate)
    return follow_loudness(at_source_rate, song.survey, melody.voiced.numpy(), mel.frame_rate, gate_db, song.rest)
