"""With the base model: whose voice comes out, and what is left of the source's throat and room."""

import numpy as np
import pytest
import scipy.signal
import soundfile
import throats
from helpers import RATE, SHARED, db, needs_shared, noise, phrase, pitch_accuracy, praat_pitch, silence, spectrum, vowel
from throats import hnr_db, subharmonic_db

from melisma import Voice
from melisma.data.rooms import synthetic_response
from melisma.music.effects import with_reverb

REAL = SHARED / "same-range/references/high-1.flac"


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


@pytest.fixture(scope="module", params=["synthetic", pytest.param("real", marks=needs_shared("same-range"))])
def sing(base, request):
    clip = REAL if request.param == "real" else (np.concatenate([phrase(seed, 5, "alto") for seed in (20, 21)]), RATE)
    record = base.singer_record(reference=clip)
    return lambda song, shift=0, **options: base.convert(song, RATE, record, shift, **options)


def harmonics_db(audio, hz, count=12):
    bins, power = scipy.signal.welch(audio.astype(float), RATE, nperseg=4096)
    return 10 * np.log10([power[np.abs(bins - k * hz) < hz / 4].sum() for k in range(1, count + 1)])


def likeness_of_waveforms(sing, excitation):
    """Of two sounds with one spectrum, of which one has sharp pulses and the other none."""
    cycles, k = np.cumsum(throats.vibrato(200))[:, None] / RATE, np.arange(1, 20)
    songs = (throats.at_level((np.cos(2 * np.pi * k * cycles + c * k**2) / k).sum(1)) for c in (0, 0.9))
    return np.corrcoef([sing(song, excitation=excitation) for song in songs])[0, 1]


def test_the_shape_of_the_sources_pulses_does_not_reach_the_output(sing):
    assert likeness_of_waveforms(sing, None) > 0.8


def test_a_singers_pulses_pass_on_no_more_of_that_shape_than_plain_ones(sing):
    singer, plain, source = (likeness_of_waveforms(sing, each) for each in (None, "pulses", "source"))
    assert singer > plain - 0.05
    assert source < plain - 0.3


def test_the_sources_fine_formants_do_not_reach_the_output(sing):
    gains = 1 / np.arange(1, 25)
    ripple = np.where(np.arange(24) > 9, 10 ** (0.3 * (-1.0) ** np.arange(24)), 1)  # 6 dB up and down, from 2 kHz
    plain, rippled = (sing(vowel(throats.vibrato(200), harmonics=gains * each)) for each in (1, ripple))
    change = harmonics_db(rippled, 200, 24) - harmonics_db(plain, 200, 24)
    assert abs(change[10::2].mean() - change[11::2].mean()) < 2


@pytest.mark.parametrize("sound", [throats.breathy, throats.hissing, throats.scream])
def test_breath_and_screams_survive_a_singers_own_pulses(sing, sound):
    source = sound()
    assert hnr_db(output := sing(source)) == pytest.approx(hnr_db(source), abs=4)
    assert np.median(praat_pitch(output)) == pytest.approx(np.median(praat_pitch(source)), rel=0.03)


def test_a_rasp_survives_and_a_clean_note_gets_none(sing):
    rough, smooth = throats.rasp(200), throats.throat(throats.glottis(200))
    assert subharmonic_db(sing(rough), 200) == pytest.approx(subharmonic_db(rough, 200), abs=5)
    assert subharmonic_db(sing(smooth), 200) < -30


@needs_shared("same-range")
@pytest.mark.parametrize("room", ["reverb", "noise"])
def test_a_room_is_left_behind_and_a_dry_song_is_left_alone(base, room):
    samples, rate = soundfile.read(SHARED / "same-range/sources/high-4.flac", dtype="float32")
    song = scipy.signal.resample_poly(samples[: 5 * rate], RATE, rate)
    end = int(np.abs(song[: 4 * RATE]).reshape(-1, 4410).mean(1)[20:].argmax() + 21) * 4410  # it is cut off in a note
    song = np.concatenate([song[:end], silence(1)]).astype(np.float32)
    tail = scipy.signal.fftconvolve(song, synthetic_response(RATE, np.random.default_rng(4)))[: len(song)]
    added = tail if room == "reverb" else np.resize(noise(6, 1), len(song))
    spoilt, after = song + added * song.std() / added.std() / 3, slice(end + RATE // 8, end + RATE // 2)
    dry, dried = (base.convert(each, RATE, shift=0, reference=REAL) for each in (song, spoilt))
    assert db(dried[after]) < db(spoilt[after]) - {"reverb": 4, "noise": 8}[room]
    assert [db(dry), db(dried)] == [pytest.approx(db(song), abs=0.5), pytest.approx(db(song), abs=1.5)]
    assert pitch_accuracy(song, dried) > 0.85


@needs_shared("singing")
def test_a_produced_stereo_stem_comes_out_dry(base):
    song = soundfile.read(SHARED / "singing/sources/vocadito-1.flac", dtype="float32", start=3 * RATE, frames=277_000)[
        0
    ]
    song = np.concatenate([song, silence(1)])
    wet = np.concatenate(list(with_reverb([np.stack([song, song], 1)], RATE, 0.6)))[: len(song)]
    sung, tail = base.convert(wet, RATE, shift=0, reference=(phrase(20, 5), RATE)), slice(-RATE + RATE // 10, None)
    assert db(sung[tail]) < min(db(wet[tail]) - 12, db(sung) - 30)


def test_a_stream_sings_as_a_file_does(base):
    song, record = phrase(7, 3), base.singer_record(reference=(phrase(20, 8, "alto"), RATE))
    stream = base.stream(RATE, record, 12)
    live = stream.process(np.concatenate([song, silence(0.2)]))[stream.latency :][: len(song)]
    file, unguided = (base.convert(song, RATE, record, 12, guidance=each) for each in (None, 0))
    own, other = (np.linalg.norm(spectrum(live) - spectrum(each)) for each in (file, unguided))
    assert own < other
    assert pitch_accuracy(song, live, 12) > 0.9
