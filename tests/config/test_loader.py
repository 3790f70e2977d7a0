import pytest
from helpers import ROOT

from melisma import MelismaError
from melisma.config import Config
from melisma.config.loader import dump_config, load_config
from melisma.io.text import write_json

CLEAN = '{\n  "seed": 7,\n  "card": {"licence": "é"}\n}\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.json", CLEAN.encode("utf-8-sig")),
        ("a.json", CLEAN.encode("utf-16")),
        ("a.json", CLEAN.replace("\n", "\r\n").encode()),
        ("a.json", ("// note\r" + CLEAN.replace("\n", "\r")).encode()),
        ("a.json", '/* a */ {seed: 7.0, "card": {"licence": "é",}, // b\n}'.encode()),
        ("a.YAML", "# note\r\nseed: 7\r\ncard:\r\n  licence: é\r\n".encode("utf-8-sig")),
    ],
)
def test_however_a_file_was_saved_it_loads_the_same(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert load_config(tmp_path / name) == load_config(None, ["seed=7", "card.licence=é"]) != Config()


def test_a_code_page_is_refused_and_not_guessed(tmp_path):
    (tmp_path / "a.json").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(MelismaError, match=r"a\.json is not Unicode\. Save it as UTF-8"):
        load_config(tmp_path / "a.json")


def test_escaped_emoji_and_emptied_sections_load(tmp_path):
    (tmp_path / "a.json").write_text('{"card": {"licence": "\\ud83c\\udfa4"}, "train": null}')
    assert load_config(tmp_path / "a.json") == load_config(None, ["card.licence=🎤"])


def test_overrides_beat_a_file_which_beats_its_base(tmp_path):
    (tmp_path / "base.yaml").write_text("seed: 1\ntrain: {batch_size: 2, accumulate: 2}")
    (tmp_path / "top.json").write_text('{"base_config": "base.yaml", "seed": 2, "train": {"batch_size": 3}}')
    config = load_config(tmp_path / "top.json", ["seed=3", "train.max_steps=1e3", "features.content.1.layer=5"])
    assert (config.seed, config.train.batch_size, config.train.accumulate, config.train.max_steps) == (3, 3, 2, 1000)
    assert [content.layer for content in config.features.content] == [2, 5]


@pytest.mark.parametrize("text", ["007", "no", "[live] takes", "${oc.env:HOME}", "${", "???", "a=b", "1e3", "歌手"])
def test_a_name_stays_text_and_survives_being_stored(tmp_path, text):
    config = load_config(None, [f"data.singer={text}"])
    write_json(tmp_path / "config.json", dump_config(config))
    assert load_config(tmp_path / "config.json").data.singer == text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.batch_size=2", "Did you mean train.batch_size"),
        ("max_steps=2", "Did you mean train.max_steps"),
        ("train.learning_rate=1", "Did you mean train.optimizer.learning_rate"),
        ("features.content.0.modle=x", "Did you mean features.content.0.model"),
        ("card.remarks=x", "Did you mean card"),
        ("train.batch_size=0", "at least 1"),
        ("train.batch_size=2.5", "whole number"),
        ("train.batch_size=null", "whole number"),
        ("train.max_minutes=nan", "above 0"),
        ("train.precision=fp8", "one of auto, fp32, bf16, fp16"),
        ("train.compile=maybe", "true or false"),
        ("train=3", "is a section"),
        ("features.mel.hop=2048", "hop"),
        ("model.encoder=tables", "need each other"),
        ("seed", "key=value"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_remedy(override, message):
    with pytest.raises(MelismaError, match=message):
        load_config(None, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"seed": 1\n"x"}', "line 2"),
        ("[1]", "keys and their values"),
        ('{"seed": 1, "seed": 2}', "Duplicate"),
        ('{"format_version": 2}', "Upgrade"),
        ('{"base_config": "b.json"}', "its own base_config"),
        ('{"base_config": "c.json"}', "neither beside it"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    (tmp_path / "b.json").write_text('{"base_config": "a.json"}')
    with pytest.raises(MelismaError, match=message):
        load_config(tmp_path / "a.json")


def test_the_recipes_load():
    assert load_config(ROOT / "egs/svc/diffusion.json") == Config()
    assert load_config(ROOT / "egs/svc/diffusion_large.json").model.gated.width == 512
    assert load_config(ROOT / "egs/svc/amphion.json").model.dilated.blocks == 40


def test_yes_is_text_where_text_is_wanted_and_no_number(tmp_path):
    (tmp_path / "a.yaml").write_text("card: {consent: true}")
    assert load_config(tmp_path / "a.yaml").card.consent == "True"
    (tmp_path / "a.yaml").write_text("train: {batch_size: true}")
    with pytest.raises(MelismaError, match="batch_size must be a whole number"):
        load_config(tmp_path / "a.yaml")
