"""What each singer's clips say about range, bandwidth and spectrum."""

from collections.abc import Sequence

import numpy as np
import torch

from melisma.config import MelConfig
from melisma.data.clips import Clip
from melisma.data.singers import Singer, mean_clarity
from melisma.dsp.mel import LOG_FLOOR, live_bands
from melisma.dsp.scales import to_hz, to_midi
from melisma.modules.singers import MelStatistics

BINS_PER_SEMITONE = 10
RANGE_PERCENTILES = (2, 50, 98)
# A singer's voice reaches as high as this much of the audio does: one bright clip cannot teach a top octave.
BANDWIDTH_SHARE, BANDWIDTH_SECONDS = 0.2, 60.0
MIN_BAND_SPAN = 0.1  # nats between a band's lowest and highest value


def pitch_histogram(clips: Sequence[Clip]) -> np.ndarray:
    """Sung frames in each tenth of a semitone, from MIDI note 0 to 128."""
    counts = np.zeros(128 * BINS_PER_SEMITONE, int)
    for clip in clips:
        pitch = clip.pitch()
        bins = np.rint(to_midi(pitch[pitch > 0]) * BINS_PER_SEMITONE).astype(int)
        counts += np.bincount(bins.clip(0, len(counts) - 1), minlength=len(counts))
    return counts


def describe_singer(name: str, clips: Sequence[Clip]) -> Singer:
    below = np.cumsum(pitch_histogram(clips))
    notes = np.searchsorted(below, np.array(RANGE_PERCENTILES) / 100 * below[-1]) / BINS_PER_SEMITONE
    low, median, high = (round(float(hz), 1) for hz in to_hz(notes))
    seconds = [clip.seconds for clip in clips]
    bandwidth_hz = bandwidth_reached([clip.take.summary.bandwidth_hz for clip in clips], seconds)
    clarity_db = mean_clarity([clip.take.summary.clarity_db for clip in clips], seconds)
    return Singer(name, low, median, high, bandwidth_hz, round(sum(seconds) / 60, 3), clarity_db=clarity_db)


def bandwidth_reached(bandwidths_hz: Sequence[float], seconds: Sequence[float]) -> float:
    """By enough of one singer's audio, whose pieces have these bandwidths and lengths."""
    brightest = sorted(zip(bandwidths_hz, seconds, strict=True), reverse=True)
    totals = np.cumsum([length for _, length in brightest])
    return brightest[int(np.searchsorted(totals, min(BANDWIDTH_SHARE * totals[-1], BANDWIDTH_SECONDS)))][0]


def average_singer(singers: Sequence[Singer]) -> Singer:
    """A base model's one singer, who is nobody."""
    low, median, high = (round(float(hz)) for hz in np.median([(s.low_hz, s.median_hz, s.high_hz) for s in singers], 0))
    top, minutes = max(singer.bandwidth_hz for singer in singers), sum(singer.minutes for singer in singers)
    return Singer("average", low, median, high, top, round(minutes, 1))


def mel_statistics(singers: Sequence[Sequence[Clip]], mel: MelConfig) -> MelStatistics:
    """From each singer's clips, counting a band only in recordings that fill it.

    The mean is each singer's own. The range is shared within a collection, as Amphion's is within a data set.
    """
    means, lows, highs = np.array([_band_statistics(clips, mel) for clips in singers]).transpose(1, 0, 2)
    collections = np.array([clips[0].take.recording.collection if clips else "" for clips in singers])
    for members in (collections == name for name in set(collections)):
        lows[members], highs[members] = lows[members].min(0), highs[members].max(0)
    lows = np.where(np.isfinite(lows), lows, LOG_FLOOR)
    return MelStatistics(
        *(torch.tensor(rows).float() for rows in (means, lows, np.maximum(highs, lows + MIN_BAND_SPAN)))
    )


def _band_statistics(clips: Sequence[Clip], mel: MelConfig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sums, frames = np.zeros(mel.bands), np.zeros(mel.bands)
    low, high = np.full(mel.bands, np.inf), np.full(mel.bands, -np.inf)
    for clip in clips:
        live = live_bands(mel, clip.take.summary.bandwidth_hz).numpy()
        total, lowest, highest = clip.band_statistics()
        sums, frames = sums + total * live, frames + clip.whole.frames * live
        low, high = np.where(live, np.minimum(low, lowest), low), np.where(live, np.maximum(high, highest), high)
    # Empty bands continue the last live one, so that a blend with a brighter singer has no step.
    filled = np.flatnonzero(frames)
    return np.interp(np.arange(mel.bands), filled, sums[filled] / frames[filled]) if clips else sums, low, high
