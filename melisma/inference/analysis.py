"""The first pass over a song: its level, melody, rests, background and bandwidth."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import Source, note_on
from melisma.audio.spool import RememberedSource
from melisma.config import FeatureConfig
from melisma.dsp.blocks import Blocks
from melisma.features.check import Problem, check_vocal, spans_text
from melisma.features.pitch import PitchTracker
from melisma.features.profile import Profile, Profiler
from melisma.features.range_check import RangeCheck, lost_glides, merged
from melisma.io.console import log
from melisma.io.workers import Workers

Progress = Callable[[float], None]
MIN_FRAMES = 8
FIRST_PASS_SHARE = 0.2  # of the time, for progress


def no_progress(share: float) -> None:
    """The `Progress` of a caller who does not ask for any."""


@dataclass(frozen=True)
class Song:
    """What is known of a song as a whole. Its audio stays on the disk, and is read in blocks."""

    meta: AudioMeta
    config: FeatureConfig
    gain: float  # that brings it to the level that the voice was trained at
    melody: Melody
    profile: Profile | None = None
    problems: tuple[Problem, ...] = ()

    @property
    def rest(self) -> np.ndarray:
        """[T], from 0 to 1."""
        return self.profile.rest if self.profile else np.zeros(len(self.melody), np.float32)

    def levelled(self) -> Blocks:
        """Read it as the model gets it: mono, levelled and at the mel's rate."""
        return self.meta.levelled(self.config.mel.sample_rate, self.config.level)


def analyse_song(
    source: Source,
    config: FeatureConfig,
    tracker: PitchTracker,
    progress: Progress = no_progress,
    scratch: Path | None = None,
) -> Song:
    """Only this decodes the source, and a long one twice. `scratch` is the folder for the decoded audio."""
    found, mel = scan_audio(RememberedSource(source)).spooled(scratch), config.mel
    if note := note_on(source):
        log.warning(f"{source.name}: {note}.")
    if found.is_duet:
        log.warning(f"{source.name} has two singers, panned apart. Both are kept, but a duet converts best in parts.")
    gain = found.gain_to(config.level)
    singing_rms = found.active_rms * gain
    check, profiler = RangeCheck(config.pitch, mel.sample_rate, singing_rms), Profiler(mel, singing_rms)
    tapped = check.tap(profiler.tap(found.mono(mel.sample_rate, gain)))
    with closing(Workers(2)) as workers:
        checked, measured = workers.start(partial(check_vocal, found)), workers.start(lambda: deque(tapped, 0))
        melody = melody_of(found, config, tracker, lambda share: progress(FIRST_PASS_SHARE * share))
    measured.result()
    for problem in checked.result():
        log.warning(f"{source.name}: {problem}.")
    profile = profiler.profile(melody.voiced.numpy(), source.sample_rate)
    if spans := merged(check.spans() + lost_glides(melody, profile.level_db, config.pitch, mel.frame_rate)):
        limits = f"{config.pitch.low_hz:.0f} to {config.pitch.high_hz:.0f} Hz"
        log.warning(
            f"{source.name} goes beyond the pitch tracker's range ({limits}) at {spans_text(spans)}. Check there."
        )
    return Song(found, config, gain, melody, profile, tuple(checked.result()))


def melody_of(
    found: AudioMeta, config: FeatureConfig, tracker: PitchTracker, progress: Progress = no_progress
) -> Melody:
    """The first pass's melody alone."""
    gain, mel = found.gain_to(config.level), config.mel
    frames = max(-(-found.length_at(mel.sample_rate) // mel.hop), MIN_FRAMES)
    return tracker.stream(found.mono(mel.sample_rate, gain), frames, progress, found.active_rms * gain)
