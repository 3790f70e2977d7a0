"""The running form of a song's first pass: its level, melody, rests and bandwidth, from what has been sung so far."""

import math

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d

from melisma.config import FeatureConfig
from melisma.dsp.blocks import HighPass, History
from melisma.dsp.levels import active_rms, hop_powers, smoothed_rms
from melisma.features import profile
from melisma.features.hum import STEADY_DB, is_hum, may_be_hum
from melisma.features.pitch import PitchTracker

MEMORY_SECONDS = 30.0
TRACKER_PAST_SECONDS = 0.1  # with less, swift-f0 loses its footing on a steady tone
HUM_SECONDS = 2.0  # that are searched for it
USUAL_RMS = 0.05  # of singing at a microphone, until some has been heard
BANDWIDTH_SECONDS = 0.5  # between two looks at it


class RunningAnalysis:
    """Each array has a value for each mel frame, the newest last. The last `provisional` ones may still change."""

    def __init__(self, config: FeatureConfig, tracker: PitchTracker, source_rate: int, provisional: int) -> None:
        self.level, self.mel, self.tracker = config.level, config.mel, tracker
        self.source_rate, self.provisional = source_rate, provisional
        self.past = round(TRACKER_PAST_SECONDS * self.mel.frame_rate)
        frames = round(MEMORY_SECONDS * self.mel.frame_rate)
        self.hz = History(frames, dtype=float)  # 0 where unvoiced
        self._tracked = History(round(HUM_SECONDS * self.mel.frame_rate), dtype=float)  # the same, with any hum
        self._powers = History(frames, np.zeros(2), float)  # of each hop, and of what lies above the room's rumble
        self._sung_levels = History(frames)
        self._upper = HighPass(self.mel.sample_rate, profile.VOICE_HZ)
        self._window = np.hanning(self.mel.fft_size).astype(np.float32)
        self._spectrum, self._next_look = np.zeros(self.mel.fft_size // 2 + 1), 0.0
        self.singing_rms, self._hum_dbfs = USUAL_RMS, -math.inf
        self.bandwidth_hz = min(source_rate, self.mel.sample_rate) / 2

    @property
    def gain(self) -> float:
        """Brings the singing to the level that the voice was trained at."""
        return self.level / self.singing_rms if self.level else 1.0

    def add(self, audio: np.ndarray, frames: int) -> None:
        """`audio` is the recent past, at the mel's rate. Its last `frames` are new."""
        hop, changed = self.mel.hop, frames + self.provisional
        new = audio[-frames * hop :]
        self._powers.add(np.stack([hop_powers(new, hop), hop_powers(self._upper(new), hop)], 1))
        recent = audio[-(self.past + changed) * hop :] * np.float32(self.gain)
        self._tracked.add(self.tracker.track(recent, self.singing_rms * self.gain)[-changed:], self.provisional)
        levels = smoothed_rms(self._powers[-len(self._tracked.values) :][:, 0], self.mel)
        hz = self._without_hum(self._tracked.values, self._db(levels))[-changed:]
        self.hz.add(hz, self.provisional)
        if (is_sung := hz[:frames] > 0).any():
            self._sung_levels.add(levels[-changed:][:frames][is_sung])
            self.singing_rms = active_rms(self._sung_levels.values) or USUAL_RMS
            self._listen_for_bandwidth(audio[-self.mel.fft_size :])

    def rest(self, frames: int) -> np.ndarray:
        """[frames], the newest: from 0, where the singer makes a sound, to 1."""
        if not self._sung_levels.count:
            return (self.hz[-frames:] == 0).astype(np.float32)
        voiced, upper_db = self.hz.values > 0, self._db(smoothed_rms(self._powers.values[:, 1], self.mel))
        pause = round(profile.PAUSE_SECONDS * self.mel.frame_rate) | 1
        background_db = profile.pauses_db(maximum_filter1d(np.where(voiced, 0, upper_db), pause))
        if len(sounding := upper_db[upper_db > profile.SILENT_DB]):  # a background lies under all else, unlike a breath
            floor = len(sounding) * profile.FLOOR_PERCENTILE // 100
            background_db = min(background_db, np.partition(sounding, floor)[floor] + profile.FLOOR_MARGIN_DB)
        return profile.rest_shares(upper_db[-frames:], voiced[-frames:], background_db)

    def gate_db(self) -> float:
        """In dBFS, just above the quietest stretches so far."""
        levels = smoothed_rms(self._powers[-self._powers.count :][:, 0], self.mel)
        background_db = float(self._db(np.percentile(levels, profile.FLOOR_PERCENTILE))) + profile.FLOOR_MARGIN_DB
        return profile.automatic_gate_db(background_db) + 20 * math.log10(self.singing_rms)

    def _db(self, levels: np.ndarray) -> np.ndarray:
        return 20 * np.log10(levels / self.singing_rms + 1e-9)

    def _without_hum(self, hz: np.ndarray, level_db: np.ndarray) -> np.ndarray:
        """There is no time to wait and see whether a soft tone at the mains' pitch holds. It is taken for hum before
        the first note, and afterwards if it is no louder than a hum that has held."""
        singing_db = 20 * math.log10(self.singing_rms)
        if (hum := is_hum(hz, level_db, self.mel.frame_rate)).any():
            self._hum_dbfs = float(np.median(level_db[hum])) + singing_db
        is_likely = (level_db + singing_db < self._hum_dbfs + STEADY_DB) | (self._sung_levels.count == 0)
        return hz * ~(hum | (may_be_hum(hz, level_db) & is_likely))

    def _listen_for_bandwidth(self, audio: np.ndarray) -> None:
        self._spectrum += np.square(np.abs(fft.rfft(audio * self._window)))
        if self.hz.count >= self._next_look:
            self._next_look = self.hz.count + BANDWIDTH_SECONDS * self.mel.frame_rate
            self.bandwidth_hz = profile.top_hz(self._spectrum, self.mel.sample_rate, self.source_rate)
            self._spectrum *= 1 - BANDWIDTH_SECONDS / MEMORY_SECONDS
