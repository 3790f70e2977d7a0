"""The renderer in a file and in a stream, the decoding that feeds it, and the singer record."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, db, noise, phrase, silence, write

from melisma import MelismaError, Voice
from melisma.audio import reading
from melisma.dsp.timeline import StreamTimeline, Timeline
from melisma.inference.analysis import analyse_song
from melisma.inference.renderer import Renderer
from melisma.inference.windows import Curves, FileAnalyser
from melisma.models.svc.generator import MelGenerator

SONG = phrase(7, 4.0)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_file_is_decoded_once(run, tmp_path, monkeypatch, channels):
    voice = Voice.load(run, exact=True)  # 8 bits would magnify the rounding of the downmix
    monkeypatch.setattr("melisma.audio.spool.IN_MEMORY_BYTES", 1000)
    song, decodes = write(tmp_path / "song.wav", SONG[:, None].repeat(channels, 1), subtype="FLOAT"), []
    kind = type(reading.open_audio(song))
    monkeypatch.setattr(kind, "blocks", lambda self, blocks=kind.blocks: decodes.append(self) or blocks(self))
    voice.convert_file(song, tmp_path / "out.wav", "alto", 0)
    assert len(decodes) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.wav", "song.wav"]
    assert db(soundfile.read(tmp_path / "out.wav")[0] - voice.convert(SONG, RATE, "alto", 0)) < db(SONG) - 40


class ClipAsAStreamEnds(Timeline):
    """A file's way, with the stream's shorter window in the overlap-add, and its slow means over the past."""

    overlap_added, first_sample = StreamTimeline.overlap_added, StreamTimeline.first_sample
    moving_mean, without_peaks = StreamTimeline.moving_mean, StreamTimeline.without_peaks


@pytest.mark.parametrize(
    ("excitation", "ratio"),
    [("singer", 1.2), *(pytest.param(*each, marks=pytest.mark.slow) for each in [("source", 0.8), ("pulses", 1.2)])],
)
def test_the_files_way_and_the_streams_way_give_the_same_from_the_same_frames(excitation, ratio):
    """The base model with two diffusion steps, on a song that starts with a rest, as every stream does."""
    voice, audio = Voice.load("base", exact=True), np.concatenate([silence(1.5), SONG[: 2 * RATE], silence(0.5)])
    features, audio = voice.config.features, audio + noise(4, 0.001)
    request = voice.request(reference=(phrase(1, 4, "alto"), RATE), steps=2, temperature=1, formant=1, gate=-50)
    generator = MelGenerator(voice.model, request.sampling)
    renderer = Renderer(features, generator, request.synthesisers[excitation], request.diction)
    song = analyse_song(reading.ArraySource(audio, RATE), features, voice.extractor.pitch)
    curves = Curves(song.melody, ratio * song.melody.pitch, torch.from_numpy(song.profile.rest))
    count, content = len(song.melody), voice.extractor.content(np.pad(audio, (0, -len(audio) % 512))).numpy()

    def analyser():
        return FileAnalyser(song, curves, request.settings, renderer.transform, song.audio(), [content])

    def streamed(block, lookahead):
        frames, state, parts = analyser(), {}, []
        for start in range(0, count - block - lookahead, block):
            time = StreamTimeline(state)
            parts.append(
                renderer(frames.read(start, start + block + lookahead)(), request.target, time.looking_ahead(lookahead))
            )
            state = time.after
        return torch.cat([part[: block * 512] for part in parts]).numpy()

    whole, sung = renderer(analyser().read(0, count)(), request.target, ClipAsAStreamEnds()).numpy(), slice(RATE, None)
    patient, hasty = streamed(30, 120), streamed(2, 0)
    assert db((patient - whole[: len(patient)])[sung]) < db(whole) - 50
    assert db(whole) - 50 < db((hasty - whole[: len(hasty)])[sung])
    assert db(hasty) == pytest.approx(db(whole), abs=1)


@pytest.mark.parametrize("excitation", ["singer", "source", "pulses"])
def test_a_song_is_the_same_in_one_window_as_in_many(voice, sing, monkeypatch, excitation):
    """With the content of one window, since Whisper attends to all that it hears."""
    content = [voice.extractor.content(np.pad(SONG, (0, -len(SONG) % 512))).numpy()]
    monkeypatch.setattr("melisma.inference.singing.Performance._content", lambda self: iter(content))
    whole = sing(SONG, shift=3, excitation=excitation)
    monkeypatch.setattr("melisma.inference.windows.WINDOW_SECONDS", 0.7)
    assert db(sing(SONG, shift=3, excitation=excitation) - whole) < db(whole) - 50


def test_two_pieces_of_state_cannot_have_one_name():
    (time := StreamTimeline({})).at("a").with_past(torch.ones(3), 1)
    with pytest.raises(ValueError, match="are called a"):
        time.at("a").with_past(torch.ones(3), 2)


@pytest.mark.parametrize(("block_ms", "lookahead_ms"), [(70, 46), (200, 400)])
def test_a_file_that_is_given_a_timing_is_sung_as_a_stream_sings_it(voice, block_ms, lookahead_ms):
    """The phase of a singer's own pulses sums up every small difference in pitch, so this takes the source's."""
    song, options = phrase(3, 3), {"block_ms": block_ms, "lookahead_ms": lookahead_ms, "excitation": "source"}
    assert voice.request("alto", **options).sampling.steps == 0 < voice.request("alto").sampling.steps
    stream, file = voice.stream(RATE, "alto", 0, **options), voice.convert(song, RATE, "alto", 0, **options)
    blocks = np.split(song, np.sort(np.random.default_rng(0).integers(len(song), size=40)))
    streamed = np.concatenate([stream.process(block) for block in blocks])[stream.latency :]
    file, song = file[: len(streamed)], song[: len(streamed)]
    assert db(streamed - file) < db(file) - 30 < db(song - file) - 20


def test_a_record_sings_as_the_blend_that_it_came_from(voice, sing):
    blend = {"alto": 0.7, "baritone": 0.3}
    assert np.array_equal(sing(SONG, singer=voice.singer_record(blend), shift="auto"), sing(SONG, RATE, blend, "auto"))
    alto, baritone, both = (voice.singer_record(each) for each in ("alto", "baritone", blend))
    for name in ("embedding", "mean_spectrum", "mean_content"):
        torch.testing.assert_close(getattr(both, name), getattr(alto, name).lerp(getattr(baritone, name), 0.3))


@pytest.mark.parametrize("name", ["embedding", "mean_spectrum", "mean_content"])
def test_each_part_of_a_record_reaches_the_model_and_must_fit_it(voice, sing, name):
    alto, other = voice.singer_record("alto"), getattr(voice.singer_record("baritone"), name)
    assert db(sing(SONG, singer=replace(alto, **{name: other})) - sing(SONG)) > db(SONG) - 70
    with pytest.raises(MelismaError, match=f"its {name} must be"):
        sing(SONG, singer=replace(alto, **{name: other[:, 1:]}))
