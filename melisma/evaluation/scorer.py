"""All the scores of one sound against its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from melisma.asr.error_rates import error_rates
from melisma.asr.lyrics import Reference
from melisma.asr.recognizers import Recognizer, Transcript
from melisma.audio.melody import Melody
from melisma.audio.meta import scan_audio
from melisma.audio.reading import Source, open_audio, refuse_longer
from melisma.config import FeatureConfig
from melisma.dsp.blocks import BlockReader
from melisma.dsp.mel import MelTransform, live_bands
from melisma.evaluation import signals
from melisma.evaluation.pretrained import NotMeasured, SpeakerModel, centre, naturalness
from melisma.evaluation.signals import Scores
from melisma.evaluation.texture import Texture, texture_of, texture_scores
from melisma.features.pitch import PitchTracker

MAX_MINUTES = 10
MIN_FRAMES = 8
TEXTURE_SECONDS = 60  # of each real recording
EVALUATION_FEATURES = FeatureConfig()  # the same mel and tracker for every voice, so that voices can be compared


@dataclass(frozen=True)
class Measure:
    key: str
    group: str
    title: str
    better: Literal["↑", "↓", "→ 1"]


MEASURES = (
    Measure("pitch_accuracy", "melody", "accuracy within 50 cents", "↑"),
    Measure("pitch_rmse_cents", "melody", "RMSE in cents", "↓"),
    Measure("pitch_correlation", "melody", "pitch correlation", "↑"),
    Measure("voicing_error", "melody", "voicing error", "↓"),
    Measure("loudness_correlation", "dynamics", "loudness correlation", "↑"),
    Measure("mel_cepstral_distortion", "rebuilding", "mel-cepstral distortion, dB", "↓"),
    Measure("stft_distance", "rebuilding", "multi-resolution STFT distance", "↓"),
    Measure("target_similarity", "timbre", "similarity to the target", "↑"),
    Measure("source_similarity", "timbre", "similarity to the source", "↓"),
    Measure("naturalness", "naturalness", "DNSMOS, from 1 to 5", "↑"),
    Measure("formant_depth", "texture", "depth of the formants", "→ 1"),
    Measure("upper_contrast", "texture", "contrast above 3 kHz", "→ 1"),
    Measure("upper_flutter", "texture", "flutter above 3 kHz", "→ 1"),
    Measure("breath_contrast", "texture", "contrast in breaths", "→ 1"),
    Measure("words_lost", "words", "words lost, nats a token", "↓"),
    Measure("wer", "words", "WER", "↓"),
    Measure("cer", "words", "CER", "↓"),
)


@dataclass(frozen=True)
class Measured:
    """Mono, levelled audio at the evaluation's sample rate, with the features that are scored."""

    audio: np.ndarray
    mel: np.ndarray
    melody: Melody
    timbre: np.ndarray | None
    naturalness: float
    texture: Texture
    transcript: Transcript | None
    surprise: float | None  # the recogniser's at the source's words


class RealSinging(NamedTuple):
    """One recording of a singer."""

    timbre: np.ndarray | None
    texture: Texture


class Scorer:
    def __init__(self, recognizer: Recognizer | NotMeasured, speakers: SpeakerModel | NotMeasured) -> None:
        self.recognizer, self.speakers = recognizer, speakers
        self.transform, self.tracker = (
            MelTransform(EVALUATION_FEATURES.mel),
            PitchTracker(EVALUATION_FEATURES.pitch, EVALUATION_FEATURES.mel),
        )

    @property
    def not_measured(self) -> dict[str, str]:
        """The reason for each group of measures that lacks its model."""
        models = {"timbre": self.speakers, "words": self.recognizer}
        return {group: each.reason for group, each in models.items() if isinstance(each, NotMeasured)}

    def analyse(self, audio: Source, language: str | None = None, source: Measured | None = None) -> Measured:
        """An output is cut or padded to the length of its `source`, and heard in the same language."""
        samples, rate = levelled(audio), EVALUATION_FEATURES.mel.sample_rate
        if source:
            samples = BlockReader([samples]).read(0, len(source.audio))
            language = source.transcript.language if source.transcript else None
        transcript = surprise = None
        if not isinstance(self.recognizer, NotMeasured):
            transcript = self.recognizer(samples, rate, language)
            surprise = self.recognizer.surprise(samples, rate, (source and source.transcript) or transcript)
        mel, melody = self.transform(torch.from_numpy(samples)).numpy(), self.tracker(samples)
        texture = texture_of(samples, audio.sample_rate, melody, self.transform)
        timbre = self._timbre(samples)
        return Measured(samples, mel, melody, timbre, naturalness(samples, rate), texture, transcript, surprise)

    def real_singing(self, path: Path) -> RealSinging:
        """Of a recording's first minutes."""
        audio = levelled(file := open_audio(path), cut=True)
        start = audio[: TEXTURE_SECONDS * EVALUATION_FEATURES.mel.sample_rate]
        return RealSinging(
            self._timbre(audio), texture_of(start, file.sample_rate, self.tracker(start), self.transform)
        )

    def _timbre(self, audio: np.ndarray) -> np.ndarray | None:
        return (
            None
            if isinstance(self.speakers, NotMeasured)
            else self.speakers(audio, EVALUATION_FEATURES.mel.sample_rate)
        )


def levelled(source: Source, cut: bool = False) -> np.ndarray:
    """All of a source at the evaluation's sample rate and level. One that is too long is refused, or else `cut`."""
    if not cut:
        refuse_longer(source, MAX_MINUTES)
    found, mel = scan_audio(source), EVALUATION_FEATURES.mel
    samples = min(max(found.length_at(mel.sample_rate), MIN_FRAMES * mel.hop), MAX_MINUTES * 60 * mel.sample_rate)
    return BlockReader(found.levelled(mel.sample_rate, EVALUATION_FEATURES.level)).read(0, samples)


def score(
    output: Measured,
    source: Measured,
    shift: float,
    words: Reference | None,
    real: Sequence[RealSinging],
    rebuilt_to_hz: float | None,
) -> Scores:
    """`real` is the singer's. `rebuilt_to_hz` is the bandwidth to compare, if `source` is the singer's own."""
    scores: Scores = dict.fromkeys(measure.key for measure in MEASURES)
    scores |= signals.melody_scores(source.melody.shifted(shift), output.melody)
    scores["loudness_correlation"] = signals.loudness_correlation(
        source.audio, output.audio, EVALUATION_FEATURES.mel.sample_rate
    )
    scores["naturalness"] = output.naturalness
    if rebuilt_to_hz:
        bands, share = (
            live_bands(EVALUATION_FEATURES.mel, rebuilt_to_hz).numpy(),
            2 * rebuilt_to_hz / EVALUATION_FEATURES.mel.sample_rate,
        )
        scores["mel_cepstral_distortion"] = signals.mel_cepstral_distortion(source.mel[:, bands], output.mel[:, bands])
        scores["stft_distance"] = signals.stft_distance(source.audio, output.audio, share)
    if output.timbre is not None and source.timbre is not None:
        scores["source_similarity"] = float(output.timbre @ source.timbre)
        scores["target_similarity"] = likeness(output.timbre, real)
    scores |= texture_scores(output.texture, [each.texture for each in real])
    if output.surprise is not None and source.surprise is not None:
        scores["words_lost"] = output.surprise - source.surprise
    if words and output.transcript:
        scores |= error_rates([(words.text, output.transcript.text)])
    return scores


def likeness(timbre: np.ndarray | None, real: Sequence[RealSinging]) -> float | None:
    """The cosine to the middle of the real recordings."""
    known = [each.timbre for each in real if each.timbre is not None]
    return float(timbre @ centre(known)) if known and timbre is not None else None
