"""A decoded file lines up with what a player gives for it, so that its conversion drops back into the song."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, db, noise, phrase, silence, write
from scipy.signal import correlate, resample_poly

from melisma import MelismaError
from melisma.audio.ffmpeg import with_gaps_filled
from melisma.audio.folders import audio_files
from melisma.audio.reading import ArraySource, note_on, open_audio

VIDEO_RATE = 48_000
SOUND = resample_poly(noise(0.5, 0.1), 4, 1).astype(np.float32)  # unlike a note, it matches itself at one lag alone
TOLERANCE = 0.002  # seconds


def encode(path, codec, tracks=(SOUND,), rate=VIDEO_RATE, picture=None, place=None, tags=None, **options):
    """`place` gives each audio packet's time in the file, in seconds, from its time in the audio."""
    with av.open(str(path), "w", options=options) as file:
        file.metadata.update(tags or {})
        video = picture and file.add_stream(picture, rate=10, width=32, height=32, pix_fmt="yuv420p")
        streams = [file.add_stream(codec, rate=rate, layout="mono", bit_rate=128_000) for _ in tracks]
        for number in range(30) if video else ():
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = number
            file.mux([*video.encode(frame), *(video.encode(None) if number == 29 else [])])
        for stream, audio in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                if place:
                    packet.pts = packet.dts = round(place(float(packet.pts * packet.time_base)) / packet.time_base)
                file.mux(packet)
    return path


def decoded(path):
    return np.concatenate(list(open_audio(path).blocks()))[:, 0]


def lateness(audio, start=0, stop=20_000, rate=VIDEO_RATE):
    """The seconds by which that part of SOUND comes later in `audio`."""
    return (correlate(audio, SOUND[start:stop], "valid").argmax() - start) / rate


def gapless_tag(delay, length):
    return f" 00000000 {delay:08X} 00000000 {length:016X} 00000000"


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.m4a", "aac"), ("a.mp3", "libmp3lame"), ("a.wma", "wmav2"), ("a.webm", "libopus"), ("a.mka", "aac")],
)
def test_an_encoders_delay_is_taken_off(tmp_path, name, codec):
    assert abs(lateness(decoded(encode(tmp_path / name, codec)), 20_000, 40_000)) < TOLERANCE


def test_a_voice_memo_is_trimmed_by_apples_tag(tmp_path):
    settings = {"use_editlist": "0", "tags": {"comment": "x" * 120}}
    path = encode(tmp_path / "memo.m4a", "aac", **settings)
    assert lateness(decoded(path)) == 1024 / VIDEO_RATE  # it states no delay, so a player keeps it too

    def box(kind, body):
        return struct.pack(">I4s", 8 + len(body), kind) + body

    data = path.read_bytes()
    start = data.index(b"\xa9cmt") - 4
    (size,) = struct.unpack_from(">I", data, start)
    names = box(b"mean", b"\0\0\0\0com.apple.iTunes") + box(b"name", b"\0\0\0\0iTunSMPB")
    text = gapless_tag(1024, len(SOUND)).ljust(size - len(names) - 24).encode()
    tag = box(b"----", names + box(b"data", b"\0\0\0\1\0\0\0\0" + text))
    path.write_bytes(data[:start] + tag + data[start + size :])
    assert (lateness(decoded(path)), len(decoded(path))) == (0, len(SOUND))


@pytest.mark.parametrize(("length", "late"), [(len(SOUND), 0), (len(SOUND) // 2, 1105)], ids=["its own", "another's"])
def test_an_mp3_without_lames_header_is_trimmed_by_apples_tag(tmp_path, length, late):
    path = encode(tmp_path / "a.mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    body = b"\0engiTunSMPB\0" + gapless_tag(576, length).encode()
    frame = b"COMM" + struct.pack(">IH", len(body), 0) + body
    path.write_bytes(b"ID3\3\0\0" + struct.pack(">I", len(frame)) + frame + path.read_bytes())
    assert lateness(decoded(path)) == late / VIDEO_RATE


VIDEOS = [("a.mp4", "aac", "mpeg4"), ("a.mkv", "flac", "mpeg4"), ("a.webm", "libopus", "libvpx")]


@pytest.mark.parametrize(("name", "codec", "picture"), VIDEOS)
def test_sound_that_starts_after_the_picture_is_led_by_silence(tmp_path, name, codec, picture):
    audio = decoded(encode(tmp_path / name, codec, picture=picture, place=lambda seconds: seconds + 0.5))
    assert lateness(audio) == pytest.approx(0.5, abs=TOLERANCE)
    assert db(audio[: VIDEO_RATE * 2 // 5]) < -90
    assert lateness(audio, len(SOUND) - 2000, len(SOUND)) == pytest.approx(0.5, abs=TOLERANCE)


@pytest.mark.parametrize(("name", "codec", "picture"), VIDEOS)
def test_a_gap_in_the_timestamps_is_filled(tmp_path, name, codec, picture):
    audio = decoded(encode(tmp_path / name, codec, picture=picture, place=lambda at: at + 0.3 * (at > 1)))
    assert [lateness(audio), lateness(audio, 70_000, 85_000)] == pytest.approx([0, 0.3], abs=TOLERANCE)
    assert db(audio[round(1.12 * VIDEO_RATE) : round(1.28 * VIDEO_RATE)]) < -90


def test_timestamps_that_only_jitter_add_nothing():
    jitter = np.random.default_rng(0).uniform(-0.015, 0.015, 200) * (np.arange(200) % 199 > 0)
    timed = [(0.02 * number + late, np.ones((20, 1), np.float32)) for number, late in enumerate(jitter)]
    assert sum(map(len, with_gaps_filled(timed, 1000))) == 4000


def test_a_silent_first_track_is_passed_over_and_that_is_said(cli, run, tiny, tmp_path):
    song = phrase()
    (tmp_path / "in").mkdir()
    path = encode(tmp_path / "in/a.mp4", "aac", [0 * song, song], RATE, "mpeg4")
    assert "audio track 2 is used" in cli("convert", run, path, "-o", tmp_path / "out.wav", "--singer", "alto")
    assert db(soundfile.read(tmp_path / "out.wav")[0]) == pytest.approx(db(song), abs=1)
    assert "audio track 2 is used" in cli("prepare", tmp_path / "in", "--out", tmp_path / "run", *tiny)
    assert note_on(open_audio(encode(tmp_path / "b.mp4", "aac", [song, 0 * song], RATE))) == ""


@pytest.mark.parametrize(("name", "codec"), [("a.m4v", "aac"), ("a.avi", "pcm_s16le"), ("a.wmv", "wmav2")])
def test_videos_are_found_in_a_folder(tmp_path, name, codec):
    encode(tmp_path / name.replace("m4v", "mp4"), codec, picture="mpeg4").rename(tmp_path / name)
    (path,) = audio_files(tmp_path)
    assert abs(lateness(decoded(path), 20_000, 40_000)) < TOLERANCE


def time_reference(path):
    """From the bytes, by EBU Tech 3285."""
    data = path.read_bytes()
    return struct.unpack_from("<Q", data, data.index(b"bext") + 8 + 338)[0]


def test_a_broadcast_wavs_time_reference_is_kept(voice, cli, tmp_path, said):
    samples = 23 * 3600 * 96_000  # over 32 bits
    data = write(tmp_path / "a.wav", phrase(seconds=1), 96_000).read_bytes()
    chunk = b"bext" + struct.pack("<I338xQ256x", 602, samples)
    (tmp_path / "a.wav").write_bytes(
        b"RIFF" + struct.pack("<I", len(data) + len(chunk) - 8) + b"WAVE" + chunk + data[12:]
    )
    backing = write(tmp_path / "band.wav", silence(1), 48_000)
    voice.convert_file(tmp_path / "a.wav", tmp_path / "out.wav", "alto", backing=backing)
    cli("resynthesize", tmp_path / "a.wav", "-o", tmp_path / "copy.wav")
    for name in ("out.wav", "out.mix.wav", "copy.wav"):
        assert time_reference(tmp_path / name) / soundfile.info(tmp_path / name).samplerate == 23 * 3600
    voice.convert_file(tmp_path / "a.wav", tmp_path / "out.flac", "alto")
    assert "cannot hold the source's time reference" in said[-1]
    voice.convert_file(backing, tmp_path / "plain.wav", "alto")
    assert b"bext" not in (tmp_path / "plain.wav").read_bytes()


def test_any_tensor_or_list_of_floats_is_read():
    song = phrase(seconds=0.5)
    for samples in (song.tolist(), torch.tensor(song, requires_grad=True), torch.tensor(song).bfloat16()):
        np.testing.assert_allclose(next(ArraySource(samples, RATE).blocks())[:, 0], song, rtol=2**-8)


@pytest.mark.parametrize(
    ("samples", "rate", "singer", "message"),
    [
        ([0, 30_000, -30_000] * 100, RATE, "alto", "reach only 30000, which as int64 is silence; .*np.int16"),
        ([[0.1, 0.2], [0.1]], RATE, "alto", "not all of one length"),
        (silence(1), None, "alto", "sample rate must be a number of Hz, not None"),
        (silence(1), RATE, 0, "chosen by name, not by 0. Choose from: alto, baritone"),
        (silence(1), RATE, {"alto": "half"}, "weights must be numbers"),
    ],
)
def test_what_python_passes_amiss_is_refused_with_the_cause(voice, samples, rate, singer, message):
    with pytest.raises(MelismaError, match=message):
        voice.convert(samples, rate, singer)
