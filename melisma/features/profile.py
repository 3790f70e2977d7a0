"""What a recording holds beside its notes: where it rests, what fills those rests, and how high it reaches."""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d

from melisma.config import MelConfig
from melisma.dsp.bandwidth import bandwidth_hz, harmonic_limit_hz
from melisma.dsp.blocks import Blocks, forked, high_passed, regrouped, true_runs
from melisma.dsp.levels import hop_powers, smoothed_rms

VOICE_HZ = 300.0  # an unvoiced sound that has little above this is the room's, not the singer's
# Levels are in dB against the singing.
REST_DB = np.array([-32.0, -24.0])  # at the first it is a rest, and at the second not yet
ABOVE_BACKGROUND_DB = np.array([3.0, 8.0])  # likewise, in a noisy room
LOUDEST_BACKGROUND_DB, SILENT_DB = -4.0, -90.0
PAUSE_SECONDS = 0.2
BREATH_SECONDS = 15.0  # few phrases last longer
BACKGROUND_PERCENTILE = 25  # of the pauses, whose louder ones are breaths
FLOOR_PERCENTILE, FLOOR_BANDS = 5, 8
FLOOR_MARGIN_DB = 3.0  # by which a steady noise exceeds its floor
NOTE_DB = -15.0
QUICK_SECONDS, SLOW_SECONDS = 0.09, 0.5
DRY_FALL_DB, RINGING_DB = 16.0, 6.0  # some note of a dry song falls by over 20 dB in the quick time
GATE_MARGIN_DB, GATE_RANGE_DB = 6.0, (-50.0, -12.0)
BLOCK_FRAMES = 128


@dataclass(frozen=True)
class Profile:
    level_db: np.ndarray  # [T]
    rest: np.ndarray  # [T] from 0, where the singer makes a sound, to 1
    background_db: float  # what fills the pauses: noise, hum, echo or other instruments
    bandwidth_hz: float
    is_reverberant: bool

    @property
    def gate_db(self) -> float:
        """A level that lies just above the rests."""
        rests = self.level_db[self.rest > 0.9]
        return automatic_gate_db(float(np.percentile(rests, 75)) if len(rests) else SILENT_DB)


def automatic_gate_db(background_db: float) -> float:
    return float(np.clip(background_db + GATE_MARGIN_DB, *GATE_RANGE_DB))


def pauses_db(held_db: np.ndarray) -> float:
    """The level in the pauses, from the highest level within a pause's length of each frame, which is 0 near a note."""
    pauses = held_db[(held_db > SILENT_DB) & (held_db < LOUDEST_BACKGROUND_DB)]
    return float(np.percentile(pauses, BACKGROUND_PERCENTILE)) if len(pauses) else SILENT_DB


def rest_shares(upper_db: np.ndarray, voiced: np.ndarray, background_db: float) -> np.ndarray:
    """[T] from 0 to 1, from each frame's level above `VOICE_HZ`."""
    edges_db = np.maximum(REST_DB, background_db + ABOVE_BACKGROUND_DB)
    return (np.interp(upper_db, edges_db, (1, 0)) * ~voiced).astype(np.float32)


def top_hz(power: np.ndarray, sample_rate: int, source_rate: int) -> float:
    """Where a long-term spectrum ends, at a cut-off or at its last harmonic."""
    return min(bandwidth_hz(power, sample_rate, source_rate), harmonic_limit_hz(power, sample_rate))


class Profiler:
    """Measures the blocks, at the mel's rate, that pass through `tap`."""

    def __init__(self, mel: MelConfig, singing_rms: float) -> None:
        self.mel, self.singing_rms = mel, singing_rms
        self._window = np.hanning(mel.fft_size).astype(np.float32)
        self._spectrum = np.zeros(mel.fft_size // 2 + 1)
        self._powers, self._bands = [np.zeros((2, 0))], [np.zeros((0, FLOOR_BANDS))]
        lowest = VOICE_HZ / mel.sample_rate * mel.fft_size
        self._band_starts = np.geomspace(lowest, mel.fft_size // 2, FLOOR_BANDS, endpoint=False).round().astype(int)

    def tap(self, blocks: Blocks) -> Blocks:
        hop, size = self.mel.hop, self.mel.fft_size
        plain, to_filter = forked(regrouped(blocks, BLOCK_FRAMES * hop))
        for block, upper in zip(plain, high_passed(to_filter, self.mel.sample_rate, VOICE_HZ), strict=True):
            self._powers.append(np.stack([hop_powers(block, hop), hop_powers(upper, hop)]))
            frames = block[: len(block) // size * size].reshape(-1, size)
            power = np.square(np.abs(fft.rfft(frames * self._window))) * (2 / size / np.square(self._window).sum())
            self._spectrum += power.sum(0)
            self._bands.append(np.add.reduceat(power, self._band_starts, 1))
            yield block

    def profile(self, voiced: np.ndarray, source_rate: int) -> Profile:
        """Of all that has passed. `voiced` is the tracker's verdict on each frame."""
        powers = np.concatenate(self._powers, 1)[:, : len(voiced)]
        powers = np.pad(powers, [(0, 0), (0, len(voiced) - powers.shape[1])])
        level_db, upper_db = 20 * np.log10(smoothed_rms(powers, self.mel) / (self.singing_rms + 1e-12) + 1e-9)
        held_db = maximum_filter1d(np.where(voiced, 0, upper_db), round(PAUSE_SECONDS * self.mel.frame_rate) | 1)
        is_breathless = self._is_breathless(held_db < LOUDEST_BACKGROUND_DB, voiced, level_db)
        background_db = min(LOUDEST_BACKGROUND_DB if is_breathless else pauses_db(held_db), self._floor_db())
        rest, top = (
            rest_shares(upper_db, voiced, background_db),
            top_hz(self._spectrum, self.mel.sample_rate, source_rate),
        )
        return Profile(level_db, rest, background_db, top, self._rings(upper_db))

    def _is_breathless(self, is_pause: np.ndarray, voiced: np.ndarray, level_db: np.ndarray) -> bool:
        """Whether notes go on for longer than a breath, through dips in level. The tracker is then following a band."""
        return any(
            np.percentile(level_db[start:stop], FLOOR_PERCENTILE) < LOUDEST_BACKGROUND_DB
            for start, stop in true_runs(~is_pause)
            if voiced[start:stop].sum() > BREATH_SECONDS * self.mel.frame_rate
        )

    def _rings(self, level_db: np.ndarray) -> bool:
        """Whether notes die away, and none of them ends quickly."""
        lags = (round(seconds * self.mel.frame_rate) for seconds in (QUICK_SECONDS, SLOW_SECONDS))
        quick, slow = ((level_db[:-n] - level_db[n:]).max(initial=0, where=level_db[:-n] > NOTE_DB) for n in lags)
        return bool(quick < DRY_FALL_DB and slow > quick + RINGING_DB)

    def _floor_db(self) -> float:
        """The level that each band seldom falls below. A background lies under the notes too, unlike a consonant."""
        bands = np.concatenate(self._bands) / (self.singing_rms**2 + 1e-24)
        sounding = bands[bands.sum(1) > 10 ** (SILENT_DB / 10)]
        if not len(sounding):
            return SILENT_DB
        return float(10 * np.log10(np.percentile(sounding, FLOOR_PERCENTILE, 0).sum() + 1e-24)) + FLOOR_MARGIN_DB
