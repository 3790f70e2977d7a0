"""The first pass over a song: its level, melody, rests, background and bandwidth."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta, scan_and_keep
from melisma.audio.reading import Source, note_on
from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.blocks import BlockReader, Blocks, with_gain
from melisma.features.check import Problem, check_vocal, spans_text
from melisma.features.pitch import PitchTracker
from melisma.features.profile import Profile, Profiler
from melisma.features.range_check import RangeCheck, lost_glides, merged
from melisma.io.console import Notice, warn
from melisma.io.workers import Workers

Progress = Callable[[float], None]
MIN_FRAMES = 8
FIRST_PASS_SHARE = 0.2  # of the time, for progress


def no_progress(share: float) -> None:
    """The `Progress` of a caller who does not ask for any."""


@dataclass(frozen=True)
class AnalysedSong:
    """What is known of a song as a whole. Its audio stays on the disk, and is read in blocks."""

    meta: AudioMeta
    config: FeatureConfig
    melody: Melody
    profile: Profile
    problems: tuple[Problem, ...]
    warnings: tuple[Notice, ...]

    def audio(self) -> Blocks:
        """Mono, and at the mel's rate."""
        return self.meta.mono(self.config.mel.sample_rate)

    def levelled(self) -> Blocks:
        """The same as the voice's content encoder hears it, with each quiet phrase brought up to the others."""
        audio = self.meta.levelled(self.config.mel.sample_rate, self.config.level)
        return with_gain(audio, self.lift, self.config.mel.hop) if self.config.level else audio

    @cached_property
    def lift(self) -> np.ndarray:
        """[T] the gain of each phrase."""
        return 10 ** (self.profile.lift_db / 20)

    @cached_property
    def singing_rms(self) -> np.ndarray:
        """[T] the level of each phrase."""
        return (self.profile.singing_rms or self.config.level or 1.0) / self.lift


def analyse_song(
    source: Source,
    config: FeatureConfig,
    tracker: PitchTracker,
    progress: Progress = no_progress,
    scratch: Path | None = None,
) -> AnalysedSong:
    """The source is decoded once, into a temporary file in `scratch`."""
    found, mel, warnings = scan_and_keep(source, scratch), config.mel, []
    if note := note_on(source):
        warnings.append(warn("track", f"{source.name}: {note}."))
    if found.is_duet:
        words = f"{source.name} has two singers, panned apart. Both are kept, but a duet converts best in parts."
        warnings.append(warn("duet", words))
    check, profiler = RangeCheck(config.pitch, mel.sample_rate, found.active_rms), Profiler(mel, source.sample_rate)
    reader, samples = BlockReader(found.mono(mel.sample_rate)), _frames(found, mel) * mel.hop
    audio = check.tap(reader.until(samples))
    with closing(Workers(2)) as workers:
        checked, measured = workers.start(partial(check_vocal, found)), workers.start(partial(profiler.add_all, audio))
        melody = melody_of(found, config, tracker, lambda share: progress(FIRST_PASS_SHARE * share))
    measured.result()
    warnings += [warn(problem.kind, f"{source.name}: {problem}.") for problem in checked.result()]
    profile = profiler.profile(melody.voiced.numpy(), found.active_rms)
    if spans := merged(check.spans() + lost_glides(melody, profile.level_db, config.pitch, mel.frame_rate)):
        limits = f"{config.pitch.low_hz:.0f} to {config.pitch.high_hz:.0f} Hz"
        words = f"{source.name} goes beyond the pitch tracker's range ({limits}) at {spans_text(spans)}. Check there."
        warnings.append(warn("untracked", words))
    return AnalysedSong(found, config, melody, profile, tuple(checked.result()), tuple(warnings))


def melody_of(
    found: AudioMeta, config: FeatureConfig, tracker: PitchTracker, progress: Progress = no_progress
) -> Melody:
    """The first pass's melody alone."""
    gain, mel = found.gain_to(config.level), config.mel
    return tracker.stream(found.mono(mel.sample_rate, gain), _frames(found, mel), progress, found.active_rms * gain)


def _frames(found: AudioMeta, mel: MelConfig) -> int:
    return max(-(-found.length_at(mel.sample_rate) // mel.hop), MIN_FRAMES)
