"""The pitch shifter, and the choice between a song's own waveform and pulses."""

import numpy as np
import pytest
import scipy.signal
import throats
from helpers import RATE, ROOT, db, noise, phrase, pitch_accuracy, praat_pitch, silence, vowel, write

from melisma import MelismaError, Voice
from melisma.config import MelConfig, RefinerConfig
from melisma.dsp.psola import shift_pitch
from melisma.formats.vocoder import save_vocoder
from melisma.models.vocoders.refiner import Refiner

MEL = MelConfig()
FRAMES = 86
NOTE = throats.throat(throats.glottis(200))[: FRAMES * MEL.hop]


def shifted(audio, hz, ratio, voiced=True):
    return shift_pitch(audio, np.broadcast_to(hz, FRAMES), np.broadcast_to(voiced, FRAMES), ratio, MEL)


@pytest.mark.parametrize("ratio", [0.5, 0.8, 1.26, 2, 4])
def test_the_shifter_reaches_its_pitch(ratio):
    assert praat_pitch(shifted(NOTE, 200, ratio))[15:-5] == pytest.approx(200 * ratio, rel=0.01)


def test_the_shifter_follows_a_ratio_that_changes():
    ratio = np.geomspace(0.7, 1.6, FRAMES)
    sung = praat_pitch(shifted(NOTE, 200, ratio))
    assert sung[15:-5] == pytest.approx(200 * ratio[: len(sung)][15:-5], rel=0.015)


def test_the_shifter_leaves_alone_what_is_unvoiced_or_not_moved():
    hiss = noise(1, 0.1)[: len(NOTE)]
    for audio, output in ((hiss, shifted(hiss, 200, 2, voiced=False)), (NOTE, shifted(NOTE, 200, 1))):
        assert db(output - audio[: len(output)]) < db(audio) - 40


@pytest.fixture
def old(voice, monkeypatch):
    """Taken for a voice without a memory."""
    monkeypatch.setattr("melisma.inference.request.Request.has_memory", False)
    return voice


def chosen(voice, tmp_path, audio, shift=0, **options):
    song = write(tmp_path / "in.wav", audio)
    return voice.convert_file(song, tmp_path / "out.wav", "alto", shift, **options).excitation


def test_the_default_is_the_singers_excitation_or_without_a_memory_the_songs(voice, tmp_path):
    kinds = ["singer", "source", "pulses"]
    assert [chosen(voice, tmp_path, phrase(1, 2), excitation=kind) for kind in (None, *kinds)] == ["singer", *kinds]
    assert chosen(Voice.load(ROOT / "tests/compat/released/run"), tmp_path, phrase(1, 2)) == "source"


def test_pulses_owe_nothing_to_the_sources_waveform(sing):
    song = phrase(1, 2, "alto")
    for excitation, same in (("source", True), ("pulses", False)):
        output = sing(song, excitation=excitation)
        assert (np.corrcoef(song, output)[0, 1] > 0.7) == same


@pytest.mark.parametrize("shift", [-12, -0.5, 19])
def test_the_source_takes_any_shift_with_a_blend_and_other_formants(sing, shift):
    song = phrase(3, 2, "alto" if shift < 0 else "baritone")
    output = sing(song, singer="alto:0.5,baritone:0.5", shift=shift, formant=2, excitation="source")
    assert pitch_accuracy(song, output, shift) > 0.9


def test_a_neural_vocoder_keeps_its_own_excitation(voice, tmp_path):
    save_vocoder(tmp_path / "gan", Refiner(MEL, RefinerConfig()))
    voice = Voice.load(voice.folder, vocoder=tmp_path / "gan")
    assert chosen(voice, tmp_path, vowel(220)) == "pulses"
    with pytest.raises(MelismaError, match="add --vocoder weightless"):
        voice.convert(vowel(220), RATE, "alto", excitation="source")


def test_an_unknown_excitation_is_refused(sing):
    with pytest.raises(MelismaError, match=r"auto.*source.*pulses"):
        sing(vowel(220), excitation="breath")


def in_reverb(song):
    time = np.arange(RATE) / RATE
    tail = noise(1, 1) * 1000**-time
    return song + scipy.signal.fftconvolve(song, tail / np.linalg.norm(tail))[: len(song)]


SONG = np.concatenate([phrase(1, 2, "alto"), silence(1)])
POLLUTED = {
    "it has loud background noise": SONG + noise(3, SONG.std() / 5),
    "it has reverb or echo": in_reverb(SONG),
}


@pytest.mark.parametrize("reason", POLLUTED)
def test_without_a_memory_a_polluted_song_gets_pulses_and_is_told_why(old, tmp_path, said, reason):
    assert chosen(old, tmp_path, POLLUTED[reason]) == "pulses"
    assert f"from pulses, since {reason}." in "".join(said)
    assert chosen(old, tmp_path, POLLUTED[reason], excitation="source") == "source"


def test_without_a_memory_a_shift_of_over_two_octaves_gets_pulses(old, tmp_path):
    assert [chosen(old, tmp_path, vowel(110), shift) for shift in (24, 25)] == ["source", "pulses"]


def test_faint_noise_a_long_consonant_and_a_held_note_are_no_pollution(old, tmp_path):
    consonant = throats.at_level(scipy.signal.lfilter([1, -2, 1], 1, noise(0.4, 1)), 0.02)
    for song in (SONG + noise(3, SONG.std() / 50), np.concatenate([phrase(1, 1), consonant, phrase(2, 1)]), vowel(220)):
        assert chosen(old, tmp_path, song) == "source"


def test_a_band_that_fills_every_pause_with_its_own_notes_is_pollution(old, tmp_path):
    bar, band = np.concatenate([phrase(1, 1.5, "alto"), silence(0.5)]), np.tile(vowel(110, 2) / 4, 4)
    chords = band + np.tile(vowel(138.6, 2) + vowel(164.8, 2), 4) / 4
    assert [chosen(old, tmp_path, song) for song in (np.tile(bar, 4) + chords, band)] == ["pulses", "source"]
