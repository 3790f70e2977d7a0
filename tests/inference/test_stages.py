"""The stages apart from the file pipeline, the decodes that feed them, and the singer record."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import RATE, db, phrase, write

from melisma import MelismaError
from melisma.audio import reading
from melisma.dsp.pulse import start_phases
from melisma.inference.stages import AcousticStage, SourceFilterStage, VocoderStage, Window
from melisma.models.vocoders import Position

SONG = phrase(7, 4.0)


@pytest.mark.parametrize("excitation", ["source", "pulses"])
@pytest.mark.parametrize(("remembered", "times"), [(len(SONG), 1), (len(SONG) - 1, 2)])
def test_a_short_file_is_decoded_once_and_a_long_one_twice(voice, tmp_path, monkeypatch, excitation, remembered, times):
    monkeypatch.setattr("melisma.audio.spool.REMEMBERED_VALUES", remembered)
    song, decodes = write(tmp_path / "song.flac", SONG), []
    kind = type(reading.open_audio(song))
    monkeypatch.setattr(kind, "blocks", lambda self, blocks=kind.blocks: decodes.append(self) or blocks(self))
    voice.convert_file(song, tmp_path / "out.wav", "alto", 3, excitation=excitation)
    assert len(decodes) == times
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.wav", "song.flac"]


@pytest.mark.parametrize("kind", ["pulses", "source"])
def test_a_window_with_its_stated_context_gives_the_audio_of_the_whole(voice, kind):
    config, melody = voice.config.features.mel, voice.extractor.pitch(SONG)
    audio, phases = SONG[: len(melody) * config.hop], start_phases(melody.pitch, config)

    def window(start, stop):
        rest = np.zeros(stop - start, np.float32)
        return Window(Position(start, phases[start]), melody[start:stop], melody.pitch[start:stop], rest)

    mel = AcousticStage(voice.extractor, voice.model, voice.request("alto"))(window(0, len(melody)), audio)
    stage = VocoderStage(voice.vocoder) if kind == "pulses" else SourceFilterStage(voice.vocoder, RATE / 2, False)

    def middle(context):
        start, stop = 150 - context, 160 + context
        source = [audio[start * config.hop : stop * config.hop]] * (kind == "source")
        return stage(window(start, stop), mel[start:stop], *source)[context * config.hop :][: 10 * config.hop]

    whole = middle(150)
    assert db(middle(stage.context) - whole) < db(whole) - 40 < db(middle(0) - whole)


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
