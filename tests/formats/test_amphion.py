"""Experiments that the test itself writes in Amphion's layout: other sizes, concatenation and a `.bin` file."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from helpers import RATE, ROOT, converted, last_progress, phrase, random_batch, save_contentvec
from safetensors.torch import load_file

from melisma import Voice
from melisma.config.loader import load_config
from melisma.config.trees import merge
from melisma.formats.voice import load_bundle
from melisma.models.svc.model import SVCModel

BANDS, CHANNELS = 40, 6
ARGS = {
    "base_config": "config/svc/diffusion.json",
    "model_type": "DiffWaveNetSVC",
    "dataset": ["duo", "solo"],
    "preprocess": {"n_mel": BANDS, "processed_dir": "data"},
    "model": {
        "condition_encoder": {
            "merge_mode": "concat",
            "use_whisper": True,
            "use_contentvec": True,
            "whisper_dim": 16,
            "contentvec_dim": 12,
            "content_encoder_dim": 5,
            "output_melody_dim": 4,
            "output_loudness_dim": 3,
            "output_singer_dim": 2,
            "n_bins_melody": 64,
            "n_bins_loudness": 0,
        },
        "diffusion": {
            "step_encoder": {"dim_raw_embedding": 7, "dim_hidden_layer": 9, "num_layer": 1, "activation": "GELU"},
            "bidilconv": {"base_channel": CHANNELS, "n_res_block": 2, "conv_kernel_size": 5, "conditioner_size": 19},
        },
    },
}
SINGERS = {"duo": {"duo_alto": 0, "duo_baritone": 1}, "solo": {"solo_lead_vocal": 0}}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def amphion_weights(second="contentvec"):
    layers = {
        "0.whisper_encoder.nn": (5, 16),
        f"0.{second}_encoder.nn": (5, 12),
        "0.loudness_encoder.nn": (3, 1),
        "1.diff_encoder.out.0": (9, 7),
        "1.diff_encoder.out.2": (CHANNELS, 9),
        "1.neural_network.input.0": (CHANNELS, BANDS, 1),
        "1.neural_network.out_proj.0": (CHANNELS, CHANNELS, 1),
        "1.neural_network.out_proj.2": (BANDS, CHANNELS, 1),
    }
    for block in (f"1.neural_network.residual_blocks.{index}" for index in range(2)):
        layers[f"{block}.gau.conv"] = (2 * CHANNELS, CHANNELS, 5)
        layers[f"{block}.gau.context_proj"] = (2 * CHANNELS, 19, 1)
        layers[f"{block}.out_proj"] = (2 * CHANNELS, CHANNELS, 1)
    shapes = {f"{name}.weight": shape for name, shape in layers.items()} | {
        f"{name}.bias": shape[:1] for name, shape in layers.items()
    }
    shapes |= {
        "0.melody_encoder.nn.weight": (64, 4),
        "0.melody_encoder.uv_embedding.weight": (2, 4),
        "0.singer_encoder.nn.weight": (8, 2),
    }
    generator = torch.Generator().manual_seed(0)
    return {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def write_experiment(root, change=None, weights=None):
    experiment = root / "ckpts/old"
    write_json(experiment / "args.json", merge(ARGS, change or {}))
    write_json(experiment / "singers.json", {"duo_alto": 0, "duo_baritone": 1, "solo_lead_vocal": 2})
    for name, contents in {
        "epoch-9999_step-1": {},
        "epoch-10000_step-2": weights or amphion_weights(),
        "final_epoch-10001_step-3": {},
    }.items():
        (experiment / "checkpoint" / name).mkdir(parents=True)
        torch.save(contents, experiment / "checkpoint" / name / "pytorch_model.bin")
    for number, (dataset, singers) in enumerate(SINGERS.items()):
        pitch = {"voiced_positions": {"mean": 300, "std": 40, "median": 290, "min": 200, "max": 500}}
        write_json(root / "data" / dataset / "singers.json", singers)
        write_json(root / "data" / dataset / "pitches/statistics.json", dict.fromkeys(singers, pitch))
        (statistics := root / "data" / dataset / "mel_min_max_stats").mkdir()
        np.save(statistics / "mel_min.npy", np.full(BANDS, -11.0 + number))
        np.save(statistics / "mel_max.npy", np.full(BANDS, 1.0))
    return experiment


@pytest.fixture
def encoders(whisper, tmp_path):
    save_contentvec(tmp_path / "contentvec")
    return whisper, tmp_path / "contentvec"


def test_an_imported_voice_converts_and_can_be_fine_tuned(cli, tmp_path, encoders, recordings):
    output = cli(
        "import-amphion",
        write_experiment(tmp_path),
        "-o",
        tmp_path / "voice",
        "--whisper",
        encoders[0],
        "--contentvec",
        encoders[1],
    )
    assert "epoch-10000" in output
    assert "40 bands at 24000 Hz" in output
    shutil.rmtree(encoders[1])
    voice, song = Voice.load(tmp_path / "voice"), phrase(seconds=1)
    sung = voice.convert(song, RATE, "solo_lead_vocal", steps=4)
    assert len(converted(song, sung)) == RATE
    assert np.array_equal(sung, voice.convert(song, RATE, "solo_lead_vocal", steps=4, excitation="pulses", sharpen=0))
    settings = ["train.max_steps=2", "train.batch_size=2", "preview.clips=0"]
    cli("train", recordings, "--out", tmp_path / "run", "--from", tmp_path / "voice", *settings)
    tuned = Voice.load(tmp_path / "run")
    assert tuned.singers == ["duo_alto", "duo_baritone", "solo_lead_vocal", "alto", "baritone"]
    assert tuned.model.scaling.low[:3, 0].tolist() == [-11, -11, -10]
    assert np.isfinite(tuned.convert(phrase(seconds=1), RATE, "alto", steps=4)).all()


@pytest.mark.parametrize(("table", "rows"), [("trained", [0, 1, 0]), ("experiment", [0, 1, 2])])
def test_the_singer_id_fault_is_handled_and_explained(cli, tmp_path, table, rows):
    output = cli("import-amphion", write_experiment(tmp_path), "-o", tmp_path / "voice", "--singer-ids", table)
    assert "trained solo_lead_vocal in row 0, shared with duo_alto, but converts with row 2" in output
    stored = load_file(tmp_path / "voice/model.safetensors")["encoder.parts.singer.table.rows"]
    assert torch.equal(stored, amphion_weights()["0.singer_encoder.nn.weight"][rows])


@torch.no_grad()
def test_parts_are_joined_in_amphions_order_whatever_the_content(cli, tmp_path):
    w = amphion_weights("wenet")
    change = {"model": {"condition_encoder": {"use_contentvec": False, "use_wenet": True, "wenet_dim": 12}}}
    assert "--wenet MODEL" in cli("import-amphion", write_experiment(tmp_path, change, w), "-o", tmp_path / "voice")
    batch = random_batch([1], BANDS, content=28, singers=3)
    batch.features.pitch[:], batch.features.voiced[:] = 440, True  # 1 + 62 * (549.6 - 77.8) / (1064.4 - 77.8) = 30.65
    content, energy = batch.features.content[0, 0], batch.features.loudness[0].exp()
    expected = [
        w["0.melody_encoder.nn.weight"][31] + w["0.melody_encoder.uv_embedding.weight"][0],
        w["0.loudness_encoder.nn.weight"] @ energy + w["0.loudness_encoder.nn.bias"],
        w["0.whisper_encoder.nn.weight"] @ content[:16] + w["0.whisper_encoder.nn.bias"],
        w["0.wenet_encoder.nn.weight"] @ content[16:] + w["0.wenet_encoder.nn.bias"],
        w["0.singer_encoder.nn.weight"][0],
    ]
    assert torch.allclose(
        (model := load_bundle(tmp_path / "voice").model).encoder(batch.inputs(model)).hidden[0, 0],
        torch.cat(expected),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("change", "extra", "message"),
    [
        ({"model_type": "DiffComoSVC"}, {}, "DiffComoSVC"),
        ({"model": {"condition_encoder": {"n_bins_melody": 0}}}, {}, "n_bins_melody"),
        ({"preprocess": {"pitch_extractor": "dio"}}, {}, "pitch_extractor"),
        ({"model": {"diffusion": {"scheduler_settings": {"prediction_type": "sample"}}}}, {}, "prediction_type"),
        ({"preprocess": {"processed_dir": "elsewhere"}}, {}, "--processed-dir"),
        ({"model": {"diffusion": {"bidilconv": {"n_res_block": 3}}}}, {}, "does not fit its config"),
        ({}, {"0.whisper_encoder.conformer.x": torch.zeros(1)}, "conformer"),
        ({}, {"code": print}, "more than tensors"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(cli, tmp_path, change, extra, message):
    experiment = write_experiment(tmp_path, change, amphion_weights() | extra)
    assert message in cli("import-amphion", experiment, "-o", tmp_path / "voice", succeeds=False)
    assert not (tmp_path / "voice").exists()


def test_the_usual_encoder_is_pinned_to_a_commit(cli, tmp_path):
    change = {"model": {"condition_encoder": {"whisper_dim": 384}}}
    weights = amphion_weights() | {"0.whisper_encoder.nn.weight": torch.zeros(5, 384)}
    cli("import-amphion", write_experiment(tmp_path, change, weights), "-o", tmp_path / "voice")
    content = load_bundle(tmp_path / "voice").config.features.content[0]
    assert content.model == "openai/whisper-tiny"
    assert re.fullmatch("[0-9a-f]{40}", content.revision)


def test_an_encoder_of_another_width_is_refused(cli, tmp_path):
    save_contentvec(tmp_path / "wide", projected=20)
    output = cli(
        "import-amphion",
        write_experiment(tmp_path),
        "-o",
        tmp_path / "v",
        "--contentvec",
        tmp_path / "wide",
        succeeds=False,
    )
    assert "20 wide, but contentvec_dim is 12" in output


def test_amphions_config_folders_and_flags_work(cli, tmp_path, encoders, recordings, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = write_experiment(tmp_path)
    for singer in ("alto", "baritone"):
        shutil.copytree(recordings / singer, tmp_path / "raw" / singer / "song")
    own = {
        "dataset": ["duo"],
        "dataset_path": {"duo": "raw"},
        "log_dir": "ckpts",
        "train": {"batch_size": 2, "keep_last": [3]},
    }
    write_json(tmp_path / "exp_config.json", ARGS | own)
    local = [f"features.content.{index}.model={folder}" for index, folder in enumerate(encoders)]

    def train(name, *flags, steps, succeeds=True):
        settings = [f"train.max_steps={steps}", *local, "preview.clips=0", "sampling.steps=4"]
        return cli("train", "--config", "exp_config.json", "--exp_name", name, *flags, *settings, succeeds=succeeds)

    def resume(path, kind):
        return "--resume", "--resume_from_ckpt_path", path, "--resume_type", kind

    assert "nothing to resume" in train("new", "--resume", steps=2, succeeds=False)
    assert (
        "Ignored keys: model.diffusion.bidilconv.conditioner_size, preprocess.processed_dir, train.keep_last."
        in train("new", steps=2)
    )
    assert Voice.load("ckpts/new").singers == ["duo_alto", "duo_baritone"]
    assert train("new", "--log_level", "WARNING", "--resume", steps=3) == ""
    checkpoint = "ckpts/new/checkpoints/step-00000002"
    assert "Resuming from step 2" in train("fork", *resume(checkpoint, "resume"), steps=3)
    assert "Resuming" not in train("tuned", *resume(checkpoint, "finetune"), steps=1)
    assert "optimiser state" in train("old", "--resume", steps=1)
    assert "Resuming from step 1" in train("old", "--resume", steps=2)
    assert last_progress(old)["step"] == 2
    assert "solo_lead_vocal" in Voice.load(old).singers


def test_the_recipe_has_the_published_models_parameters():
    config = load_config(ROOT / "egs/svc/amphion.json")
    with torch.device("meta"):
        model = SVCModel(config.model, config.features, [1024, 256], singers=512)

    def layer(outputs, inputs):
        return outputs * (inputs + 1)

    encoder = layer(384, 1024) + layer(384, 256) + 384 * (256 + 2 + 256 + 512)
    block = layer(1024, 3 * 512) + layer(1024, 384) + layer(1024, 512)
    denoiser = layer(512, 128) + 2 * layer(512, 512) + layer(512, 100) + 40 * block + layer(512, 512) + layer(100, 512)
    assert sum(parameter.numel() for parameter in model.parameters()) == encoder + denoiser
