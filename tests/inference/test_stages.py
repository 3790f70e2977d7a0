"""The chain of stages, the decoding that feeds it, and the singer record."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, db, phrase, write

from melisma import MelismaError
from melisma.audio import reading
from melisma.inference.analysis import analyse_song
from melisma.inference.chain import Chain, PhaseStage, RumbleStage, ShiftStage, Timing
from melisma.inference.loudness import LoudnessStage
from melisma.inference.resynthesis import TrueMelStage
from melisma.inference.stages import SynthesisStage

SONG = phrase(7, 4.0)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_file_is_decoded_once(voice, sing, tmp_path, monkeypatch, channels):
    monkeypatch.setattr("melisma.audio.spool.IN_MEMORY_BYTES", 1000)
    song, decodes = write(tmp_path / "song.wav", SONG[:, None].repeat(channels, 1), subtype="FLOAT"), []
    kind = type(reading.open_audio(song))
    monkeypatch.setattr(kind, "blocks", lambda self, blocks=kind.blocks: decodes.append(self) or blocks(self))
    voice.convert_file(song, tmp_path / "out.wav", "alto", 0)
    assert len(decodes) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.wav", "song.wav"]
    assert db(soundfile.read(tmp_path / "out.wav")[0] - sing(SONG)) < db(SONG) - 40


@pytest.mark.parametrize("excitation", ["pulses", "source"])
def test_with_enough_lookahead_the_chain_gives_the_same_however_it_is_cut(voice, excitation):
    """With the song's own mel, since Whisper attends to all of its window."""
    features = voice.config.features
    song = analyse_song(reading.ArraySource(SONG, RATE), features, voice.extractor.pitch)
    whole = song.block()
    whole = replace(whole, ratio=1.2 * whole.ratio, excitation=excitation, request=voice.request("alto"))

    def sung(frames, lookahead):
        timing = Timing(features.mel, frames, lookahead)
        first = [TrueMelStage(voice.extractor.mel, timing, map), PhaseStage(timing.mel), ShiftStage(timing.mel, 47)]
        synthesis = SynthesisStage(voice.vocoder, RATE, timing)
        chain = Chain(timing, [RumbleStage(timing.mel)], first, [synthesis], [LoudnessStage(timing)])
        return np.concatenate(list(chain.over(whole, song.audio())))

    at_once = sung(len(whole), 150)
    for frames in (17, 100):
        assert db(sung(frames, 150) - at_once) < db(at_once) - 60
    assert db(sung(17, 3) - at_once) > db(at_once) - 40


@pytest.mark.parametrize(("block_ms", "lookahead_ms"), [(70, 46), (200, 400)])
def test_a_stream_equals_a_file_at_equal_lookahead_however_its_blocks_are_cut(voice, block_ms, lookahead_ms):
    """The phase of a singer's own pulses sums up every small difference in pitch, so this takes the source's."""
    song, options = (
        phrase(3, 3),
        {"block_ms": block_ms, "lookahead_ms": lookahead_ms, "steps": 0, "excitation": "source"},
    )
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
