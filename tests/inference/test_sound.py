"""With the base model: what a conversion keeps of quiet phrases, vowels, hums, trills, held notes and clarity."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
from helpers import RATE, SHARED, db, levels_db, needs_shared, noise, phrase, silence
from throats import at_level, band_levels_db, glottis, throat, vibrato

from melisma import Voice
from melisma.config import MelConfig
from melisma.dsp.clarity import Clarity
from melisma.dsp.mel import MelTransform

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
    merges = pair == "üi" and request.node.callspec.params["clip"] == "real"
    request.applymarker(pytest.mark.xfail(merges, reason="a real singer's memory merges them", strict=True))
    formants = [[*zip(VOWELS_HZ[each], (70, 110, 160), strict=True), (3600, 250)] for each in pair]
    song = np.concatenate([throat(glottis(vibrato(150, 1)), each) for each in formants])
    apart = [12 * np.log2(np.divide(*map(upper_formant_hz, np.split(each, 2)[::-1]))) for each in (song, sing(song))]
    assert apart[1] > apart[0] / 2 > 1.5


def test_a_hum_stays_a_hum(sing):
    hum = throat(glottis(vibrato(150)), [(250, 60), (1000, 600), (2200, 500)])
    low, high = np.transpose([band_levels_db(each, (20, 800, 8000)) for each in (hum, sing(hum))])
    assert (high - low).max() < -25


def test_a_rolled_r_keeps_its_beats(sing):
    beats = np.exp(2j * np.pi * 27 * np.arange(2 * RATE) / RATE)
    trill = at_level(throat(glottis(150)) * (1 + 0.74 * beats.real))
    source, sung = (2 * abs(np.mean(np.abs(each) * beats)) / np.abs(each).mean() for each in (trill, sing(trill)))
    assert sung > 0.6 * source


def test_a_stops_burst_stays_ahead_of_its_vowel(sing):
    """With pulses up to a note's edge, it stands 5 dB over what follows."""
    syllable = np.concatenate([silence(0.2), noise(0.004, 0.1), silence(0.012), throat(glottis(200, 0.3))])
    top = scipy.signal.butter(4, 5000, "high", fs=RATE, output="sos")
    sung = scipy.signal.sosfiltfilt(top, sing(np.tile(syllable, 4))).reshape(4, -1)[:, RATE // 5 :]
    assert np.mean([db(each[:220]) - db(each[300:1100]) for each in sung]) > 12


@pytest.mark.parametrize("hz", [147, 200, 203])
def test_a_steady_note_stays_steady(sing, hz, request):
    """At exactly 200 Hz, every frame that Whisper hears is the same."""
    wavers = hz == 200 and request.node.callspec.params["clip"] == "real"
    request.applymarker(pytest.mark.xfail(wavers, reason="the base wavers between a vowel and a hum", strict=True))
    band = scipy.signal.butter(4, (2000, 5000), "band", fs=RATE, output="sos")
    levels = levels_db(scipy.signal.sosfilt(band, sing(throat(glottis(hz, 4))))[RATE // 2 : -RATE // 2], RATE // 10)
    assert np.ptp(np.percentile(levels, [5, 95])) < 4


@pytest.mark.parametrize(("flaw", "band"), [("hiss", (8000, 16_000)), ("whine", (5800, 6200))])
def test_a_references_noise_is_not_sung(base, clip, flaw, band):
    whine = at_level(np.sin(2 * np.pi * 6000 * np.arange(len(clip)) / RATE), 10 ** (-25 / 20))
    added = clip.std() * (whine if flaw == "whine" else noise(len(clip) / RATE, 0.1))
    clean, flawed = (base.convert(phrase(3, 3), RATE, shift=0, reference=(each, RATE)) for each in (clip, clip + added))
    assert band_levels_db(flawed, band) < band_levels_db(clean, band) + 8


def in_noise(level_db, hz=180):
    """Even harmonics, with white noise that far below them."""
    cycles = hz * np.arange(2 * RATE) / RATE
    harmonics = sum(np.cos(2 * np.pi * k * cycles + k * k) for k in range(1, int(RATE / 2 / hz)))
    return at_level(harmonics) + noise(2, 0.1) * 10 ** (-level_db / 20)


def noise_db(audio, hz=180):
    """How far the noise lies below each of the four bands."""
    power = (transform := MelTransform(MelConfig())).stft(torch.tensor(audio))[20:-20].abs().square()
    shares = Clarity(MelConfig(), transform.window).noise_shares(power, torch.full((len(power),), float(hz)))
    return -10 * shares.mean(0).log10().numpy()


@pytest.mark.parametrize("level_db", [3, 10, 18])
@pytest.mark.parametrize("tracked_hz", [180, 180.25])
def test_the_share_of_noise_has_its_known_answer(level_db, tracked_hz):
    wanted = 10 * np.log10(1 + 10 ** (level_db / 10))
    assert noise_db(in_noise(level_db), tracked_hz) == pytest.approx(wanted, abs=1.5)


@pytest.mark.parametrize("live", [{}, {"block_ms": 23}], ids=["file", "live"])
def test_a_note_is_as_clear_as_its_singer_and_less_so_in_a_noisier_song(base, live):
    clear, breathy = (base.singer_record(reference=(throat(in_noise(each)), RATE)) for each in (20, 5))
    assert [float(each.clarity_db[0, 1]) for each in (clear, breathy)] == pytest.approx([20, 6], abs=2)

    def at_4_khz(singer, song_db):
        return noise_db(base.convert(throat(in_noise(song_db)), RATE, singer, 0, **live))[1]

    best = at_4_khz(clear, 30)
    assert best > 15
    assert at_4_khz(replace(clear, clarity_db=breathy.clarity_db), 30) < best - 5
    assert at_4_khz(clear, 10) < best - 2
