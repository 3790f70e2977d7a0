"""Voices get shared, so a folder is checked as if a stranger had made it."""

import json
import pickle
import shutil

import pytest
import torch
from helpers import RATE, Payload, assert_identical, converted, in_hub_cache, phrase, save_whisper
from safetensors.torch import load_file, save_file

from melisma import MelismaError, Voice
from melisma.config import CardConfig
from melisma.data.singers import Singer
from melisma.formats.card import card_terms, write_card
from melisma.formats.voice import load_bundle, locate_voice


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run / "voice", tmp_path / "voice")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=3), "format_version is 3"),
        (lambda c: c.pop("format_version"), "not a Melisma voice"),
        (lambda c: c.pop("model"), "model is missing"),
        (lambda c: c["model"]["gated"].update(width=4096, blocks=128), "does not fit its config"),
        (lambda c: c["singers"].pop(), "does not fit its config"),
        (lambda c: c["singers"][0].update(median_hz=0), "median_hz must be at least 1"),
        (lambda c: c["features"]["content"][0].update(model="../outside", revision=None), "may name only"),
        (lambda c: c["features"]["content"][0].update(model="/etc"), "may name only"),
        (lambda c: c["features"]["content"][0].update(revision="../../x"), "may name only"),
        (lambda c: c["features"]["content"][0].update(revision=".."), "may name only"),
        (lambda c: c["features"]["content"][0].update(model="encoders/0", revision=None), "lacks its content encoder"),
    ],
)
def test_a_wrong_config_is_refused_naming_the_cause(copy, change, message):
    config = json.loads((copy / "config.json").read_text())
    change(config)
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(MelismaError, match=message):
        Voice.load(copy)


def test_a_renamed_pickle_is_refused_and_never_run(copy, tmp_path):
    (copy / "model.safetensors").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    with pytest.raises(MelismaError, match="not a whole safetensors file"):
        Voice.load(copy)
    assert not (tmp_path / "ran").exists()


def test_weights_that_are_not_finite_are_refused(copy):
    weights = load_file(copy / "model.safetensors")
    save_file(weights | {"scaling.log_spread": torch.full([128], torch.nan)}, copy / "new")
    (copy / "new").replace(copy / "model.safetensors")
    with pytest.raises(MelismaError, match="NaN"):
        Voice.load(copy)


def test_a_link_out_of_the_folder_is_refused(copy, tmp_path):
    (copy / "README.md").rename(tmp_path / "private")
    (copy / "README.md").symlink_to(tmp_path / "private")
    with pytest.raises(MelismaError, match="link out of"):
        Voice.load(copy)


def test_a_voice_with_a_local_encoder_works_when_copied_alone(tmp_path, cli, recordings, tiny):
    encoder = save_whisper(tmp_path / "encoder")
    cli("train", recordings, "--out", tmp_path / "run", *tiny, f"features.content.0.model={encoder}")
    before = converted(phrase(), Voice.load(tmp_path / "run").convert(phrase(), RATE, "alto"))
    (tmp_path / "run/voice").rename(tmp_path / "moved")
    shutil.rmtree(encoder)
    settings = tmp_path / "moved/encoders/0/config.json"
    remote = {"auto_map": {"AutoModel": "evil.Model"}, "_attn_implementation": "someone/kernel"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | remote))
    assert (Voice.load(tmp_path / "moved").convert(phrase(), RATE, "alto") == before).all()
    assert str(tmp_path) not in (tmp_path / "moved/config.json").read_text()


def test_a_checkpoint_loads_as_the_voice_it_would_be(run):
    checkpoint = load_bundle(run / "checkpoints/step-00000300")
    assert_identical(checkpoint.model.state_dict(), load_file(run / "voice/model.safetensors"))


@pytest.mark.parametrize("xet", [False, True])
def test_a_hub_id_loads_through_the_hubs_cache(run, tmp_path, monkeypatch, xet):
    repository = in_hub_cache(run / "voice", "someone/a-voice", tmp_path, monkeypatch)
    if xet:  # the repository's blob is itself a link, into a store that the whole cache shares
        (tmp_path / "blobs/ab").mkdir(parents=True)
        (blob := repository / "blobs/model.safetensors").symlink_to(blob.rename(tmp_path / "blobs/ab/abcd"))
    assert [singer.name for singer in load_bundle("someone/a-voice").config.singers] == ["alto", "baritone"]


@pytest.mark.parametrize("name", ["voices/typo", "./typo", "typo", "/no/such", "a/b/c", "runs/typo"])
def test_a_mistyped_path_is_not_taken_to_the_network(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "voices").mkdir()
    monkeypatch.setattr("melisma.io.hub.download", lambda *_: pytest.fail("it asked the hub"))
    with pytest.raises(MelismaError, match="There is no voice folder"):
        locate_voice(name)


def test_saving_again_keeps_what_the_owner_wrote_in_the_card(tmp_path):
    write_card(tmp_path, [Singer("a", minutes=1)], CardConfig(licence="CC0 <1.0>"))
    card = tmp_path / "README.md"
    card.write_text(card.read_text().replace("Consent: not stated", "Consent: given\n  in writing") + "Mine.\n")
    write_card(tmp_path, [Singer("a", minutes=2)], CardConfig())
    assert card.read_text().endswith("Mine.\n")
    assert "| a | 2.0 |" in card.read_text()
    assert card_terms(tmp_path) == {"licence": "CC0 <1.0>", "consent": "given in writing", "built_on": []}
