"""From swift-f0's raw output to a pitch track: Hz for each mel frame, and 0 where unvoiced. It needs no torch.

`swift_track` is the one place where the tracker is corrected, in three steps.

1. The spectrum says whether a note is there, and in which octave. swift-f0 wavers between octaves on a rasp or a
   straight tone, and hears notes in whispers and fry.
2. The autocorrelation gives the exact period, and the soft edges of notes. swift-f0 smooths turns, and drops edges.
3. Mains hum is taken out, or a voice would sing it through every rest.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from melisma.config import MelConfig, PitchConfig
from melisma.dsp.blocks import true_runs
from melisma.dsp.filters import neighbours, running_max
from melisma.dsp.levels import active_rms, frame_levels
from melisma.dsp.spectra import autocorrelation, fast_size, hann, peak_offset, rfft

BLOCK_SECONDS, CONTEXT_SECONDS = 15.0, 0.3  # in which a long recording is tracked
RESTING_HZ = 200.0  # the curve of a clip with no voiced frame
GLIDE_SEMITONES = 2.0  # a larger move between two of the tracker's frames is a leap, with no pitches in between
VOICING_THRESHOLD = 0.5
RANGE_MARGIN = 1.03
LOUD_DB = -12.0  # against the singing: where the tracker's doubts about a frame may be overruled
HELD_SECONDS = 0.15  # for which a note must last if the tracker doubts it, or if it has no harmonics

# The spectrum.
HARMONICS = 8
OCTAVES = np.array([0.5, 1, 2])
WINDOW_SECONDS = 0.046
LOW_HZ = 100.0  # a lower pitch needs twice the window to show what lies between its harmonics
STEADY_SECONDS = 0.1  # for which a contrast must hold to overrule the tracker
PRESENT_DB, CLEAR_DB = 7.0, 14.0  # of contrast
NO_GAP_DB, GAP_DB = 2.5, 5.0  # real singers' own odd harmonics lie at most 4 dB down throughout
FEW_GAPS_PENALTY_DB = 8.0

# The autocorrelation.
MIN_PERIODS = 3  # in the window; a lower note is left as the tracker gave it
HIGHEST_HZ = 5000.0  # above it a voice is mostly breath
SEARCH_SEMITONES = 2.0
PERIODIC = 0.5  # the least correlation, one period apart, of a voiced frame
EDGE_SECONDS = 0.1  # how far a note may grow at either end
CHUNK_FRAMES = 64  # at a time; more fall out of the processor's cache
FAINT = 0.15  # of the sung frames' RMS; a note does not grow into what is fainter, which is its echo

# Hum.
MAINS_HZ, MULTIPLES = (50.0, 60.0), np.array([1, 2, 3])  # a tracker may take any multiple for the hum's pitch
EXACT, NEAR = 0.01, 0.04  # of the frequency
HUM_HELD_SECONDS = 0.3
QUIET_DB = -9.0  # against the singing
STEADY_DB = 3.0


def swift_track(
    swift: Any, audio: np.ndarray, config: PitchConfig, mel: MelConfig, singing_rms: float | None = None
) -> np.ndarray:
    """`swift` is a `SwiftF0`, and `singing_rms` the active level of the whole recording."""
    level_db, low, high = frame_db(audio, mel, singing_rms), config.low_hz, config.high_hz
    found, centres = swift.detect(audio, mel.sample_rate, low, high), (np.arange(len(level_db)) + 0.5) / mel.frame_rate
    sure = on_frames(centres, found.timestamps, found.pitch_hz * (found.confidence >= VOICING_THRESHOLD))
    doubtful = found.pitch_hz[_nearest(centres, found.timestamps)] * (level_db > LOUD_DB)
    hz, contrast_db = _checked_octaves(np.where(sure > 0, sure, doubtful), audio, mel)
    held = min(HELD_SECONDS * mel.frame_rate, len(hz) / 2)
    is_note = sure > 0
    for start, stop in true_runs(contrast_db > CLEAR_DB):
        is_note[start:stop] |= (sure[start:stop] == 0).sum() >= held
    hz *= is_note & (hz > low / RANGE_MARGIN) & (hz < high * RANGE_MARGIN)
    for start, stop in true_runs(hz > 0):
        is_held = stop - start >= held and hz[start] > LOW_HZ
        hz[start:stop] *= is_held or contrast_db[start:stop].max() > PRESENT_DB
    hz = refined(hz, audio, mel)
    return hz * ~is_hum(hz, level_db, mel.frame_rate)


def frame_db(audio: np.ndarray, mel: MelConfig, singing_rms: float | None) -> np.ndarray:
    """[T]: each frame's level against the singing."""
    levels = frame_levels(audio, mel)
    return 20 * np.log10(levels / ((singing_rms or active_rms(levels)) + 1e-12) + 1e-9)


def held_pitch(hz: np.ndarray, frames: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A pitch with no gaps, and the voicing, at `frames` or at all of them. Frames outside the track are unvoiced.

    Each note holds to the middle of the gap beside it, so that a window over its edge sees that note and not a slide.
    """
    frames, sung = np.arange(len(hz)) if frames is None else frames, np.flatnonzero(hz > 0)
    if not len(sung):
        return np.full(len(frames), RESTING_HZ, np.float32), np.zeros(len(frames), bool)
    nearest = sung[_nearest(frames, sung)]
    return hz[nearest].astype(np.float32), nearest == frames


def on_frames(centres: np.ndarray, times: np.ndarray, hz: np.ndarray) -> np.ndarray:
    voiced = hz > 0
    if not voiced.any():
        return np.zeros(len(centres))
    nearest = hz[_nearest(centres, times)]
    between = np.exp(np.interp(centres, times[voiced], np.log(hz[voiced])))
    is_glide = np.abs(12 * np.log2(np.maximum(nearest, 1) / between)) < GLIDE_SEMITONES / 2
    return np.where(is_glide, between, nearest)


def _nearest(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.rint(np.interp(points, known, np.arange(len(known)))).astype(int)


def _checked_octaves(hz: np.ndarray, audio: np.ndarray, mel: MelConfig) -> tuple[np.ndarray, np.ndarray]:
    """`hz` with its octave errors mended, and the contrast in dB of its harmonics around each frame.

    `hz` has a value for each mel frame of `audio`, and 0 for those to leave out.

    A pitch is present where its harmonics stand above what lies half way between them. Formants can make a true pitch's
    even harmonics the stronger ones, but never all of them. So the octave above wins only if it leaves a gap
    everywhere, as it does in a rasp, whose weak subharmonics are its texture and not its note.
    """
    levels = np.zeros((len(OCTAVES), len(hz), 2 * HARMONICS + 1))
    for rows, seconds in (((hz > 0) & (hz < LOW_HZ), 2 * WINDOW_SECONDS), (hz >= LOW_HZ, WINDOW_SECONDS)):
        if not rows.any():
            continue
        spectra = _spectra(audio, np.flatnonzero(rows), seconds, mel)
        levels[:, rows] = [_half_harmonics(spectra, octave * hz[rows] / mel.sample_rate) for octave in OCTAVES]
    contrasts, gaps = _contrast(levels), _gap(levels)
    is_high = (gaps[1] < NO_GAP_DB) & (contrasts[0] > CLEAR_DB)
    proposed = hz * np.select([gaps[2] > GAP_DB, is_high], [2, 0.5], 1)
    # A frame moves to the octave that its neighbours propose, if its own spectrum allows that.
    distances = np.abs(np.log2((OCTAVES[:, None] * hz + 1) / (_steady(proposed, hz > 0, mel) + 1)))
    nearest = distances.argmin(0)
    is_allowed = (contrasts[nearest, np.arange(len(hz))] > PRESENT_DB / 2) & (distances.min(0) < 1 / 6)
    return hz * np.where(is_allowed, OCTAVES[nearest], 1), _steady(contrasts[1], hz > 0, mel)


def _contrast(levels: np.ndarray) -> np.ndarray:
    """How far the first five harmonics stand above their surroundings. The median, so that no formant decides."""
    return np.median((levels[..., 1::2] - (levels[..., :-1:2] + levels[..., 2::2]) / 2)[..., :5], -1)


def _gap(levels: np.ndarray) -> np.ndarray:
    """The depth that all gaps between harmonics but one reach. Where noise fills the upper ones, four deep ones do."""
    gaps = (levels[..., 1:-2:2] + levels[..., 3::2]) / 2 - levels[..., 2:-1:2]
    return np.maximum(np.sort(gaps)[..., 1], gaps[..., :4].min(-1) - FEW_GAPS_PENALTY_DB)


def _steady(values: np.ndarray, within: np.ndarray, mel: MelConfig) -> np.ndarray:
    """The running median, inside each run of `within`."""
    steady, size = np.zeros_like(values), round(STEADY_SECONDS * mel.frame_rate) | 1
    for start, stop in true_runs(within):
        steady[start:stop] = np.sort(neighbours(values[start:stop], size), 0)[size // 2]
    return steady


def _spectra(audio: np.ndarray, rows: np.ndarray, seconds: float, mel: MelConfig) -> np.ndarray:
    """Complex [rows, bins], around the middle of each of these frames."""
    size = 2 * fast_size(round(seconds * mel.sample_rate / 2))
    windows = sliding_window_view(np.pad(audio, (size // 2, size)), size)
    return rfft(windows[rows * mel.hop + mel.hop // 2] * hann(size))


def _half_harmonics(spectra: np.ndarray, cycles_per_sample: np.ndarray) -> np.ndarray:
    """[rows, 2 * HARMONICS + 1]: the level in dB at each multiple of half the pitch."""
    top = spectra.shape[1] - 1
    bins = np.rint(top * cycles_per_sample[:, None] * np.arange(1, 2 * HARMONICS + 2)).astype(int)
    return 20 * np.log10(np.abs(np.take_along_axis(spectra, bins.clip(max=top), 1)) + 1e-11)


def refined(hz: np.ndarray, audio: np.ndarray, mel: MelConfig) -> np.ndarray:
    """`hz`, a value for each mel frame and 0 where unvoiced, moved onto the nearest periods and grown at its edges."""
    if not hz.any():
        return hz
    size = mel.hop + 2 * round((WINDOW_SECONDS * mel.sample_rate - mel.hop) / 2)
    frames = sliding_window_view(np.pad(audio, (size - mel.hop) // 2), size)[:: mel.hop]
    edge, lags = round(EDGE_SECONDS * mel.frame_rate), size // MIN_PERIODS
    correlation, rows = np.zeros((len(hz), lags), np.float32), np.flatnonzero(running_max(hz > 0, 2 * edge + 1))
    for part in np.array_split(rows, -(-len(rows) // CHUNK_FRAMES)):  # only notes, and what they may grow into
        correlation[part] = autocorrelation(frames[part], hann(size), lags, HIGHEST_HZ / mel.sample_rate)
    power = correlation[:, 0].copy()
    correlation /= power[:, None] + 1e-20
    is_loud = power > FAINT**2 * power[hz > 0].mean()
    peaks = _peak_near(hz, correlation, mel.sample_rate)
    hz = np.where(peaks > 0, peaks, hz)
    for _ in range(edge):
        padded = np.concatenate([[0], hz, [0]])
        beside = np.where(padded[:-2] > 0, padded[:-2], padded[2:]) * (hz == 0) * is_loud
        if not beside.any() or not (grown := _peak_near(beside, correlation, mel.sample_rate)).any():
            break
        hz = hz + grown
    return hz


def _peak_near(hz: np.ndarray, correlation: np.ndarray, sample_rate: int) -> np.ndarray:
    """The pitch of each frame's best peak near `hz`, and 0 where `hz` is 0 or no peak is high enough."""
    found, rows = np.zeros(len(hz)), np.flatnonzero(hz)
    before, here, after = correlation[rows, :-2], correlation[rows, 1:-1], correlation[rows, 2:]
    lags, period, reach = np.arange(1, here.shape[1] + 1), sample_rate / hz[rows, None], 2 ** (SEARCH_SEMITONES / 12)
    is_peak = (here > before) & (here >= after) & (here > PERIODIC) & (lags > period / reach) & (lags < period * reach)
    kept = np.flatnonzero(is_peak.any(1))
    best = (here * is_peak)[kept].argmax(1)
    found[rows[kept]] = sample_rate / (lags[best] + peak_offset(*(side[kept, best] for side in (before, here, after))))
    return found


def is_hum(hz: np.ndarray, level_db: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T] bool, from a pitch track and each frame's level against the singing.

    A soft tone that holds its level and the mains' exact pitch shows that there is hum. Every frame near that pitch
    and no louder is then hum too, however short the gap that it fills.
    """
    found, is_quiet = np.zeros(len(hz), bool), (hz > 0) & (level_db < QUIET_DB)
    if is_quiet.sum() < HUM_HELD_SECONDS * frame_rate:
        return found
    for mains in MAINS_HZ:
        distance = _distance(hz, mains)
        for start, stop in true_runs((distance < EXACT) & is_quiet):
            if stop - start < HUM_HELD_SECONDS * frame_rate:
                continue
            low, middle, high = np.percentile(level_db[start:stop], [20, 50, 80])
            if high - low < STEADY_DB:
                found |= (distance < NEAR) & (level_db < middle + STEADY_DB)
    return found


def _distance(hz: np.ndarray, mains: float) -> np.ndarray:
    return np.abs(hz[:, None] / (mains * MULTIPLES) - 1).min(1)
