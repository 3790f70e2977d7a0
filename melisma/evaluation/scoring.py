"""All the scores of one sound against its source."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from melisma.asr.error_rates import error_rates
from melisma.asr.lyrics import Reference
from melisma.asr.recognizers import Recognizer, Transcript
from melisma.audio.blocks import Tape
from melisma.audio.mel import MelTransform, live_bands
from melisma.audio.meta import survey
from melisma.audio.reading import Source, open_audio, refuse_longer
from melisma.config import FeatureConfig
from melisma.evaluation import signals
from melisma.evaluation.pretrained import NotMeasured, SpeakerEncoder
from melisma.evaluation.signals import Scores
from melisma.features.pitch import PitchTracker
from melisma.modules.inputs import Melody

MAX_MINUTES = 10
MIN_FRAMES = 8
YARDSTICK = FeatureConfig()  # the same mel and tracker for every voice, so that voices can be compared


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
    Measure("wer", "words", "WER", False),
    Measure("cer", "words", "CER", False),
)


@dataclass(frozen=True)
class Heard:
    """A sound as the scores see it: mono, levelled, at the yardstick's rate."""

    audio: np.ndarray
    mel: np.ndarray
    melody: Melody
    timbre: np.ndarray | None
    transcript: Transcript | None


class Scorer:
    def __init__(self, recognizer: Recognizer | NotMeasured, speakers: SpeakerEncoder | NotMeasured) -> None:
        self.recognizer, self.speakers = recognizer, speakers
        self.transform, self.tracker = MelTransform(YARDSTICK.mel), PitchTracker(YARDSTICK.pitch, YARDSTICK.mel)

    @property
    def not_measured(self) -> dict[str, str]:
        """The reason for each group of measures that lacks its model."""
        listeners = {"timbre": self.speakers, "words": self.recognizer}
        return {group: each.reason for group, each in listeners.items() if isinstance(each, NotMeasured)}

    def hear(self, source: Source, language: str | None = None) -> Heard:
        audio, rate = levelled(source), YARDSTICK.mel.sample_rate
        transcript = None if isinstance(self.recognizer, NotMeasured) else self.recognizer(audio, rate, language)
        mel = self.transform(torch.from_numpy(audio)).numpy()
        return Heard(audio, mel, self.tracker(audio), self._timbre(audio), transcript)

    def timbre_of(self, path: Path) -> np.ndarray | None:
        """Of a recording's first minutes."""
        return self._timbre(levelled(open_audio(path), cut=True))

    def _timbre(self, audio: np.ndarray) -> np.ndarray | None:
        return None if isinstance(self.speakers, NotMeasured) else self.speakers(audio, YARDSTICK.mel.sample_rate)


def levelled(source: Source, cut: bool = False) -> np.ndarray:
    """All of a source at the yardstick's rate and level. One that is too long is refused, or else `cut`."""
    if not cut:
        refuse_longer(source, MAX_MINUTES)
    found, mel = survey(source), YARDSTICK.mel
    samples = min(max(found.length_at(mel.sample_rate), MIN_FRAMES * mel.hop), MAX_MINUTES * 60 * mel.sample_rate)
    return Tape(found.levelled(mel.sample_rate, YARDSTICK.level)).read(0, samples)


def score(
    heard: Heard,
    source: Heard,
    shift: float,
    words: Reference | None,
    target: np.ndarray | None,
    rebuilt_to_hz: float | None,
) -> Scores:
    """`target` is the singer's timbre. `rebuilt_to_hz` is the bandwidth to compare, if `source` is the singer's own."""
    scores: Scores = dict.fromkeys(measure.key for measure in MEASURES)
    scores |= signals.melody_scores(source.melody.shifted(shift), heard.melody)
    scores["loudness_correlation"] = signals.loudness_correlation(source.audio, heard.audio, YARDSTICK.mel.sample_rate)
    if rebuilt_to_hz:
        bands, share = live_bands(YARDSTICK.mel, rebuilt_to_hz).numpy(), 2 * rebuilt_to_hz / YARDSTICK.mel.sample_rate
        scores["mel_cepstral_distortion"] = signals.mel_cepstral_distortion(source.mel[:, bands], heard.mel[:, bands])
        scores["stft_distance"] = signals.stft_distance(source.audio, heard.audio, share)
    if heard.timbre is not None and source.timbre is not None:
        scores["source_similarity"] = float(heard.timbre @ source.timbre)
        scores["target_similarity"] = None if target is None else float(heard.timbre @ target)
    if words and heard.transcript:
        scores |= error_rates([(words.text, heard.transcript.text)])
    return scores
