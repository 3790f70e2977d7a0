"""A stream's analysis: what a file's first pass finds, with the same estimators, from what has been sung so far."""

import math
from dataclasses import replace

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import FeatureConfig
from melisma.data.singers import Singer
from melisma.dsp.blocks import History
from melisma.dsp.levels import active_rms
from melisma.features.pitch import PitchTracker
from melisma.features.pitch_track import CONTEXT_SECONDS, RESTING_HZ, RunningHum, held_pitch
from melisma.features.profile import Profiler
from melisma.inference.chain import Block, Timing
from melisma.inference.request import Request
from melisma.modules.singers import LEAST_SHARE, SingerRecord
from melisma.music.ranges import FRY_HZ, octave_shift

MEMORY_SECONDS = 30.0
TRACKER_PAST_SECONDS = 0.1  # with less, swift-f0 loses its footing on a steady tone
UNSURE_FRAMES = 2  # the newest, whose pitch is too uncertain to set the level or the octave by
USUAL_RMS = 0.05  # of singing at a microphone, until some has been heard
TUNING_SECONDS = 0.6  # of the past, in which the present note is found
GLIDE_SECONDS = 0.05  # the time constant with which a new singer or formant takes over
OCTAVE_SECONDS = 60.0  # of notes that are remembered
FIRST_FRAMES = 5  # of notes, on which the first octave is chosen
PAUSE_SECONDS = 0.4
WRONG_OCTAVES = 0.75  # between the shifted melody's median and the singer's, past which the octave is chosen again


class Listener:
    """Its first block starts with a lookahead's length of silence, so every block ends at the present."""

    def __init__(self, config: FeatureConfig, tracker: PitchTracker, source_rate: int, timing: Timing) -> None:
        mel = config.mel
        self.config, self.tracker, self.timing, self.length = config, tracker, timing, timing.frames + timing.lookahead
        past = np.clip(2 * timing.lookahead / mel.frame_rate, TRACKER_PAST_SECONDS, CONTEXT_SECONDS)
        remembered = round(MEMORY_SECONDS * mel.frame_rate)
        self.semitones, self.singing_rms = 0.0, USUAL_RMS
        self._audio = History((round(past * mel.frame_rate) + self.length) * mel.hop)
        self._hz = History(remembered, dtype=float)  # 0 where unvoiced
        self._sung_levels = History(remembered)
        self._profiler = Profiler(mel, source_rate, remembered // timing.frames)
        self._hum, self._octave = RunningHum(mel.frame_rate), RunningOctave(mel.frame_rate)
        self._held_hz = RESTING_HZ  # of the last final frame
        self._request: Request | None = None
        self._glide: tuple[SingerRecord, SingerRecord, float] | None = None  # from, to, and the share that is left

    def __call__(self, audio: np.ndarray, request: Request) -> Block:
        """From the next `timing.frames` hops at the mel's rate."""
        start, settings, level = self._hz.count, request.settings, self.config.level
        self._audio.add(audio)
        self._profiler.add(audio)
        self._track()
        hz, heard = self._hz[-self.length :], self._hz[-self._hz.count - self.timing.lookahead :]
        profile = self._profiler.profile(heard > 0, self.singing_rms)
        pitch = held_pitch(np.append(self._held_hz, hz))[0][1:]
        self._held_hz = pitch[self.timing.frames - 1]
        self.semitones = settings.offset + (
            self._octave.shift_for(request.singer) if settings.is_shift_automatic else 0
        )
        automatic = request.automatic_excitation(self.semitones)
        return Block(
            start,
            self.timing.frames,
            source_pitch=pitch,
            voiced=hz > 0,
            ratio=2 ** ((self.semitones + self._corrections(request)) / 12),
            rest=profile.rest[-self.length :] if self._sung_levels.count else (hz == 0).astype(np.float32),
            singing_rms=self.singing_rms,
            level=level,
            bandwidth_hz=profile.bandwidth_hz,
            excitation=automatic if settings.excitation == "auto" else settings.excitation,
            gate_db=request.gate_db(profile),
            request=self._glided(request),
            audio=self._audio[-self.length * self.config.mel.hop :].reshape(self.length, -1),
        )

    def _track(self) -> None:
        """The pitch of the new frames and again of the lookahead, and the singing's level."""
        frames, lookahead, level = self.timing.frames, self.timing.lookahead, self.config.level or self.singing_rms
        tracked = self.tracker.track(self._audio.values * np.float32(level / self.singing_rms), level)[-self.length :]
        levels = self._profiler.levels(len(self._hum.tracked.values))
        hz = self._hum(tracked, lookahead, levels, self.singing_rms, has_sung=self._sung_levels.count > 0)
        self._hz.add(hz, replacing=lookahead)
        heard = slice(-frames - UNSURE_FRAMES, -UNSURE_FRAMES)
        self._octave.add(hz[heard])
        if hz[heard].any():
            self._sung_levels.add(levels[heard][hz[heard] > 0])
            self.singing_rms = active_rms(self._sung_levels.values) or USUAL_RMS

    def _corrections(self, request: Request) -> np.ndarray:
        """[T] in semitones, by the notes as far as they have been sung."""
        if not request.tuning:
            return np.zeros(self.length)
        rate = self.config.mel.frame_rate
        return request.tuning.corrections(self._hz[-self.length - round(TUNING_SECONDS * rate) :], rate)[-self.length :]

    def _glided(self, wanted: Request) -> Request:
        """One step from the singer and the formant of the last block towards the wanted ones."""
        now = self._request or wanted
        share = 1 - math.exp(-self.timing.frames / self.config.mel.frame_rate / GLIDE_SECONDS)
        old, new, left = self._glide or (wanted.record, wanted.record, 0.0)
        old, left = (old, left * (1 - share)) if new is wanted.record else (now.record, 1 - share)
        record = old.towards(wanted.record, 1 - left) if left > LEAST_SHARE else wanted.record
        self._glide = old, wanted.record, left
        behind = (now.settings.formant - wanted.settings.formant) * (1 - share)
        settings = replace(wanted.settings, formant=wanted.settings.formant + behind * (abs(behind) > 0.01))
        self._request = replace(wanted, settings=settings, record=record)
        return self._request


class RunningOctave:
    """The first note decides. That is revised only in a pause, and only if it has turned out clearly wrong."""

    def __init__(self, frame_rate: float) -> None:
        self.pause_frames = PAUSE_SECONDS * frame_rate
        self.sung, self.silent_frames = History(round(OCTAVE_SECONDS * frame_rate)), 0
        self.semitones, self.decided_for = 0.0, ""

    def add(self, hz: np.ndarray) -> None:
        """The newest frames' pitch, with 0 where unvoiced."""
        notes = hz[hz > FRY_HZ]
        self.sung.add(notes)
        self.silent_frames = 0 if len(notes) else self.silent_frames + len(hz)

    def shift_for(self, singer: Singer) -> float:
        is_open = self.decided_for != singer.name
        if self.sung.count and (is_open or self.silent_frames >= self.pause_frames):
            pitch = torch.from_numpy(self.sung[-self.sung.count :])
            off = abs(math.log2(singer.median_hz / float(pitch.median())) - self.semitones / 12)
            if not self.decided_for or off > WRONG_OCTAVES:
                self.semitones = octave_shift(Melody(pitch, pitch > 0), singer)
            self.decided_for = singer.name if self.sung.count >= FIRST_FRAMES else ""
        return self.semitones
