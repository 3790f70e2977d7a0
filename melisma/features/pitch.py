"""Pitch and voicing on the mel's frames."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import MelConfig, PitchConfig
from melisma.dsp.blocks import BlockReader, crossfade, spans_over
from melisma.errors import require_extra
from melisma.features.pitch_track import (
    BLOCK_SECONDS,
    CONTEXT_SECONDS,
    frame_db,
    held_pitch,
    is_hum,
    on_frames,
    swift_track,
)
from melisma.io.workers import side_by_side

WINDOWS_AT_ONCE = 3
PRAAT_VOICING_THRESHOLD = 0.6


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
        tracks = crossfade(spans, side_by_side(jobs, min(len(spans), WINDOWS_AT_ONCE)))
        for span, part in zip(spans, tracks, strict=True):
            progress(span.stop / frames)
            parts.append(part)
        return continuous(np.concatenate(parts))

    def track(self, audio: np.ndarray, singing_rms: float | None = None) -> np.ndarray:
        """Hz for each mel frame, and 0 where unvoiced. `singing_rms` is the active level of the whole recording."""
        if self.config.tracker == "swift":
            swift = self._swift if torch.get_num_threads() > 1 else self._swift_alone  # as a worker or a stream is
            return swift_track(swift, audio, self.config, self.mel, singing_rms)
        (times, hz), frames = self._praat(audio), len(audio) // self.mel.hop
        if self.config.tracker == "praat_uncentred":
            return np.pad(hz, (0, max(frames - len(hz), 0)))[:frames]
        hz = on_frames((np.arange(frames) + 0.5) / self.mel.frame_rate, times, hz)
        return hz * ~is_hum(hz, frame_db(audio, self.mel, singing_rms), self.mel.frame_rate)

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
    """A pitch track as a `Melody`. See `held_pitch`."""
    return Melody(*map(torch.from_numpy, held_pitch(hz, frames)))
