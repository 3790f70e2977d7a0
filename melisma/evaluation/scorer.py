"""All the scores of one sound against its source."""

from dataclasses import dataclass
from pathlib import Path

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
from melisma.evaluation.pretrained import NotMeasured, SpeakerModel, naturalness
from melisma.evaluation.signals import Scores
from melisma.features.pitch import PitchTracker

MAX_MINUTES = 10
MIN_FRAMES = 8
EVALUATION_FEATURES = FeatureConfig()  # the same mel and tracker for every voice, so that voices can be compared


@dataclass(frozen=True)
class Measure:
    key: str
    group: str
    title: str
    higher_is_better: bool


MEASURES = (
    Measure("pitch_accuracy", "melody", "accuracy within 50 cents", True),
    Measure("pitch_rmse_cents", "melody", "RMSE in cents", False),
    Measure("pitch_correlation", "melody", "pitch correlation", True),
    Measure("voicing_error", "melody", "voicing error", False),
    Measure("loudness_correlation", "dynamics", "loudness correlation", True),
    Measure("mel_cepstral_distortion", "rebuilding", "mel-cepstral distortion, dB", False),
    Measure("stft_distance", "rebuilding", "multi-resolution STFT distance", False),
    Measure("target_similarity", "timbre", "similarity to the target", True),
    Measure("source_similarity", "timbre", "similarity to the source", False),
    Measure("naturalness", "naturalness", "DNSMOS, from 1 to 5", True),
    Measure("wer", "words", "WER", False),
    Measure("cer", "words", "CER", False),
)


@dataclass(frozen=True)
class Measured:
    """Mono, levelled audio at the evaluation's sample rate, with the features that are scored."""

    audio: np.ndarray
    mel: np.ndarray
    melody: Melody
    timbre: np.ndarray | None
    naturalness: float
    transcript: Transcript | None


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

    def analyse(self, source: Source, language: str | None = None, samples: int | None = None) -> Measured:
        """Another system's output is cut or padded to the `samples` that its source has."""
        audio, rate = levelled(source), EVALUATION_FEATURES.mel.sample_rate
        audio = audio if samples is None else BlockReader([audio]).read(0, samples)
        transcript = None if isinstance(self.recognizer, NotMeasured) else self.recognizer(audio, rate, language)
        mel = self.transform(torch.from_numpy(audio)).numpy()
        return Measured(audio, mel, self.tracker(audio), self._timbre(audio), naturalness(audio, rate), transcript)

    def timbre_of(self, path: Path) -> np.ndarray | None:
        """Of a recording's first minutes."""
        return self._timbre(levelled(open_audio(path), cut=True))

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
    target: np.ndarray | None,
    rebuilt_to_hz: float | None,
) -> Scores:
    """`target` is the singer's timbre. `rebuilt_to_hz` is the bandwidth to compare, if `source` is the singer's own."""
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
        scores["target_similarity"] = None if target is None else float(output.timbre @ target)
    if words and output.transcript:
        scores |= error_rates([(words.text, output.transcript.text)])
    return scores
