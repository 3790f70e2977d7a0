"""The diction: what it takes from the source and what it leaves, and whom it serves."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from helpers import RATE, SHARED, db, needs_shared, phrase

from melisma import Voice
from melisma.config import MelConfig
from melisma.dsp.mel import LOG_FLOOR, MelTransform, band_edges_hz
from melisma.errors import MelismaError
from melisma.formats.diction import shipped_diction
from melisma.training.svc.mel_whisper import MelWhisper

MEL, SONG = MelConfig(), phrase(3, 2)
HZ = band_edges_hz(MEL)[1:-1]


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


@pytest.fixture(scope="module")
def change(base):
    """Of the song's own mel, if the source had been that plus a `gap`."""
    diction, features = shipped_diction(MEL), base.extractor(SONG).map(lambda value: value[None])
    return lambda gap: diction(features.mel, replace(features, mel=features.mel + gap), features.pitch)[0].detach()


def test_a_formant_that_moves_among_the_words_is_taken_and_a_fine_one_above_them_is_not(change):
    beats = (torch.arange(len(change(0))) / 4).sin()[:, None]

    def taken(hz):
        band = int((HZ - hz).abs().argmin())
        made = change(beats * (-((torch.arange(MEL.bands) - band) / 2.5).square()).exp()) - change(0)
        peak = made[:, band] - (made[:, band - 5] + made[:, band + 5]) / 2
        return float(peak @ beats[:, 0] / beats.square().sum())

    assert taken(1200) > 0.15
    assert abs(taken(4500)) < 0.03


def test_it_looks_only_back_and_leaves_the_bands_that_the_source_lacks(change):
    later = torch.arange(len(change(0)))[:, None] >= 100
    torch.testing.assert_close(change(later * (HZ < 1000))[:100], change(0)[:100])
    assert not change(2 * LOG_FLOOR * (HZ > 5000))[:, HZ > 5000].any()


@needs_shared("speech")
@needs_shared("singing")
@pytest.mark.parametrize("live", [{}, {"block_ms": 23}], ids=["file", "live"])
def test_a_whisper_that_did_not_teach_it_hears_more_of_the_words(base, live):
    audio, rate = soundfile.read(sorted((SHARED / "speech/test").rglob("*.flac"))[0], dtype="float32")
    audio, clip = soxr.resample(audio, rate, RATE), SHARED / "singing/train/goekhan/kimseye-01.flac"
    sung = [base.convert(audio, RATE, reference=clip, diction=each, **live) for each in (1, None, "off")]
    mels = MelTransform(MEL)(torch.tensor(np.stack([*sung, audio])) * (0.1 / audio.std()))
    whisper, mask = MelWhisper("openai/whisper-tiny", MEL, torch.device("cpu")), torch.ones_like(mels[:3, :, :1]) > 0
    whole, default, off = whisper.distance(mels[:3], mels[[3, 3, 3]], mask)
    assert whole < 0.9 * off
    assert default < off


def test_a_voice_takes_the_shipped_one_and_stores_none_of_its_own(voice):
    assert not json.loads((voice.folder / "config.json").read_text())["model"]["diction"]["width"]
    default, whole, off = (voice.convert(SONG, RATE, "alto", 0, diction=each) for each in (None, 1, "off"))
    assert np.array_equal(default, whole)
    assert db(default - off) > db(off) - 30


def test_a_stream_from_a_reference_takes_all_of_it_and_a_file_less(base):
    record = base.singer_record(reference=(phrase(20, 5), RATE))
    default, whole = (base.stream(RATE, record, diction=each).process(SONG[:RATE]) for each in (None, 1))
    assert np.array_equal(default, whole)
    assert 0 < base.request(record).target.shaping.diction < 1


def test_a_voice_with_another_mel_has_none(cli, recordings, tiny, tmp_path):
    cli("train", recordings, "--out", tmp_path, *tiny, "features.mel.bands=40", "train.max_steps=1")
    voice = Voice.load(tmp_path)
    assert len(voice.convert(SONG, RATE, "alto")) == len(SONG)
    with pytest.raises(MelismaError, match="needs the default mel"):
        voice.convert(SONG, RATE, "alto", diction=1)


@pytest.mark.parametrize(("ratio", "scale"), [(2, 2**0.2), (0.5, 2**-0.2), (4, 2**0.2)])
def test_after_a_shift_the_sources_formants_are_taken_where_the_new_throat_has_them(base, ratio, scale):
    diction, features = shipped_diction(MEL), base.extractor(SONG).map(lambda value: value[None])
    features = replace(features, voiced=torch.zeros_like(features.voiced))  # so that the pitch smooths no envelope
    beats, flat = (torch.arange(features.mel.shape[1]) / 4).sin()[:, None], features.loudness[..., None] - 3 + 0 * HZ

    def taken_hz(ratio):
        formant = beats * (-((HZ - 1300) / 150).square()).exp()
        moving, still = (
            diction(flat, replace(features, mel=flat + gap), features.pitch / ratio) for gap in (formant, 0)
        )
        taken = (beats[:, 0] @ (moving - still)[0].detach()).clamp(min=0).square()
        return float(HZ @ taken / taken.sum())

    assert taken_hz(ratio) / taken_hz(1) == pytest.approx(scale, rel=0.05)
