"""Finding notes that lie beyond the pitch tracker's range, about which the tracker itself cannot tell."""

import numpy as np

from melisma.audio.melody import Melody
from melisma.config import PitchConfig
from melisma.dsp.blocks import Blocks, regrouped, true_runs
from melisma.dsp.spectra import autocorrelation, peak_offset

FRAME_SECONDS = 0.125  # holds two and a half periods of 20 Hz
BLOCK_FRAMES = 16
LOWEST_HZ = 20.0
PERIODIC = 0.85  # normalised autocorrelation
QUIET = 0.1  # of the active level
MARGIN = 1.02
MIN_FRAMES = 2
NEAR_LIMIT = 1.25  # the tracker loses a fast glide this far inside its range
CARRIED_DB, CARRIED_SECONDS = 12.0, 0.08  # a sound goes on if it stays this near its note's level for this long


class RangeCheck:
    """A coarse pitch estimate with no upper limit, of the blocks that pass through `tap`."""

    def __init__(self, config: PitchConfig, sample_rate: int, active_rms: float) -> None:
        self.config, self.rate, self.floor = config, sample_rate, max(QUIET * active_rms, 1e-9)
        self.frame = round(FRAME_SECONDS * sample_rate)
        self._beyond: list[bool] = []

    def tap(self, blocks: Blocks) -> Blocks:
        for block in regrouped(blocks, BLOCK_FRAMES * self.frame):
            frames = block[: len(block) // self.frame * self.frame].reshape(-1, self.frame)
            is_loud, pitches = frames.std(1) > self.floor, np.full(len(frames), np.nan)
            if is_loud.any():
                lags = autocorrelation(frames[is_loud], np.ones(self.frame, np.float32), int(self.rate / LOWEST_HZ))
                pitches[is_loud] = [self._pitch(each) or np.nan for each in lags]
            self._beyond.extend((pitches <= self.config.low_hz / MARGIN) | (pitches >= self.config.high_hz * MARGIN))
            yield block

    def spans(self) -> list[tuple[float, float]]:
        """The start and end, in seconds, of each note found beyond the range."""
        runs = true_runs(np.array(self._beyond, bool))
        return [(start * FRAME_SECONDS, stop * FRAME_SECONDS) for start, stop in runs if stop - start >= MIN_FRAMES]

    def _pitch(self, lags: np.ndarray) -> float | None:
        lags, longest = lags / lags[0], len(lags)
        lags[: np.argmax(lags < 0)] = 0
        if lags.max() < PERIODIC or lags.min() >= 0:
            return None
        # The first good peak is the period; the later ones are its multiples.
        first = int(np.argmax(lags > 0.8 * lags.max()))
        peak = first + int(np.argmax(lags[first : first + first // 4 + 2]))
        return float(self.rate / (peak + peak_offset(*lags[peak - 1 : peak + 2]))) if 0 < peak < longest - 1 else None


def lost_glides(
    melody: Melody, level_db: np.ndarray, config: PitchConfig, frame_rate: float
) -> list[tuple[float, float]]:
    """The start and end, in seconds, of each sound that goes on from a note at the edge of the range, or leads to one.

    A glide is not periodic enough for `RangeCheck` to find it.
    """
    pitch, voiced, spans = melody.pitch.numpy(), melody.voiced.numpy(), []
    at_limit = voiced & ((pitch < config.low_hz * NEAR_LIMIT) | (pitch > config.high_hz / NEAR_LIMIT**0.25))
    for start, stop in true_runs(~voiced):
        for note, step in ((start - 1, 1), (stop, -1)):
            if 0 <= note < len(pitch) and at_limit[note]:
                is_carried = level_db[start:stop][::step] > level_db[note] - CARRIED_DB
                length = int(np.cumprod(is_carried).sum())
                first = start if step > 0 else stop - length
                if length >= CARRIED_SECONDS * frame_rate:
                    spans.append((first / frame_rate, (first + length) / frame_rate))
    return spans


def merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """In order, with those that overlap or nearly touch made one."""
    joined: list[tuple[float, float]] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1] + FRAME_SECONDS:
            joined[-1] = (joined[-1][0], max(joined[-1][1], stop))
        else:
            joined.append((start, stop))
    return joined
