"""The singer's manner, the vibrato, parts that are performances of their own, and retakes."""

import numpy as np
import pytest
import soundfile
from helpers import RATE, db, noise, phrase, praat_pitch, silence, write
from scipy.signal import butter, correlate, sosfilt
from throats import glottis, throat
from tunes import A_MINOR, FRAME_RATE, heard_notes, melody_curve, middles, midi_file, sung_tune

from melisma import MelismaError, Voice
from melisma.dsp.scales import to_hz, to_midi
from melisma.formats.preset import load_preset
from melisma.music.contour import Contour
from melisma.music.notes import vibrato_of

LONG = {"seconds": 1.2}
STRAIGHT, WAVY = sung_tune(A_MINOR, vibrato=0, **LONG), sung_tune(A_MINOR, **LONG)
SONG = np.concatenate([phrase(seed, 4) for seed in range(4)])  # two windows


def swing(pitch, count=8):
    """The median rate and depth in cents of the vibrato in the middle of each note."""
    held = middles(pitch, count, 64)
    window, hz = np.hanning(64), np.fft.rfftfreq(2048, 1 / FRAME_RATE)
    depths = 200 * np.abs(np.fft.rfft((held - held.mean(1, keepdims=True)) * window, 2048)) / window.sum() * (hz > 3)
    return np.median(hz[depths.argmax(1)]), np.median(depths.max(1))


def singing(vibrato_hz, cents, scoop=0.0):
    """Twelve notes with rests between them, as a curve at the audio's rate, and where it is sung."""
    time = np.arange(15 * RATE) / RATE
    since = time % 1.25 - 0.25
    wave = cents / 100 * np.sin(2 * np.pi * vibrato_hz * time) + scoop * np.exp(-since.clip(0) / 0.06)
    return np.resize(A_MINOR, 12)[(time / 1.25).astype(int)] + wave, since > 0


def clip(*style):
    midi, is_sung = singing(*style)
    return (throat(glottis(to_hz(midi))) * is_sung).astype(np.float32)


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


@pytest.fixture
def convert(voice, tmp_path):
    """It gives each file that was written, by what follows `song.` in its name."""

    def make(song=SONG, labels=None, singer="alto", shift=0, voice=voice, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        source = write(folder / "in.wav", song, subtype="FLOAT")
        if labels:
            options["sections"] = folder / "labels.txt"
            options["sections"].write_text(labels)
        make.done = voice.convert_file(
            source, folder / "song.wav", singer, shift, pitch_out=folder / "a.csv", **options
        )
        make.curve = np.genfromtxt(folder / "a.csv", delimiter=",", skip_header=1)[:, 1]
        return {path.stem[5:] or "lead": soundfile.read(path)[0] for path in folder.glob("song*.wav")}

    return make


@pytest.mark.parametrize(("rate", "cents", "scoop"), [(4.7, 70, -2), (6.8, 30, 0)])
def test_a_manner_is_measured(rate, cents, scoop):
    midi, is_sung = (each[::512] for each in singing(rate, cents, scoop))
    manner = Contour.of(to_hz(midi) * is_sung, FRAME_RATE).manner()
    assert manner.vibrato_hz == pytest.approx(rate, abs=0.15)
    assert manner.vibrato_cents == pytest.approx(cents, rel=0.1)
    assert manner.scoop_cents == pytest.approx(55 * scoop, abs=15)  # its mean over 60 ms, from the note's median


def test_the_foot_of_a_scoop_is_no_note_but_a_pickup_is():
    def notes(seconds):
        midi = np.interp(np.arange(100) / FRAME_RATE, [seconds, seconds + 0.06], [58, 60])
        return [round(note.centre) for note in Contour.of(to_hz(midi), FRAME_RATE).notes]

    assert (notes(0.06), notes(0.15)) == ([60], [58, 60])


def test_a_scoop_a_slide_and_a_trill_are_no_vibrato():
    midi, is_sung = (each[::512] for each in singing(5, 0, -2))
    trill = melody_curve([60, 62] * 8, vibrato=0, seconds=0.12, slide=0.02)
    for hz in (to_hz(midi) * is_sung, to_hz(melody_curve(A_MINOR, vibrato=0, slide=0.2)), to_hz(trill)):
        assert not vibrato_of(hz, FRAME_RATE).any()


@pytest.mark.parametrize("scale", [0, 0.5, 2])
def test_the_vibrato_is_scaled_and_the_notes_stay(convert, scale):
    sung = convert(WAVY, vibrato=scale)["lead"]
    assert swing(to_midi(praat_pitch(sung)))[1] == pytest.approx(40 * scale, rel=0.1, abs=4)
    assert swing(to_midi(convert.curve))[1] == pytest.approx(40 * scale, abs=5)
    assert heard_notes(sung, 8) == pytest.approx(A_MINOR, abs=0.06)


@pytest.mark.parametrize(("rate", "cents", "scoop"), [(4.7, 70, -2), (6.8, 30, 0)])
def test_a_straight_tune_gets_the_manner_of_a_reference(convert, base, rate, cents, scoop):
    convert(clip(0, 0), singer=None, voice=base, reference=(clip(rate, cents, scoop), RATE), manner=1)
    drawn = Contour.of(convert.curve, FRAME_RATE).manner()
    assert drawn.vibrato_hz == pytest.approx(rate, abs=0.5)
    assert drawn.vibrato_cents == pytest.approx(cents, rel=0.3)
    assert drawn.scoop_cents == pytest.approx(50 * scoop, abs=40)


def test_the_manner_moves_neither_the_notes_nor_the_voicing_and_each_seed_draws_anew(convert):
    curves = []
    for options in ({}, {"seed": 4}, {"manner": 1}, {"manner": 0.5}, {"manner": 1, "seed": 4}):
        sung = convert(STRAIGHT, **options)["lead"]
        assert np.median(middles(to_midi(praat_pitch(sung)), 8, 90), 1) == pytest.approx(A_MINOR, abs=0.15)
        curves.append(convert.curve)
    assert all(np.array_equal(curve > 0, curves[0] > 0) for curve in curves)
    guide, other_seed, whole, half, retaken = (100 * to_midi(curve[curve > 0]) for curve in curves)
    assert np.array_equal(guide, other_seed)
    assert half == pytest.approx((guide + whole) / 2, abs=0.5)
    assert min(np.std(whole - guide), np.std(whole - retaken)) > 8


def test_a_voice_learns_each_singers_manner(voice):
    """The built-in singers have a vibrato of 5 to 6 Hz and 10 to 30 cents, and no scoops."""
    for singer in voice.config.singers:
        assert 5 < singer.manner.vibrato_hz < 6
        assert 12 < singer.manner.vibrato_cents < 28
        assert abs(singer.manner.scoop_cents) < 20
    shipped = Voice.load("base").request(reference=(phrase(), RATE)).manner
    assert not voice.request("alto").manner.output.weight.equal(shipped.output.weight)
    assert voice.request(voice.singer_record("alto")).singer.manner == voice.config.singers[0].manner


def test_another_seed_reads_other_sounds_from_the_memory(base):
    options = {"reference": (np.concatenate([phrase(n, 4, "alto") for n in range(3)]), RATE), "shift": 12}
    priors = [base.request(**options, seed=seed).target.singer.memory for seed in (0, 1, 2)]
    assert all(each[..., 1:].equal(priors[0][..., 1:]) for each in priors)
    assert not priors[0][..., 0].any()
    assert (priors[1][..., 0] - priors[2][..., 0]).std() > 1


@pytest.mark.parametrize("excitation", ["singer", "source"])
def test_a_part_has_its_own_hisses_and_its_own_curve(convert, excitation):
    hiss = sosfilt(butter(4, 4000, "high", fs=RATE, output="sos"), noise(0.3, 0.05))
    song = np.concatenate([WAVY[: 2 * RATE], silence(0.05), hiss, silence(0.05), WAVY[2 * RATE : 6 * RATE]])
    sung = convert(song, harmony="unison", double=1, excitation=excitation)
    lead = sung["lead"][round(2.1 * RATE) : round(2.3 * RATE)]
    for name in ("harmony-1", "double-1"):
        part = sung[name][round(2.0 * RATE) : round(2.4 * RATE)]
        assert np.abs(correlate(part, lead)).max() < 0.2 * np.linalg.norm(part) * np.linalg.norm(lead)
        assert db(part[RATE // 10 : -RATE // 10]) == pytest.approx(db(lead), abs=4)  # its level wanders
    harmony, own = convert.done.parts[0].sung, convert.done.sung
    cents = 1200 * (harmony.pitch / own.pitch).log2()[harmony.voiced & own.voiced]
    assert 15 < cents.abs().median() < 50
    assert abs(cents.median()) < 8


def test_a_note_that_is_moved_gets_a_way_in_and_out(convert, tmp_path):
    """One held note becomes three."""
    notes = midi_file(tmp_path / "a.mid", [(0, 1, 60), (1, 2, 65), (2, 3, 60)])
    convert(sung_tune([60], seconds=3, vibrato=0), pitch=notes)
    pitch = to_midi(convert.curve[convert.curve > 0])
    assert middles(pitch, 3).mean(1) == pytest.approx([60, 65, 60], abs=0.05)
    assert np.abs(np.diff(pitch)).max() < 1.6
    assert np.ptp(middles(pitch, 3, 50), axis=1).max() < 0.05


@pytest.mark.parametrize(
    ("before", "label", "options"),
    [
        ("", "5 7 seed=5 manner=1", {"harmony": "third-above", "double": 1, "manner": 0.5}),
        ("", "5 7 baritone seed=5", {"rate": 48_000}),
        ("", "5 7 baritone", {"shift": "auto"}),
        ("0 9 baritone\n10 11 seed=2\n", "5 7 vibrato=0 shift=12", {"singer": None, "harmony": "fifth-above:alto"}),
    ],
)
def test_a_label_changes_no_sample_outside_it(convert, before, label, options):
    without, retaken = (convert(labels=text, **options) for text in (before, before + label))
    rate = options.get("rate", RATE)
    for name, audio in without.items():
        changed = np.flatnonzero((audio != retaken[name]).reshape(len(audio), -1).any(1)) / rate
        assert 4.5 < changed.min() < 5.1, name
        assert 6.9 < changed.max() < 7.5, name


def test_a_retake_has_its_settings_and_joins_the_rest_without_a_dip(convert):
    usual = convert(WAVY)["lead"]
    sung = convert(WAVY, "1.2 2.4 vibrato=0\n3.6 4.8 baritone shift=-12\n6.5 7.9 seed=3 manner=1")["lead"]
    assert heard_notes(sung, 8)[:5] == pytest.approx(np.add(A_MINOR[:5], [0, 0, 0, -12, 0]), abs=0.06)
    assert np.ptp(middles(to_midi(praat_pitch(sung)), 8)[1]) < 0.15
    assert to_midi(convert.done.sung.pitch[round(4.2 * FRAME_RATE)].item()) == pytest.approx(A_MINOR[3] - 12, abs=0.5)
    for join in (6.5, 7.9):
        around = slice(round((join - 0.01) * RATE), round((join + 0.01) * RATE))
        assert db(sung[around]) == pytest.approx(db(usual[around]), abs=1)


def test_the_command_and_a_preset_have_the_same_names(cli, run, voice, tmp_path):
    song, options = write(tmp_path / "in.wav", WAVY, subtype="FLOAT"), ["--singer=alto", "--manner=.5", "--vibrato=off"]
    cli("convert", run, song, "-o", tmp_path / "a.wav", *options, "--save-preset", tmp_path / "a.json")
    assert {"manner": 0.5, "vibrato": 0}.items() <= load_preset(tmp_path / "a.json").items()
    sung = voice.convert(WAVY, RATE, "alto", manner=0.5, vibrato=0)
    assert soundfile.read(tmp_path / "a.wav")[0] == pytest.approx(sung, abs=1e-4)
    assert "manner must be at least 0 and at most 1" in cli(
        "convert", run, song, "-o", tmp_path / "b.wav", "--manner=2", succeeds=False
    )


@pytest.mark.parametrize("name", ["manner", "vibrato"])
def test_a_stream_refuses_by_name(voice, name):
    with pytest.raises(MelismaError, match=f"A stream cannot change the {name}"):
        voice.stream(RATE, "alto", **{name: 0.5})


@pytest.mark.parametrize("song", [silence(1), noise(1, 0.05), phrase(0, 3)[RATE : RATE + 900]], ids=range(3))
def test_a_song_without_notes_is_sung_as_it_is(convert, song):
    assert len(convert(song, "0 0.01 seed=1 manner=1", manner=1, vibrato=2, double=1)["lead"]) == len(song)
