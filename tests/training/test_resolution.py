"""One resolution of settings: the defaults, the starting weights, the stored run, the file, the command line."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, assert_identical, last_progress, last_state, metrics, phrase, save_whisper, write

from melisma import MelismaError
from melisma.config import Config, SamplingConfig, as_tree
from melisma.config.layers import overlaid
from melisma.config.loader import load_config
from melisma.config.trees import flatten
from melisma.formats.voice import load_bundle
from melisma.training.factory import make_trainer

THREE = ["train.optimizer.learning_rate=1e-4", "train.keep_checkpoints=50", "seed=7"]


def stored(run):
    return dict(flatten(json.loads((run / "config.json").read_text())))


def differences(first, second):
    return {key: second.get(key) for key in first | second if first.get(key) != second.get(key)}


def resolved(run, *settings, file=None):
    return make_trainer(load_config(file, [f"run.dir={run}", *settings])).config


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recordings, tiny):
    run = tmp_path_factory.mktemp("resolved")
    own = ["train.max_steps=6", "train.save_every=1", "sampling.temperature=0.7", "sampling.guidance=0.5"]
    make_trainer(load_config(None, [*tiny, *THREE, *own, f"data.recordings={recordings}", f"run.dir={run}"])).run()
    return run


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_higher_limit_changes_that_limit_alone(cli, run):
    finished = cli("train", "--out", run)
    assert last_progress(run)["step"] == 6  # with no settings, it is finished
    before = stored(run)
    command = shlex.split(re.search("Raise the limit to go on: melisma (.*)", finished)[1])
    output = cli(*command)
    assert differences(before, stored(run)) == {"train.max_steps": 12}
    assert (before["seed"], before["train.optimizer.learning_rate"]) == (7, 1e-4)
    assert len(list(run.glob("checkpoints/step-*"))) == 12
    assert re.search("Kept from .*seed=7 .*train.keep_checkpoints=50", output)
    assert "Changed: train.max_steps from 6 to 12\n" in output


def test_a_limit_of_another_kind_lifts_the_one_that_was_reached(cli, run):
    cli("train", "--out", run, "--minutes", 0.5 / 60 + last_progress(run)["seconds"] / 60)
    steps = last_progress(run)["step"]
    assert steps > 6
    cli("train", "--out", run, f"train.max_steps={steps + 1}")
    assert last_progress(run)["step"] == steps + 1
    assert stored(run)["train.max_minutes"] is None


def test_the_recipes_file_does_not_undo_what_was_typed(trained):
    assert resolved(trained, file=ROOT / "egs/svc/diffusion.json") == resolved(trained)


def test_each_layer_overrides_the_one_below(run, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("seed: 0\ntrain: {keep_checkpoints: 9, max_skips: 4}")
    config = resolved(run, "train.max_skips=20", file=file)
    assert (config.seed, config.train.keep_checkpoints, config.train.max_skips) == (0, 9, 20)
    assert (config.train.optimizer.learning_rate, config.sampling.guidance, config.sampling.contrast) == (
        1e-4,
        0.5,
        0.3,
    )


def test_what_a_program_changes_in_a_config_counts_as_typed(trained):
    config = load_config(None, [f"run.dir={trained}", "seed=0"])
    config = make_trainer(replace(config, sampling=SamplingConfig(steps=3))).config
    assert (config.seed, config.sampling.steps, config.sampling.temperature) == (0, 3, 0.7)


def test_a_typed_value_holds_though_it_is_the_plain_default(tmp_path):
    assert resolved(tmp_path).sampling.guidance == 0.3
    config = resolved(tmp_path, "sampling.guidance=0.25")
    assert (config.sampling.guidance, config.train.init_from) == (0.25, "base")


def test_one_sampling_key_leaves_the_voices_others(trained, tmp_path):
    config = resolved(tmp_path, f"train.init_from={trained}", "sampling.steps=4")
    assert config.sampling == replace(load_bundle(trained).config.sampling, steps=4)
    assert config.sampling.temperature == 0.7


@pytest.mark.parametrize("width", [96, 128])
def test_one_size_changes_one_thing_and_the_log_says_why(tmp_path, said, width):
    trainer = make_trainer(load_config(None, [f"run.dir={tmp_path}", f"model.prior.width={width}"]))
    default, own = (dict(flatten(as_tree(config))) for config in (resolved(tmp_path), trainer.config))
    assert differences(default, own) == {"model.prior.width": width, "train.init_from": "scratch"}
    trainer.resolution.report()
    assert "does not fit model.prior.width" in said[0]


def test_a_hub_commit_goes_with_its_model():
    pinned = load_config(None, ["features.content.0.revision=abc", "vocoder.rounds=4"])
    same = overlaid(pinned, {"features": {"content": [{"layer": 3}]}})
    other = overlaid(pinned, {"features": {"content": {"0": {"model": "a/b"}}}, "vocoder": {"name": "c/d"}})
    assert (same.features.content[0].revision, other.features.content[0].revision) == ("abc", None)
    assert (same.vocoder.rounds, other.vocoder.rounds) == (4, 0)


def test_named_folders_are_added_or_cleared():
    below = load_config(None, ["data.valid_sets.a=x"])
    assert overlaid(below, load_config(None, ["data.valid_sets.b=y"]).given).data.valid_sets == {"a": "x", "b": "y"}
    assert overlaid(below, load_config(None, ["data.valid_sets={}"]).given) == Config()


def test_a_prepared_run_keeps_what_was_typed_and_chooses_the_rest_anew(cli, recordings, tiny, tmp_path):
    cli("prepare", recordings, "--out", tmp_path / "run", *tiny, "seed=7", "card.consent=theirs")
    config = resolved(tmp_path / "run", "train.init_from=scratch")
    assert (config.seed, config.card.consent, config.data.recordings) == (7, "theirs", str(recordings))
    assert (config.model.prior.width, config.sampling.guidance, config.sampling.contrast) == (16, 0.3, 0.3)
    other = resolved(tmp_path / "run", f"data.recordings={recordings / 'alto'}")
    assert (other.seed, other.card.consent) == (7, "not stated")


def test_a_run_stored_before_a_key_existed_resumes(cli, run):
    for file, section in [(run / "config.json", None), (run / "checkpoints/step-00000006/state.json", "identity")]:
        tree = json.loads(file.read_text())
        settings = tree[section] if section else tree
        del settings["features"]["level"], settings["model"]["tables"], settings["model"]["prior"]["kernel"]
        file.write_text(json.dumps(tree, indent=2))
    refusal = cli("train", "--out", run, "model.prior.kernel=5", succeeds=False)
    assert "model.prior.kernel was 7 and is now 5" in refusal
    assert "Resuming from step 6" in cli("train", "--out", run, "train.max_steps=7")


def test_a_damaged_stored_config_is_named(run):
    (run / "config.json").write_text('{"seed": "x"}')
    with pytest.raises(MelismaError, match=r"config\.json. seed must be"):
        resolved(run)


def test_fine_tuning_resumes_bit_for_bit_without_the_voice_it_began_from(cli, run, tmp_path):
    write(tmp_path / "in/tenor/0.wav", phrase(30))
    (card := run / "voice/README.md").write_text(card.read_text().replace("Consent: not stated", "Consent: given"))
    constant = ["train.optimizer.min_lr_ratio=1", "train.batch_size=6", "preview.clips=0"]
    for name, steps in [("whole", 4), ("cut", 2)]:
        cli("train", tmp_path / "in", "--from", run, "--out", tmp_path / name, *constant, f"train.max_steps={steps}")
    run.rename(tmp_path / "moved")
    cli("train", "--out", tmp_path / "cut", "train.max_steps=3")
    cli("train", tmp_path / "in", "--from", run, "--out", tmp_path / "cut", *constant, "train.max_steps=4")
    assert_identical(last_state(tmp_path / "whole"), last_state(tmp_path / "cut"))
    for file in ("voice/README.md", "voice/config.json"):
        assert (tmp_path / "cut" / file).read_text() == (tmp_path / "whole" / file).read_text()
    assert metrics(tmp_path / "cut")[-1] == metrics(tmp_path / "whole")[-1] | {"step": 4}


@pytest.mark.slow
def test_a_vocoder_and_a_recogniser_resume_without_their_start(cli, recordings, spelt, talker, tmp_path):
    gan = [recordings, "--config", ROOT / "egs/vocoder/gan.json", "vocoder_training.gan.rounds=0", "train.batch_size=1"]
    cli("train", *gan, "--out", tmp_path / "first", "train.max_steps=1", "preview.clips=0")
    whisper = shutil.copytree(talker, tmp_path / "whisper")
    recognizer = [spelt, "--config", ROOT / "egs/recognizer/whisper_ctc.json", "train.batch_size=2"]
    for name, words, start in [("gan", gan, tmp_path / "first"), ("recognizer", recognizer, whisper)]:
        cli("train", *words, "--from", start, "--out", tmp_path / name, "train.max_steps=1", "preview.clips=0")
        shutil.rmtree(start)
        assert "Resuming from step 1" in cli("train", "--out", tmp_path / name, "train.max_steps=2")


def test_a_stored_encoder_that_has_changed_is_still_refused(cli, run, tmp_path):
    other = save_whisper(tmp_path / "other", seed=1)
    assert "content encoder weights" in cli("train", "--out", run, f"features.content.0.model={other}", succeeds=False)


@pytest.mark.slow
def test_fine_tuning_on_one_singer_holds_the_other_steady(cli, launched, tmp_path):
    """The run is the shared one, whose singers have been learnt."""
    for seed in range(3):
        write(tmp_path / f"in/alto/{seed}.wav", phrase(seed, 4, "baritone"))  # far from the alto that it knows

    def tuned(name, *settings):
        quick = ["train.max_steps=40", "train.batch_size=12", "train.optimizer.warmup_steps=5", "preview.clips=0"]
        output = cli("train", tmp_path / "in", "--from", launched[0], "--out", tmp_path / name, *quick, *settings)
        last = metrics(tmp_path / name)[-1]
        return last["monitor/baritone/drift"], last["valid/heldout/mel_error"], "has changed how" in output

    (drift, error, warned), (free_drift, free_error, _) = tuned("default"), tuned("free", "train.rehearsal=0")
    assert (drift < free_drift / 2.5, error < 1.15 * free_error, warned) == (True, True, False), (drift, free_drift)


def test_shared_weights_at_no_rate_leave_the_others_exactly(cli, trained, recordings, tmp_path):
    settings = ["train.base_lr_ratio=0", "train.max_steps=2", "train.batch_size=2", "preview.clips=0"]
    cli("train", recordings / "alto", "--from", trained, "--out", tmp_path, *settings)
    old, new = (load_bundle(each).model.encoder.head.singer.rows for each in (trained, tmp_path))
    assert [torch.equal(*rows) for rows in zip(old, new, strict=True)] == [False, True]
    assert metrics(tmp_path)[-1]["monitor/baritone/drift"] == 0
