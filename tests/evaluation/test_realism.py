"""The texture, the words that are lost, and the verdict that uses them."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
from helpers import RATE, SHARED, needs_shared, phrase, silence

from melisma.config import MelConfig, PitchConfig
from melisma.dsp.mel import MelTransform
from melisma.evaluation.texture import MEASURED, texture_of, texture_scores
from melisma.evaluation.verdict import verdict
from melisma.features.pitch import PitchTracker
from melisma.formats.recognizer import load_recognizer

TRANSFORM, SONG = MelTransform(MelConfig()), phrase(1, 4, "alto")
FINE = dict.fromkeys(MEASURED, 1.0) | {"pitch_accuracy": 0.97, "words_lost": 0.1}


@pytest.fixture(scope="module")
def texture():
    tracker = PitchTracker(PitchConfig(), MelConfig())
    return lambda audio, rate=RATE: texture_of(audio, rate, tracker(audio), TRANSFORM)


def rippled(audio, beats_hz):
    """With peaks and valleys of 9 dB above 3.5 kHz, which change places so often."""
    spectrum = TRANSFORM.stft(torch.tensor(audio))
    hz, seconds = torch.linspace(1, RATE / 2, spectrum.shape[1]), torch.arange(len(spectrum))[:, None] * 512 / RATE
    nats = (2 * torch.pi * 4 * hz.log2()).sin() * (hz > 3500) * (2 * torch.pi * beats_hz * seconds).cos()
    return TRANSFORM.istft(spectrum * nats.exp()).numpy()


def test_the_texture_rises_where_a_spectrum_is_exaggerated_and_nowhere_else(texture):
    real = [texture(SONG)]
    same, still, moving = (
        texture_scores(texture(each), real) for each in (SONG / 4, rippled(SONG, 0), rippled(SONG, 6))
    )
    for key in ("formant_depth", "upper_contrast", "upper_flutter"):
        assert same[key] == pytest.approx(1, abs=0.01)
    assert still["formant_depth"] == pytest.approx(1, abs=0.05)
    assert still["upper_contrast"] > 1.5
    assert moving["upper_flutter"] > 2 * still["upper_flutter"]


def test_the_texture_is_compared_in_the_bands_that_both_have(texture):
    dull = soxr.resample(soxr.resample(SONG, RATE, 16_000), 16_000, RATE)
    assert texture_scores(texture(SONG), [texture(dull, 16_000)])["upper_contrast"] == pytest.approx(1, abs=0.15)


def test_a_texture_without_notes_or_a_real_singer_is_none(texture):
    assert set(texture_scores(texture(SONG), []).values()) == {None}
    assert texture_scores(texture(silence(1)), [texture(SONG)])["formant_depth"] is None


@needs_shared("speech")
@pytest.mark.parametrize(
    "name", ["openai/whisper-tiny", pytest.param("facebook/wav2vec2-base-960h", marks=pytest.mark.slow)]
)
def test_a_recogniser_is_the_more_surprised_the_less_is_left_of_the_words(name):
    speech, rate = soundfile.read(min((SHARED / "speech/test").rglob("*.flac")), dtype="float32")
    recognizer, noise = (
        load_recognizer(name, torch.device("cpu")),
        np.random.default_rng(0).normal(0, speech.std(), len(speech)),
    )
    words = recognizer(speech, rate)
    heard = (speech, (speech + noise).astype(np.float32), speech[::-1].copy())
    clean, noisy, backwards = (recognizer.surprise(each, rate, words) for each in heard)
    assert 0 <= clean < noisy - 0.1 < backwards - 1


@pytest.mark.parametrize(
    ("change", "finding", "remedy"),
    [
        ({}, "keeps the words and has the texture of real singing", "Listen"),
        ({"words_lost": 0.6}, "may blur the words", "less --guidance"),
        ({"upper_flutter": 1.5}, "exaggerates the spectrum", "--sharpen"),
        ({"upper_flutter": 0.6, "formant_depth": 1.1}, "is smoother than real singing", "higher --temperature"),
    ],
)
def test_the_verdict_names_the_fault_and_its_remedy(change, finding, remedy):
    said, advice = verdict(FINE | change).split(". ", 1)
    assert finding in said
    assert remedy in advice
