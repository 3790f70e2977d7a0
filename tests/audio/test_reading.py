"""What recorders, phones and editors write."""

import os
import struct

import av
import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, SHARED, db, needs_shared, noise, phrase, silence, vowel, write

from melisma.audio.folders import audio_files, flat_names
from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource, open_audio
from melisma.audio.writing import write_audio
from melisma.config import MelConfig, PitchConfig
from melisma.errors import AudioError, MelismaError
from melisma.features.pitch import PitchTracker
from melisma.features.slicer import find_slices

SONG = phrase(seed=3)
TRACKER = PitchTracker(PitchConfig(), MelConfig())


def encode(path, codec, rate=48_000, container=None, **options):
    with av.open(str(path), "w", container, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(SONG, RATE, rate)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def mono(source):
    found = scan_audio(source)
    return np.concatenate(list(found.mono(RATE, found.gain_to(0.1))))


def assert_is_the_song(path, seconds=0.003):
    audio = mono(open_audio(path))
    assert len(audio) / RATE == pytest.approx(3, abs=seconds)
    expected, found = TRACKER.track(SONG), TRACKER.track(np.resize(audio, len(SONG)))
    assert np.mean(np.abs(1200 * np.log2(np.maximum(found, 1) / np.maximum(expected, 1))) < 30) > 0.93


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "gain"),
    [
        ("a.wav", 8000, "PCM_16", 1),
        ("a.WAV", 22_050, "PCM_U8", 1),
        ("a.wav", 96_000, "PCM_24", 1),
        ("a.wav", 48_000, "FLOAT", 20),
        ("a.wav", 192_000, "DOUBLE", 32_768),
        ("a.wav", 8000, "ULAW", 1),
        ("a.flac", 48_000, "PCM_24", 0.01),
        ("a.aiff", RATE, "PCM_16", 1),
        ("a.caf", RATE, "ALAC_16", 1),
        ("a.rf64", RATE, "PCM_32", 1),
        ("a.w64", RATE, "PCM_16", 1),
        ("a.ogg", RATE, "VORBIS", 1),
        ("a.mp3", RATE, "MPEG_LAYER_III", 1),
    ],
)
def test_every_rate_and_depth_gives_the_same_pitch_and_length(tmp_path, name, rate, subtype, gain):
    assert_is_the_song(write(tmp_path / name, gain * soxr.resample(SONG, RATE, rate), rate, subtype=subtype))


@pytest.mark.parametrize(
    ("name", "codec", "container"),
    [
        ("a.m4a", "aac", None),
        ("a.m4a", "alac", None),
        ("a.opus", "libopus", None),
        ("a.webm", "libopus", None),
        ("a.wav", "aac", "mp4"),
    ],
)
def test_what_phones_and_browsers_write_needs_no_ffmpeg_program(tmp_path, monkeypatch, name, codec, container):
    monkeypatch.setenv("PATH", "")
    assert_is_the_song(encode(tmp_path / name, codec, container=container))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_wav_whose_recorder_never_wrote_its_size_is_read(tmp_path, size):
    data = bytearray(write(tmp_path / "a.wav", SONG).read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    (tmp_path / "a.wav").write_bytes(data)
    assert_is_the_song(tmp_path / "a.wav")


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.wav"])
def test_tags_before_and_after_the_audio_are_passed_over(tmp_path, name):
    path = write(tmp_path / name, SONG)
    front = b"" if name == "a.wav" else b"ID3\x03\0\0\0\0\0\x20" + bytes(32)
    path.write_bytes(front + path.read_bytes() + b"TAG" + bytes(125))
    assert_is_the_song(path)


def test_resampling_keeps_what_lies_below_the_models_limit():
    tone = np.sin(2 * np.pi * 19_500 * np.arange(96_000) / 96_000)
    assert db(np.concatenate(list(scan_audio(ArraySource(tone, 96_000)).mono(RATE)))) == pytest.approx(
        db(tone), abs=0.1
    )


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff", "a.rf64", "a.ogg", "a.mp3", "a.m4a", "fast.m4a"])
def test_a_cut_off_file_is_named_as_that(tmp_path, name):
    path, flags = tmp_path / name, {"movflags": "faststart"} if name == "fast.m4a" else {}
    encode(path, "aac", **flags) if name.endswith("m4a") else write(path, SONG)
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.raises(AudioError, match="cut off"):
        scan_audio(open_audio(path))


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path / "other.wav", SONG)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError, match="not audio"):
        open_audio(tmp_path / "a.m4a")


def test_input_past_the_limits_is_refused_from_the_header(tmp_path):
    size = 13 * 3600 * 8000
    header = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", size)
    (tmp_path / "long.wav").write_bytes(header)
    os.truncate(tmp_path / "long.wav", size + 44)
    with pytest.raises(AudioError, match=r"13\.0 hours"):
        open_audio(tmp_path / "long.wav")
    with pytest.raises(AudioError, match="40 channels"):
        open_audio(write(tmp_path / "wide.wav", np.zeros((100, 40))))
    with pytest.raises(AudioError, match="sample rate"):
        open_audio(write(tmp_path / "slow.wav", SONG, 100))


@pytest.mark.parametrize(
    "channels",
    [
        [SONG, SONG],
        [0 * SONG, SONG],
        [SONG, -SONG],
        [noise(3, 0.002), SONG],
        [SONG, 0.9 * np.roll(SONG, 40)],
        [SONG * (np.arange(len(SONG)) < 60_000), SONG * (np.arange(len(SONG)) >= 60_000)],
        [0 * SONG, 0 * SONG, SONG, 0 * SONG, 0 * SONG, 0 * SONG],
        [SONG + 0.2],
    ],
    ids=["same", "one silent", "opposite", "one hissing", "delayed", "in turns", "centre of six", "offset"],
)
def test_the_voice_survives_the_downmix(channels):
    mixed = np.concatenate(list(scan_audio(ArraySource(np.stack(channels, 1), RATE)).mono()))
    assert db(mixed - SONG) < db(SONG) - 40


@needs_shared("singing/awkward")
def test_the_awkward_recording_keeps_its_level_and_is_found_clipped():
    path = SHARED / "singing/awkward/clipped-wide-stereo.flac"
    found = scan_audio(open_audio(path))
    assert db(np.concatenate(list(found.mono()))) > db(soundfile.read(path)[0]) - 1
    assert found.clipped_share > 1e-3


def test_integer_arrays_and_either_layout_read_alike():
    for samples in ((SONG * 2**15).astype(np.int16), np.stack([SONG, SONG]), SONG.astype(float)[:, None]):
        np.testing.assert_allclose(mono(ArraySource(samples, RATE)), mono(ArraySource(SONG, RATE)), atol=2e-4)


@pytest.mark.parametrize("breath_seconds", [0.3, 0.9])
def test_the_slicer_keeps_breaths_and_drops_long_rests(breath_seconds):
    part = np.concatenate([silence(3), noise(breath_seconds, 10 ** (-45 / 20)), silence(0.1), 3 * vowel(200, 2)])
    audio = np.tile(part, 3) + noise(len(part) * 3 / RATE, 1e-4)
    slices = np.array(find_slices(scan_audio(ArraySource(audio, RATE)), MelConfig(), 10)) * 512 / RATE
    starts = slices[:, 0] - np.arange(3) * len(part) / RATE
    assert ((starts > 2) & (starts <= 3)).all()


def test_singing_without_a_rest_is_cut_into_slices_that_cover_it():
    slices = find_slices(scan_audio(ArraySource(vowel(200, 47), RATE)), MelConfig(), 10)
    assert [start for start, _ in slices[1:]] == [stop for _, stop in slices[:-1]]
    assert (slices[0][0], slices[-1][1]) == (0, 47 * RATE // 512)
    assert all(3 < (stop - start) * 512 / RATE <= 10.02 for start, stop in slices)


def test_litter_is_ignored_and_links_do_not_loop(tmp_path):
    for name in [
        ".DS_Store",
        "._a.wav",
        "Thumbs.db",
        "__MACOSX/a.wav",
        "notes.txt",
        ".git/a.wav",
        "x/y/a.WAV",
        "x/a.wav.asd",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "x/y/loop").symlink_to(tmp_path)
    assert audio_files(tmp_path) == [tmp_path / "x/y/a.WAV"]


def test_outputs_get_names_of_their_own(tmp_path):
    files = ["take 1.v2.wav", "a.wav", "a.flac", "one/verse.wav", "two/Verse.wav", "x/b.wav", "x/B.wav"]
    names = flat_names([tmp_path / file for file in files], tmp_path)
    assert names == ["take 1.v2", "a.wav", "a.flac", "one - verse", "two - Verse", "b (1)", "B (2)"]


def test_peaks_above_full_scale_are_never_clipped_in_silence(tmp_path, said):
    loud = 1.5 * SONG / np.abs(SONG).max()
    write_audio(tmp_path / "a.wav", [loud], RATE)
    write_audio(tmp_path / "a.flac", [loud], RATE)
    assert np.array_equal(soundfile.read(tmp_path / "a.wav", dtype="float32")[0], loud)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.flac")[0], loud / 1.5, atol=2e-3)
    assert ["3.5 dB above full scale" in message for message in said] == [True, True]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    before = write(tmp_path / "a.wav", SONG).read_bytes()
    with pytest.raises(MelismaError, match="NaN"):
        write_audio(tmp_path / "a.wav", [SONG, SONG * np.nan], RATE)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
