"""A stream, fed from arrays."""

import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soxr
import torch
from helpers import (
    RATE,
    ROOT,
    converted,
    db,
    levels_db,
    noise,
    phrase,
    pitch_accuracy,
    praat_pitch,
    silence,
    spectrum,
    vowel,
    write,
)
from throats import at_level, band_levels_db, glottis, mains, rumble, throat, vibrato

from melisma import MelismaError, Voice
from melisma.dsp import seeds


def live(voice, audio, singer="alto", shift=0, rate=RATE, **options):
    """In time with the audio."""
    stream = voice.stream(rate, singer, shift, **options)
    return converted(audio, stream.process(np.pad(audio, (0, stream.latency)))[stream.latency :])


def median_hz(audio):
    return np.median((hz := praat_pitch(audio))[hz > 0])


@pytest.mark.parametrize("rate", [RATE, 48_000])
def test_the_audio_is_the_same_whatever_the_cut(rate, voice):
    song, whole, cut = phrase(seconds=1), voice.stream(rate, "alto", 5), voice.stream(rate, "alto", 5)
    edges = np.cumsum(np.random.default_rng(0).choice([0, 1, 64, 441, 4096], 60))
    blocks = np.split(song, edges[edges < len(song)])
    made = [cut.process(block) for block in blocks]
    assert list(map(len, made)) == list(map(len, blocks))
    assert np.array_equal(np.concatenate(made), whole.process(song))
    assert db(np.concatenate(made)) > db(song) - 3


@pytest.mark.parametrize("rate", [8000, 16_000, RATE, 48_000, 96_000])
def test_a_click_comes_as_late_as_stated(rate, voice):
    stream, click = voice.stream(rate, "alto", block_ms=12), np.zeros(rate // 2, np.float32)
    click[rate // 4] = 0.5
    assert np.abs(stream.process(click)).argmax() - rate // 4 == pytest.approx(stream.latency, abs=rate / 4000)
    assert stream.latency < 0.04 * rate or rate < 16_000


@pytest.mark.parametrize(("excitation", "gain"), [("auto", 1), ("auto", 0.02), ("pulses", 1)])
def test_it_sings_as_a_converted_file_does(excitation, gain, voice, sing):
    song = gain * phrase(3, 2.5)
    sung = live(voice, song, "alto", 12, excitation=excitation)
    assert pitch_accuracy(song, sung, 12) > 0.9
    assert db(sung) == pytest.approx(db(song), abs=1)
    files = (sing(song, RATE, singer, 12, excitation=excitation, steps=0, guidance=0) for singer in voice.singers)
    own, other = (np.linalg.norm(spectrum(sung / gain) - spectrum(each / gain)) for each in files)
    assert own < other / 2


def test_a_16_khz_stream_keeps_its_melody(voice):
    song = phrase(3, 2)
    sung = soxr.resample(live(voice, soxr.resample(song, RATE, 16_000), rate=16_000, shift=7), 16_000, RATE)
    assert pitch_accuracy(song, sung[: len(song)], 7) > 0.9


@pytest.mark.parametrize("room", [noise(4, 0.003), rumble(4), mains(50, 4), mains(100, 4, harmonics=8), silence(4)])
def test_the_room_is_never_raised_or_sung(room, voice):
    song = np.concatenate([silence(1), phrase(1, 1.5), silence(1.5)])
    sung = live(voice, song + room, shift=12)
    for rest in (slice(0, RATE * 9 // 10), slice(3 * RATE, 4 * RATE)):
        heard, made = (band_levels_db(each[rest]) for each in (room, sung))
        assert (made < np.maximum(heard + 1, max(heard.max() - 45, -100))).all()


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


CONSONANTS = {
    "h": at_level(throat(noise(0.15, 1)), 0.02),
    "f": at_level(np.diff(noise(0.25, 1)), 0.02),
    "click": np.append(at_level(noise(0.012, 1) * np.exp(-np.arange(529) / 150), 0.04), silence(0.05)),
}


@pytest.mark.parametrize("floor", [0, 10 ** (-90 / 20)])
@pytest.mark.parametrize("gate", [None, "auto"])
def test_a_consonant_after_a_suppressed_rest_is_as_loud_as_in_a_file(floor, gate, base):
    note, singer = throat(glottis(vibrato(200, 0.6), 0.6)), base.singer_record(reference=(phrase(1, 5, "alto"), RATE))
    parts = [part for each in CONSONANTS.values() for part in (silence(0.5), each, note)]
    song, edges = np.concatenate(parts), np.cumsum(list(map(len, parts)))
    song = song + noise(len(song) / RATE, floor)
    heard, streamed, filed = (
        np.array([db(each) for each in np.split(audio, edges)[1:-1:3]])
        for audio in (song, live(base, song, singer, gate=gate), base.convert(song, RATE, singer, 0, gate=gate))
    )
    assert streamed == pytest.approx(filed, abs=3)
    assert filed == pytest.approx(heard, abs=3)


def test_the_gate_closes_again_on_a_room_that_was_muted(voice):
    room = noise(2.5, 0.002)
    sung = live(voice, np.concatenate([phrase(1, 1) + room[:RATE], silence(0.5), room]), gate="auto")
    assert db(sung[-RATE:]) < db(room) - 40


@pytest.mark.parametrize("rate", [RATE, 48_000])
def test_a_clipped_input_stays_within_full_scale(rate, voice):
    song = (20 * soxr.resample(phrase(1, 1.5), RATE, rate)).clip(-0.99, 0.99)
    sung = live(voice, song, rate=rate)
    assert 0.9 < np.abs(sung).max() <= 1
    assert (np.abs(sung) >= 0.99).mean() < 0.002  # it is turned down, and not cut off


def test_a_change_of_shift_does_not_read_the_reference_again(base, tmp_path):
    clip, song = write(tmp_path / "clip.wav", phrase(1, 3, "alto")), phrase(2, 0.5)
    wanted = base.stream(RATE, shift=2, reference=clip).process(song)
    for change in (lambda: write(clip, phrase(1, 3)), clip.unlink):
        stream = base.stream(RATE, reference=write(clip, phrase(1, 3, "alto")))
        change()
        stream.set(shift=2)
        assert np.array_equal(stream.process(song), wanted)


def test_a_hum_is_remembered_through_a_long_phrase(voice):
    stream, song = voice.stream(RATE, "alto", 12), np.concatenate([silence(1), vowel(260, 3), silence(0.6)])
    after = stream.process(song + mains(100, 4.6, harmonics=8))[4 * RATE + stream.latency + 2000 :][: RATE // 4]
    second, third = band_levels_db(after, (150, 250, 350))
    assert third > second - 10  # sung an octave up, it would have nothing at 300 Hz


def test_feedback_dies_away(voice):
    stream, delay = voice.stream(RATE, "alto", 3), RATE // 5
    heard = [np.zeros(delay, np.float32)]
    for block in np.concatenate([phrase(seconds=1), silence(4)]).reshape(-1, delay):
        heard.append(stream.process(block + 0.5 * heard[-1]))
    assert db(heard[3]) > -30
    assert db(heard[-1]) < db(heard[3]) - 60


def test_it_recovers_from_nan(voice):
    song, stream = phrase(seconds=2), voice.stream(RATE, "alto")
    damaged = song.copy()
    damaged[20_000:20_003] = np.nan, np.inf, 1e30
    sung = stream.process(damaged)
    assert np.isfinite(sung).all()
    assert stream.bad_samples == 3
    assert pitch_accuracy(song[RATE : -stream.latency], sung[RATE + stream.latency :]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"singer": "baritone"}, {"shift": 7}, {"formant": 4}, {"excitation": "source", "shift": 7}]
)
def test_a_change_takes_effect_without_a_click(change, voice):
    note, settings = throat(glottis(vibrato(220, 2.2), 2.2)), {"singer": "alto", "shift": 0}
    stream = voice.stream(RATE, **settings)
    before = stream.process(note[:RATE])
    stream.set(**change)
    sung, changed = np.concatenate([before, stream.process(note[RATE:])]), voice.stream(RATE, **settings | change)
    wanted, unchanged = changed.process(note)[-RATE // 2 :], before[-RATE // 2 :]
    assert np.abs(band_levels_db(sung[-RATE // 2 :]) - band_levels_db(wanted))[2:8].max() < 2
    assert np.abs(band_levels_db(unchanged) - band_levels_db(wanted))[2:8].max() > 3
    # A click is a burst in the highs, which a third difference brings out.
    highs, loudness = levels_db(np.diff(sung[RATE // 2 :], 3), 441), levels_db(sung[RATE // 2 :], 882)
    assert highs[45:85].max() < max(highs[:45].max(), highs[85:].max()) + 3
    assert np.abs(loudness - np.median(loudness)).max() < 4


def test_a_refused_change_changes_nothing(voice):
    stream = voice.stream(RATE, "alto", 2)
    for change, cause in [({"singer": "nobody", "shift": 5}, "alto"), ({"shift": 99}, "48"), ({"steps": 2}, "steps")]:
        with pytest.raises(MelismaError, match=cause):
            stream.set(**change)
    stream.set(formant=1)
    stream.process(silence(0.1))
    assert stream.shift == 2


def test_the_octave_is_steady_from_the_first_phrase_and_mended_only_in_a_pause(voice):
    home = voice.config.singers[0].median_hz
    stream = voice.stream(RATE, "alto", "auto")
    stream.process(silence(0.3))
    shifts = []
    for sound in (vowel(home / 2, 0.5), vowel(home / 1.4, 0.6), silence(0.6), vowel(home, 1.6), silence(0.6)):
        sung = stream.process(sound)
        shifts.append(stream.shift)
        if len(shifts) == 1:
            assert median_hz(sung) == pytest.approx(home, rel=0.03)
    assert shifts == [12, 12, 12, 12, 0]


def test_stereo_and_int16_blocks_are_taken_and_others_refused(voice):
    song = (phrase(seconds=0.4) * 2**15).astype(np.int16)
    stereo = voice.stream(RATE, "alto").process(np.stack([song, song], 1))
    assert np.array_equal(stereo, voice.stream(RATE, "alto").process(song / 2**15))
    with pytest.raises(MelismaError, match="floats or int16"):
        voice.stream(RATE, "alto").process([1000, 2000])


def test_what_cannot_stream_is_refused(voice):
    with pytest.raises(MelismaError, match="cannot sing live, since it has Amphion's model"):
        Voice.load(ROOT / "tests/compat/released/imported").stream(RATE)
    for settings, cause in [({"sample_rate": 0}, "rate"), ({"sample_rate": RATE, "block_ms": 1}, "block_ms")]:
        with pytest.raises(MelismaError, match=cause):
            voice.stream(singer="alto", **settings)


@pytest.mark.parametrize(("block_ms", "lookahead_ms"), [(10, 30), (500, 500)])
def test_the_shortest_and_longest_timings_sing(block_ms, lookahead_ms, voice):
    song = phrase(seconds=1)
    assert pitch_accuracy(song, live(voice, song, shift=3, block_ms=block_ms, lookahead_ms=lookahead_ms), 3) > 0.85


def test_a_released_voice_streams():
    released = Voice.load(ROOT / "tests/compat/released/run")
    song = phrase(seconds=2)
    sung, file = live(released, song, shift=7), released.convert(song, RATE, "alto", 7, steps=0)
    assert db(sung) == pytest.approx(db(song), abs=2)
    assert pitch_accuracy(song, sung, 7) > 0.8
    assert np.linalg.norm(spectrum(sung) - spectrum(file)) < np.linalg.norm(spectrum(song) - spectrum(file)) / 3


@pytest.mark.slow
def test_nothing_grows_in_a_long_stream(voice):
    stream, song, sizes = voice.stream(48_000, "alto", "auto", block_ms=200), phrase(seconds=10), []
    tracemalloc.start()
    for _ in range(12):
        stream.process(song)
        seeds._chunk.cache_clear()  # which is bounded, but takes minutes to fill
        gc.collect()
        tensors = sum(each.nbytes for each in gc.get_objects() if type(each) is torch.Tensor and not each.is_meta)
        sizes.append(tracemalloc.get_traced_memory()[0] + tensors)
    tracemalloc.stop()
    assert sizes[-1] < max(sizes[3:7]) + 200_000
    stream.process(np.zeros(48_000, np.float32))
    assert np.abs(stream.process(np.eye(1, 48_000)[0] / 2)).argmax() == pytest.approx(stream.latency, abs=12)


def test_the_automatic_gate_silences_a_noisy_room_from_the_first_seconds(voice):
    song = np.concatenate([silence(1), phrase(1, 1.5), silence(1.5)]) + noise(4, 0.001)
    sung = live(voice, song, gate="auto")
    assert db(sung[3 * RATE :]) < db(song[3 * RATE :]) - 40
    assert db(sung) == pytest.approx(db(song), abs=1.5)


def test_a_flat_note_is_tuned_as_in_a_file(voice, sing):
    note = vowel(220 * 2 ** (-0.4 / 12), 1.5)
    for sung in (live(voice, note, tune="A-minor"), sing(note, tune="A-minor")):
        assert median_hz(sung) == pytest.approx(220, rel=0.003)


def test_a_wide_vibrato_that_is_in_tune_is_left_as_in_a_file(voice, sing):
    note = throat(glottis(vibrato(220, 2, semitones=1), 2))
    for sung in (live(voice, note, tune="A-minor"), sing(note, tune="A-minor")):
        semitones = 12 * np.log2(praat_pitch(sung)[10:-10] / praat_pitch(note)[10:-10])
        assert abs(semitones.mean()) < 0.05
        assert np.percentile(np.abs(semitones), 90) < 0.25


@pytest.mark.parametrize("onset", [vowel(143, 1), throat(glottis(143, 1, alternation=0.3)), throat(glottis(143, 1))])
def test_a_first_note_an_octave_below_the_singer_starts_an_octave_up(onset, voice):
    singer = voice.singer_record("alto")
    singer = replace(singer, range_hz=torch.tensor([[220, 299, 400, 20_000]], dtype=torch.float64))
    stream = voice.stream(RATE, singer, "auto")
    shifts = set()
    for block in np.concatenate([silence(0.2), onset]).reshape(-1, 441):
        stream.process(block)
        shifts.add(stream.shift)
    assert shifts == {0, 12}
    assert stream.shift == 12


@pytest.mark.parametrize("sides", [(1, -1), (0, 1)])
def test_the_voice_survives_opposite_phase_and_a_silent_side(sides, voice):
    song = phrase(seconds=1)
    mono, stereo = (voice.stream(RATE, "alto").process(each) for each in (song, np.outer(song, sides)))
    assert db(stereo - mono) < db(mono) - 60


def test_channels_may_come_and_go_but_not_lie_along_time(voice):
    song, stream = phrase(seconds=1), voice.stream(RATE, "alto")
    parts = [each if index % 2 else np.stack([each, each], 1) for index, each in enumerate(np.array_split(song, 9))]
    sung = np.concatenate([*map(stream.process, parts)])
    assert np.array_equal(sung, voice.stream(RATE, "alto").process(song))
    with pytest.raises(MelismaError, match=r"as \[samples, channels\]"):
        stream.process(np.stack([song, song]))


def test_a_blend_lies_between_its_singers(voice):
    song, stream = phrase(3, 2), voice.stream(RATE, "alto", 7)
    stream.set(singer="alto:0.5,baritone:0.5")
    both = spectrum(stream.process(np.pad(song, (0, stream.latency)))[stream.latency :])
    alto, baritone = (spectrum(live(voice, song, name, 7)) for name in voice.singers)
    assert np.linalg.norm(both - (alto + baritone) / 2) < np.linalg.norm(alto - baritone) / 4
