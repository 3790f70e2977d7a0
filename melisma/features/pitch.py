"""Pitch and voicing on the mel's frames."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from melisma.audio.blocks import Tape, overlapped
from melisma.config import MelConfig, PitchConfig
from melisma.errors import require_extra
from melisma.features.periodicity import refined
from melisma.records import Melody

BLOCK_SECONDS = 15.0
CONTEXT_SECONDS = 0.3
RESTING_HZ = 200.0  # the curve of a clip with no voiced frame
GLIDE_SEMITONES = 2.0  # a larger move between two of the tracker's frames is a leap, with no pitches in between
PRAAT_VOICING_THRESHOLD = 0.6


class PitchTracker:
    """May be called from several threads at once."""

    def __init__(self, config: PitchConfig, mel: MelConfig, threads: int | None = None) -> None:
        self.config, self.mel = config, mel
        if config.tracker == "swift":
            from swift_f0 import SwiftF0

            self._swift = SwiftF0(threads or torch.get_num_threads(), spin=False)
        else:
            require_extra("parselmouth", "praat", "The Praat pitch tracker")

    def __call__(self, audio: np.ndarray) -> Melody:
        return continuous(self.track(audio))

    def stream(
        self, blocks: Iterable[np.ndarray], frames: int, progress: Callable[[float], None] = lambda share: None
    ) -> Melody:
        """Track audio of any length, at the mel's sample rate."""
        tape, hop, rate = Tape(blocks), self.mel.hop, self.mel.frame_rate

        def track(start: int, stop: int) -> np.ndarray:
            progress(start / frames)
            return self.track(tape.read(start * hop, stop * hop))

        parts = overlapped(track, frames, round(BLOCK_SECONDS * rate), round(CONTEXT_SECONDS * rate))
        return continuous(np.concatenate(list(parts)))

    def track(self, audio: np.ndarray) -> np.ndarray:
        """Hz for each mel frame, and 0 where unvoiced."""
        frames = len(audio) // self.mel.hop
        centres = (np.arange(frames) + 0.5) / self.mel.frame_rate
        if self.config.tracker == "swift":
            found = self._swift.detect(audio, self.mel.sample_rate, self.config.low_hz, self.config.high_hz)
            hz = _on_frames(centres, found.timestamps, found.pitch_hz * (found.confidence >= 0.5))
            return refined(hz, audio, self.mel)
        times, hz = self._praat(audio)
        if self.config.tracker == "praat_uncentred":
            return np.pad(hz, (0, max(frames - len(hz), 0)))[:frames]
        return _on_frames(centres, times, hz)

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


def continuous(hz: np.ndarray) -> Melody:
    """Carry a track with zeros through its unvoiced frames. Each note holds to the middle of the gap beside it,
    so that the window around a note's edge hears that note and not a slide."""
    voiced = hz > 0
    sung = np.flatnonzero(voiced)
    pitch = hz[sung[_nearest(np.arange(len(hz)), sung)]] if len(sung) else np.full(len(hz), RESTING_HZ)
    return Melody(torch.from_numpy(pitch).float(), torch.from_numpy(voiced))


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
