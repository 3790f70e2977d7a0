"""Scores that need no pretrained model. One that is undefined for its input is None, never zero."""

import math

import librosa
import numpy as np
from scipy.fft import dct

from melisma.audio.melody import Melody

Scores = dict[str, float | None]

IN_TUNE_CENTS = 50
CEPSTRAL_ORDER = 24
ACTIVE_RANGE_DB = 40.0
LOUDNESS_RANGE_DB = 60.0
LOUDNESS_FRAME_SECONDS = 0.05
STFT_SIZES = (512, 1024, 2048)
STFT_FLOOR = 1e-4


def melody_scores(wanted: Melody, sung: Melody) -> Scores:
    """Accuracy is the share of the wanted voiced frames that are voiced and in tune."""
    frames = min(len(wanted), len(sung))
    want_on, sung_on = (each.voiced[:frames].cpu().numpy() for each in (wanted, sung))
    both = want_on & sung_on
    want_cents, sung_cents = (
        1200 * np.log2(each.pitch[:frames].cpu().double().numpy()[both]) for each in (wanted, sung)
    )
    errors = np.abs(want_cents - sung_cents)
    return {
        "pitch_accuracy": float((errors < IN_TUNE_CENTS).sum() / want_on.sum()) if want_on.any() else None,
        "pitch_rmse_cents": float(np.sqrt(np.mean(errors**2))) if both.any() else None,
        "pitch_correlation": correlation(want_cents, sung_cents),
        "voicing_error": float(np.mean(want_on != sung_on)) if frames else None,
    }


def loudness_correlation(source: np.ndarray, output: np.ndarray, sample_rate: int) -> float | None:
    """Of the two level curves in dB."""
    frame = round(LOUDNESS_FRAME_SECONDS * sample_rate)
    curves = (librosa.feature.rms(y=audio, frame_length=2 * frame, hop_length=frame)[0] for audio in (source, output))
    return correlation(*(librosa.amplitude_to_db(curve, top_db=LOUDNESS_RANGE_DB) for curve in curves))


def mel_cepstral_distortion(reference: np.ndarray, output: np.ndarray) -> float:
    """In dB, between two aligned log-mels [T, M], over the reference's active frames and without the level.

    The cepstra are the cosine series of the log-mel, so the figure cannot be compared with SPTK's.
    """
    level = 20 * np.log10(np.linalg.norm(np.exp(reference), axis=1))
    active = level > level.max() - ACTIVE_RANGE_DB
    cepstra = dct(reference[active] - output[active], axis=1)[:, 1 : CEPSTRAL_ORDER + 1] / (2 * reference.shape[1])
    return float(10 / math.log(10) * np.sqrt(2 * np.square(cepstra).sum(1)).mean())


def stft_distance(reference: np.ndarray, output: np.ndarray, band_share: float = 1.0) -> float | None:
    """Spectral convergence plus the mean log-magnitude error, over three resolutions and the lowest bins."""
    if not reference.any():
        return None
    distances = []
    for size in STFT_SIZES:
        wanted, made = (
            np.abs(librosa.stft(np.pad(audio, (0, size)), n_fft=size))[: round(band_share * size / 2) + 1]
            for audio in (reference, output)
        )
        ratio = np.maximum(wanted, STFT_FLOOR) / np.maximum(made, STFT_FLOOR)
        distances.append(np.linalg.norm(wanted - made) / np.linalg.norm(wanted) + np.abs(np.log(ratio)).mean())
    return float(np.mean(distances))


def correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def measured_shift(source: Melody, output: Melody) -> float:
    """The whole semitones by which most of a melody was moved."""
    both = source.voiced & output.voiced
    return float((12 * (output.pitch / source.pitch)[both].log2()).median().round()) + 0.0 if both.any() else 0.0
