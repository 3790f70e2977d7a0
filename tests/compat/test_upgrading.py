"""A voice or a run without a memory gets one when it is trained on, and is never harmed by that."""

import torch
from helpers import RATE, db, last_progress, last_state, phrase, random_batch
from make_released import RELEASED
from make_second_release import SECOND, sung

from melisma import Voice
from melisma.formats.card import card_terms
from melisma.formats.voice import BASE_FOLDER, load_bundle

QUICK = ["preview.clips=0", "train.max_steps=1", "train.batch_size=2", "data.content_versions=1"]


def remembered(voice):
    voice = Voice.load(voice)
    return {name: bool(voice.singer_record(name).remembered) for name in voice.singers}


def test_a_new_run_gives_a_memory_to_the_singers_that_it_has_recordings_of(cli, second):
    assert remembered("run") == {"alto": False, "baritone": False}
    cli("train", "recordings/alto", "--from", "run", "--out", "new", *QUICK, "train.base_lr_ratio=0")
    assert remembered("new") == {"alto": True, "baritone": False}
    before, after = (sung(voice, singer="baritone", guidance=0, contrast=0, centring=0) for voice in ("run", "new"))
    assert db(after - before) < db(before) - 40


def test_an_old_voice_is_todays_model_with_an_empty_memory(second):
    old, new = (load_bundle(each).model for each in ("run", RELEASED / "c82451b/runs/ada"))
    assert {name for name in new.state_dict() if not name.startswith("dryer.")} <= old.state_dict().keys()
    assert not old.memories.is_filled.any()
    assert not Voice.load("own-base").singer_record(reference="recordings/alto/phrase-01.flac").remembered


def test_a_finished_run_sings_as_it_did_until_its_limit_is_raised(cli, second):
    before, weights = sung("run", singer="alto"), last_state(second / "run")
    cli("train", "--out", "run")
    assert not any(remembered("run").values())
    assert db(sung("run", singer="alto") - before) < db(before) - 60
    assert "Resuming from step 2" in cli("train", "--out", "run", "train.max_steps=3")
    assert all(remembered("run/checkpoints/step-00000003").values())
    assert last_state(second / "run").keys() > weights.keys()
    assert card_terms(second / "run/voice")["consent"] == "given"
    assert "Resuming from step 3" in cli("train", "--out", "run", "train.max_steps=4")
    assert last_progress(second / "run")["step"] == 4


def test_a_checkpoint_from_before_the_upgrade_still_loads(cli, second):
    cli("train", "--out", "run", "train.max_steps=3", "train.keep_checkpoints=3")
    batch = random_batch([12], 32, sum(load_bundle(SECOND / "run").config.content_widths))
    now, then = (load_bundle(each) for each in (second / "run/checkpoints/step-00000002", SECOND / "run"))
    torch.testing.assert_close(*(batch.generate(each.model, then.config.sampling) for each in (now, then)))


def test_a_voice_with_the_bases_features_takes_its_readers_and_credits_it(cli, recordings, tmp_path):
    sizes = ["model.memory.slots=1", "model.dryer.width=0", "model.manner.width=0"]
    cli("train", recordings, "--out", tmp_path / "old", *QUICK, *sizes)
    assert not card_terms(tmp_path / "old/voice")["built_on"]
    cli("train", recordings, "--from", tmp_path / "old", "--out", tmp_path / "new", *QUICK, "train.base_lr_ratio=0")
    own, base = (load_bundle(folder).model for folder in (tmp_path / "new", BASE_FOLDER))
    for name in ("encoder.recall.output.weight", "dryer.output.weight"):
        assert torch.equal(own.get_parameter(name), base.get_parameter(name))
    assert "LibriSpeech" in card_terms(tmp_path / "new/voice")["built_on"][0]
    assert len(Voice.load(tmp_path / "new").convert(phrase(seconds=1), RATE, "alto")) == RATE
