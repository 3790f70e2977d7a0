"""What a recording holds beside its notes: where it rests, where it is quiet, and how high it reaches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from melisma.config import MelConfig
from melisma.dsp.bandwidth import bandwidth_hz, harmonic_limit_hz
from melisma.dsp.blocks import regrouped, true_runs
from melisma.dsp.filters import HighPass, neighbours, running_max, running_min
from melisma.dsp.levels import hop_powers, smoothed_rms
from melisma.dsp.spectra import power_spectra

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
GATE_MARGIN_DB, GATE_RANGE_DB = 6.0, (-50.0, -12.0)
PHRASE_SECONDS = 1.0  # of notes, for which the level must stay below the singing's to make a quiet phrase
DYING_DB, DYING_SECONDS = 6.0, 0.4  # a room whose RT60 is up to 4 s falls by more than that in this time
MOST_LIFT_DB, LIFT_GLIDE_SECONDS = 24.0, 0.1
BLOCK_FRAMES = 128  # in which a file is measured


@dataclass(frozen=True)
class Profile:
    singing_rms: float
    level_db: np.ndarray  # [T]
    lift_db: np.ndarray  # [T] that brings a quiet phrase up to the rest of the singing
    rest: np.ndarray  # [T] from 0, where the singer makes a sound, to 1
    bandwidth_hz: float  # where it ends, at a cut-off or at its last harmonic

    @property
    def gate_dbfs(self) -> float:
        """A level that lies just above the rests."""
        rests = self.level_db[self.rest > 0.9]
        above = np.clip((np.percentile(rests, 75) if len(rests) else SILENT_DB) + GATE_MARGIN_DB, *GATE_RANGE_DB)
        return float(above + 20 * np.log10(self.singing_rms + 1e-12))


class Profiler:
    """Measures audio at the mel's rate, a whole number of hops at a time."""

    def __init__(self, mel: MelConfig, source_rate: int) -> None:
        self.mel, self.source_rate = mel, source_rate
        self._upper, self._spare = HighPass(mel.sample_rate, VOICE_HZ), np.zeros(0, np.float32)
        self._powers = [np.zeros((2, 0))]  # of each hop, and of what lies above `VOICE_HZ`
        self._bands, self._spectrum = [np.zeros((0, FLOOR_BANDS))], np.zeros(mel.fft_size // 2 + 1)
        lowest = VOICE_HZ / mel.sample_rate * mel.fft_size
        self._band_starts = np.geomspace(lowest, mel.fft_size // 2, FLOOR_BANDS, endpoint=False).round().astype(int)

    def add_all(self, blocks: Iterable[np.ndarray]) -> None:
        for block in regrouped(blocks, BLOCK_FRAMES * self.mel.hop):
            self.add(block)

    def add(self, audio: np.ndarray) -> None:
        self._powers.append(np.stack([hop_powers(each, self.mel.hop) for each in (audio, self._upper(audio))]))
        power = power_spectra(audio := np.concatenate([self._spare, audio]), self.mel.fft_size)
        self._spare = audio[len(power) * self.mel.fft_size :]
        self._spectrum += power.sum(0)
        self._bands.append(np.add.reduceat(power, self._band_starts, 1))

    def profile(self, voiced: np.ndarray, singing_rms: float) -> Profile:
        """Of the newest frames, for each of which `voiced` is the tracker's verdict."""
        level_db, upper_db = 20 * np.log10(self._rms(len(voiced)) / (singing_rms + 1e-12) + 1e-9)
        held_db = running_max(np.where(voiced, 0, upper_db), pause := round(PAUSE_SECONDS * self.mel.frame_rate) | 1)
        # A consonant that comes out of digital silence is no background.
        pauses = held_db[(running_min(upper_db, pause) > SILENT_DB) & (held_db < LOUDEST_BACKGROUND_DB)]
        pauses_db = float(np.percentile(pauses, BACKGROUND_PERCENTILE)) if len(pauses) else SILENT_DB
        is_breathless = self._is_breathless(held_db < LOUDEST_BACKGROUND_DB, voiced, level_db)
        background_db = min(LOUDEST_BACKGROUND_DB if is_breathless else pauses_db, self._floor_db(singing_rms))
        lift_db = self._lift_db(level_db, voiced)
        low, high = np.maximum(REST_DB[:, None] - lift_db, background_db + ABOVE_BACKGROUND_DB[:, None])
        rest = ((high - upper_db) / (high - low)).clip(0, 1) * ~voiced
        power, rate = self._spectrum, self.mel.sample_rate
        bandwidth = min(bandwidth_hz(power, rate, self.source_rate), harmonic_limit_hz(power, rate))
        return Profile(singing_rms, level_db, lift_db, rest.astype(np.float32), bandwidth)

    def _rms(self, frames: int) -> np.ndarray:
        """[2, frames], with silence before the first that was added."""
        powers = np.concatenate(self._powers, 1)[:, -frames:]
        return smoothed_rms(np.concatenate([np.zeros((2, frames - powers.shape[1])), powers], 1), self.mel)

    def _lift_db(self, level_db: np.ndarray, voiced: np.ndarray) -> np.ndarray:
        """By the notes alone, laid end to end, so that it changes in the pause between two phrases.

        What is dying away is no note here, or a room's tail would be brought up as a quiet phrase.
        """
        reach = round(DYING_SECONDS * self.mel.frame_rate)
        recent_db = neighbours(level_db, 2 * reach + 1)[: reach + 1].max(0)
        if not len(notes := np.flatnonzero(voiced & (level_db > recent_db - DYING_DB))):
            return np.zeros(len(voiced), np.float32)
        phrase, glide = (round(each * self.mel.frame_rate) | 1 for each in (PHRASE_SECONDS, LIFT_GLIDE_SECONDS))
        peaks_db = running_min(running_max(level_db[notes], phrase), phrase)
        nearest = np.searchsorted((notes[1:] + notes[:-1]) / 2, np.arange(len(voiced)))
        return neighbours((-peaks_db).clip(0, MOST_LIFT_DB)[nearest], glide).mean(-2).astype(np.float32)

    def _is_breathless(self, is_pause: np.ndarray, voiced: np.ndarray, level_db: np.ndarray) -> bool:
        """Whether notes go on for longer than a breath, through dips in level. The tracker is then following a band."""
        return any(
            np.percentile(level_db[start:stop], FLOOR_PERCENTILE) < LOUDEST_BACKGROUND_DB
            for start, stop in true_runs(~is_pause)
            if voiced[start:stop].sum() > BREATH_SECONDS * self.mel.frame_rate
        )

    def _floor_db(self, singing_rms: float) -> float:
        """The level that each band seldom falls below. A background lies under the notes too, unlike a consonant."""
        bands = np.concatenate(self._bands) / (singing_rms**2 + 1e-24)
        sounding = bands[bands.sum(1) > 10 ** (SILENT_DB / 10)]
        if not len(sounding):
            return SILENT_DB
        return float(10 * np.log10(np.percentile(sounding, FLOOR_PERCENTILE, 0).sum() + 1e-24)) + FLOOR_MARGIN_DB
