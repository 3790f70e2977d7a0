"""Pitch and voicing on the mel's frames."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import MelConfig, PitchConfig
from melisma.dsp.blocks import BlockReader, crossfade, spans_over, true_runs
from melisma.dsp.levels import active_rms, frame_levels
from melisma.errors import require_extra
from melisma.features.harmonics import CLEAR_DB, LOW_HZ, PRESENT_DB, checked_octaves
from melisma.features.hum import is_hum
from melisma.features.periodicity import refined
from melisma.io.workers import side_by_side

BLOCK_SECONDS = 15.0
CONTEXT_SECONDS = 0.3
WINDOWS_AT_ONCE = 3
RESTING_HZ = 200.0  # the curve of a clip with no voiced frame
GLIDE_SEMITONES = 2.0  # a larger move between two of the tracker's frames is a leap, with no pitches in between
SWIFT_VOICING_THRESHOLD, PRAAT_VOICING_THRESHOLD = 0.5, 0.6
RANGE_MARGIN = 1.03
LOUD_DB = -12.0  # against the singing: where the tracker's doubts about a frame may be overruled
HELD_SECONDS = 0.15  # for which a note must last if the tracker doubts it, or if it has no harmonics


class PitchTracker:
    """May be called from several threads at once."""

    def __init__(self, config: PitchConfig, mel: MelConfig, threads: int | None = None) -> None:
        self.config, self.mel = config, mel
        if config.tracker == "swift":
            from swift_f0 import SwiftF0

            self._swift_alone, threads = SwiftF0(1), threads or torch.get_num_threads()
            self._swift = SwiftF0(threads, spin=False) if threads > 1 else self._swift_alone
        else:
            require_extra("parselmouth", "praat", "The Praat pitch tracker")

    def __call__(self, audio: np.ndarray) -> Melody:
        return continuous(self.track(audio))

    def stream(
        self,
        blocks: Iterable[np.ndarray],
        frames: int,
        progress: Callable[[float], None] = lambda share: None,
        singing_rms: float | None = None,
    ) -> Melody:
        """Track audio of any length, at the mel's sample rate."""
        reader, hop, rate = BlockReader(blocks), self.mel.hop, self.mel.frame_rate

        spans, parts = spans_over(frames, round(BLOCK_SECONDS * rate), round(CONTEXT_SECONDS * rate)), []
        jobs = (partial(self.track, reader.read(span.first * hop, span.last * hop), singing_rms) for span in spans)
        for span, part in zip(
            spans, crossfade(spans, side_by_side(jobs, min(len(spans), WINDOWS_AT_ONCE))), strict=True
        ):
            progress(span.stop / frames)
            parts.append(part)
        return continuous(np.concatenate(parts))

    def track(self, audio: np.ndarray, singing_rms: float | None = None) -> np.ndarray:
        """Hz for each mel frame, and 0 where unvoiced. `singing_rms` is the active level of the whole recording."""
        frames = len(audio) // self.mel.hop
        if self.config.tracker == "praat_uncentred":
            hz = self._praat(audio)[1]
            return np.pad(hz, (0, max(frames - len(hz), 0)))[:frames]
        centres, levels = (np.arange(frames) + 0.5) / self.mel.frame_rate, frame_levels(audio, self.mel)
        level_db = 20 * np.log10(levels / ((singing_rms or active_rms(levels)) + 1e-12) + 1e-9)
        if self.config.tracker == "swift":
            hz = self._checked_swift(audio, centres, level_db)
        else:
            hz = _on_frames(centres, *self._praat(audio))
        return hz * ~is_hum(hz, level_db, self.mel.frame_rate)

    def _checked_swift(self, audio: np.ndarray, centres: np.ndarray, level_db: np.ndarray) -> np.ndarray:
        """swift-f0 wavers between octaves on a rasp or a straight tone, and hears notes in whispers and fry."""
        low, high = self.config.low_hz, self.config.high_hz
        swift = self._swift if torch.get_num_threads() > 1 else self._swift_alone  # as a worker or a stream is
        found = swift.detect(audio, self.mel.sample_rate, low, high)
        sure = _on_frames(centres, found.timestamps, found.pitch_hz * (found.confidence >= SWIFT_VOICING_THRESHOLD))
        doubtful = found.pitch_hz[_nearest(centres, found.timestamps)] * (level_db > LOUD_DB)
        hz, contrast_db = checked_octaves(np.where(sure > 0, sure, doubtful), audio, self.mel)
        held = min(HELD_SECONDS * self.mel.frame_rate, len(hz) / 2)
        is_note = sure > 0
        for start, stop in true_runs(contrast_db > CLEAR_DB):
            is_note[start:stop] |= (sure[start:stop] == 0).sum() >= held
        hz *= is_note & (hz > low / RANGE_MARGIN) & (hz < high * RANGE_MARGIN)
        for start, stop in true_runs(hz > 0):
            is_held = stop - start >= held and hz[start] > LOW_HZ
            hz[start:stop] *= is_held or contrast_db[start:stop].max() > PRESENT_DB
        return refined(hz, audio, self.mel)

    def _praat(self, audio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        import parselmouth

        shortest = int(3.1 * self.mel.sample_rate / self.config.low_hz)  # Praat needs three periods
        sound = parselmouth.Sound(np.pad(audio, (0, max(shortest - len(audio), 0))).astype(float), self.mel.sample_rate)
        found = sound.to_pitch_ac(
            time_step=1 / self.mel.frame_rate,
            voicing_threshold=PRAAT_VOICING_THRESHOLD,
            pitch_floor=self.config.low_hz,
            pitch_ceiling=self.config.high_hz,
        )
        return found.xs(), found.selected_array["frequency"]


def continuous(hz: np.ndarray, frames: np.ndarray | None = None) -> Melody:
    """A pitch track with zeros as a `Melody`, at `frames` or at all of them. Frames outside the track are unvoiced.

    Each note holds to the middle of the gap beside it, so that a window over its edge sees that note and not a slide.
    """
    frames, sung = np.arange(len(hz)) if frames is None else frames, np.flatnonzero(hz > 0)
    if not len(sung):
        return Melody(torch.full([len(frames)], RESTING_HZ), torch.zeros(len(frames), dtype=torch.bool))
    nearest = sung[_nearest(frames, sung)]
    return Melody(torch.from_numpy(hz[nearest]).float(), torch.from_numpy(nearest == frames))


def _on_frames(centres: np.ndarray, times: np.ndarray, hz: np.ndarray) -> np.ndarray:
    voiced = hz > 0
    if not voiced.any():
        return np.zeros(len(centres))
    nearest = hz[_nearest(centres, times)]
    between = np.exp(np.interp(centres, times[voiced], np.log(hz[voiced])))
    is_glide = np.abs(12 * np.log2(np.maximum(nearest, 1) / between)) < GLIDE_SEMITONES / 2
    return np.where(is_glide, between, nearest)


def _nearest(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.rint(np.interp(points, known, np.arange(len(known)))).astype(int)
