"""With the base model: what a conversion keeps of quiet phrases, vowels, hums, trills and held notes."""

import numpy as np
import pytest
import scipy.signal
import soundfile
from helpers import RATE, SHARED, db, levels_db, needs_shared, noise, phrase, silence
from throats import at_level, band_levels_db, glottis, throat, vibrato

from melisma import Voice

SONGS = SHARED / "singing"
THIRDS_HZ = 250 * 2 ** (np.arange(14) / 3)
VOWELS_HZ = {"i": (280, 2250, 3000), "ü": (280, 1700, 2250), "e": (390, 2100, 2700), "ö": (390, 1550, 2250)}


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


@pytest.fixture(scope="module", params=["synthetic", pytest.param("real", marks=needs_shared("singing"))])
def clip(request):
    if request.param == "real":
        return soundfile.read(SONGS / "train/goekhan/kimseye-01.flac", dtype="float32")[0]
    return np.concatenate([part for seed in (20, 21) for part in (phrase(seed, 5), silence(0.4))])


@pytest.fixture(scope="module")
def sing(base, clip):
    record = base.singer_record(reference=(clip, RATE))
    return lambda song, **options: base.convert(song, RATE, record, 0, **options)


def colour_db(audio):
    """[eighths of a second, thirds of an octave], of the loud ones and without the level."""
    parts = audio[: len(audio) // 8192 * 8192].reshape(-1, 8192)
    levels = np.array([band_levels_db(part, THIRDS_HZ) for part in parts])
    return levels - levels.mean(1, keepdims=True), parts.std(1) > parts.std() / 2


@pytest.mark.parametrize("live", [{}, {"block_ms": 23}], ids=["file", "live"])
def test_a_quiet_phrase_is_the_same_voice_but_quieter(sing, live):
    verse = np.concatenate([phrase(3, 4), silence(0.5)])
    loud, quiet = np.split(sing(np.concatenate([verse, verse / 10 ** (21 / 20)]), temperature=0, **live), 2)
    assert db(loud) - db(quiet) == pytest.approx(21, abs=1)
    settled = 2 * RATE * bool(live)  # a stream cannot know at once that a phrase will stay quiet
    (wanted, is_sung), (got, _) = colour_db(loud[settled:]), colour_db(quiet[settled:])
    assert np.abs(wanted - got)[is_sung].mean() < 1.5


def upper_formant_hz(audio):
    hz, power = scipy.signal.welch(audio[RATE // 5 : -RATE // 5].astype(float), RATE, nperseg=2048)
    within = (hz > 1200) & (hz < 3200)
    return np.exp(np.average(np.log(hz[within]), weights=power[within]))


@pytest.mark.parametrize("pair", ["üi", "öe"])
def test_rounded_vowels_stay_apart_from_their_neighbours(sing, pair, request):
    is_real = request.node.callspec.params["clip"] == "real"
    request.applymarker(pytest.mark.xfail(is_real, reason="a real singer's memory merges them", strict=True))
    formants = [[*zip(VOWELS_HZ[each], (70, 110, 160), strict=True), (3600, 250)] for each in pair]
    song = np.concatenate([throat(glottis(vibrato(150, 1)), each) for each in formants])
    apart = [12 * np.log2(np.divide(*map(upper_formant_hz, np.split(each, 2)[::-1]))) for each in (song, sing(song))]
    assert apart[1] > apart[0] / 2 > 1.5


@pytest.mark.xfail(reason="the base model opens it to a vowel", strict=True)
def test_a_hum_stays_a_hum(sing):
    hum = throat(glottis(vibrato(150)), [(250, 60), (1000, 600), (2200, 500)])
    low, high = np.transpose([band_levels_db(each, (20, 800, 8000)) for each in (hum, sing(hum))])
    assert (high - low).max() < -25


def test_a_rolled_r_keeps_its_beats(sing):
    beats = np.exp(2j * np.pi * 27 * np.arange(2 * RATE) / RATE)
    trill = at_level(throat(glottis(150)) * (1 + 0.74 * beats.real))
    source, sung = (2 * abs(np.mean(np.abs(each) * beats)) / np.abs(each).mean() for each in (trill, sing(trill)))
    assert sung > 0.6 * source


def test_a_steady_note_stays_steady(sing):
    band = scipy.signal.butter(4, (2000, 5000), "band", fs=RATE, output="sos")
    levels = levels_db(scipy.signal.sosfilt(band, sing(throat(glottis(200, 4))))[RATE // 2 : -RATE // 2], RATE // 10)
    assert np.ptp(np.percentile(levels, [5, 95])) < 4


@pytest.mark.parametrize(("flaw", "band"), [("hiss", (8000, 16_000)), ("whine", (5800, 6200))])
def test_a_references_noise_is_not_sung(base, clip, flaw, band):
    whine = at_level(np.sin(2 * np.pi * 6000 * np.arange(len(clip)) / RATE), 10 ** (-25 / 20))
    added = clip.std() * (whine if flaw == "whine" else noise(len(clip) / RATE, 0.1))
    clean, flawed = (base.convert(phrase(3, 3), RATE, shift=0, reference=(each, RATE)) for each in (clip, clip + added))
    assert band_levels_db(flawed, band) < band_levels_db(clean, band) + 8
